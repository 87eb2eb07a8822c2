#include "plumb/edit.h"
#include "runtime/engine/engine_state.h"

namespace plumb {

// Rewrites and precisions depend on the weights' values, so patching the device's copy of a weight
// could leave a plan that is wrong for it. The model is planned again instead. Code and tactics are
// keyed by a kernel's description, so every kernel that comes out the same is found in the cache.
Engine Engine::with_weights(const Tensors& weights, const Monitor& monitor) const {
  auto state = std::make_shared<runtime::EngineState>(plumb::with_weights(model(), weights),
                                                      options(), monitor);
  std::string compiled;
  state_->cache().write_own([&](std::string_view part) { compiled += part; });
  state->cache().read_own(Bytes::adopt(std::move(compiled)), "<memory>");
  state->compile(monitor);
  state->compile_ahead(state_->variant_examples(), monitor);
  return Engine(std::move(state));
}

}  // namespace plumb
