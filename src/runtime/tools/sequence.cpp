#include "runtime/tools/sequence.h"

#include <algorithm>
#include <utility>

#include "runtime/inputs/first_state.h"
#include "runtime/inputs/signature.h"

namespace plumb::runtime {

Tensors Sequence::with_state(Tensors inputs) {
  Shapes given;
  for (const auto& [name, tensor] : inputs) {
    check_shape(declared_input(engine_.state()->graph(), name), engine_.options(), tensor.shape());
    given[name] = tensor.shape();
  }
  for (const plan::StateLink& link : engine_.state()->state_links()) {
    const TensorInfo& input = engine_.inputs()[link.parameter];
    if (inputs.contains(input.name)) continue;
    inputs[input.name] =
        has_run_ ? context_.read_state(input.name)
                 : Tensor(input.dtype, first_state_shape(*engine_.state(), link.parameter, given));
  }
  return inputs;
}

Tensors Sequence::run(const Tensors& inputs) {
  context_.set_seed(0);  // So that it draws what a new context does.
  Tensors outputs = context_.run(inputs);
  has_run_ = true;
  for (const StatePair& pair : engine_.state_pairs()) {
    if (!outputs.contains(pair.output)) outputs[pair.output] = context_.fetch(pair.output);
  }
  return outputs;
}

bool is_sequence(const Engine& engine, const std::vector<Tensors>& inputs) {
  return std::ranges::any_of(inputs, [&](const Tensors& set) {
    return std::ranges::any_of(engine.state_pairs(),
                               [&](const StatePair& pair) { return !set.contains(pair.input); });
  });
}

std::vector<Tensors> with_state(const Engine& engine, std::vector<Tensors> inputs) {
  if (!is_sequence(engine, inputs)) return inputs;
  Sequence sequence(engine, Overflows::Handled);
  for (Tensors& set : inputs) sequence.run(std::exchange(set, sequence.with_state(set)));
  return inputs;
}

}  // namespace plumb::runtime
