// The part of ContextState that shows calls to the engine's CallObserver.

#include "runtime/context/context_state.h"

namespace plumb::runtime {

void ContextState::execute() {
  // A tool that lets overflows stand is no request.
  const bool is_request = setup_.overflow == engine_.options().overflow;
  const std::shared_ptr<CallObserver> observer = is_request ? engine_.observer().get() : nullptr;
  observer ? observer->execute(*this) : execute_unobserved();
}

Tensors ContextState::copy_inputs() {
  ContextInputs& inputs = setup_.inputs;
  settled_state().supply(inputs);
  inputs.require_all();
  Tensors copies;
  for (size_t k = 0; k < inputs.size(); ++k) {
    const std::string& name = inputs.name(k);
    copies[name] = inputs.is_given(k) ? resources_.download(inputs.tensor(k))
                                      : setup_.state.read_supplied(name);
  }
  return copies;
}

}  // namespace plumb::runtime
