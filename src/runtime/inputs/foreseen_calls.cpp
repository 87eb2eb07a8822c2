#include "runtime/inputs/foreseen_calls.h"

#include "runtime/inputs/first_state.h"
#include "runtime/inputs/seeded_inputs.h"
#include "runtime/inputs/step_inputs.h"

namespace plumb::runtime {
namespace {

Shapes with_first_state(const Engine& engine, Shapes shapes) {
  for (const StatePair& pair : engine.state_pairs()) shapes.erase(pair.input);
  const Shapes given = shapes;
  for (const plan::StateLink& link : engine.state()->state_links()) {
    shapes[engine.inputs()[link.parameter].name] =
        first_state_shape(*engine.state(), link.parameter, given);
  }
  return shapes;
}

VariantExample first_call(const Engine& engine) {
  const Tensors typical =
      untried_inputs(engine, with_first_state(engine, engine.complete_shapes()));
  VariantExample call{.values = StepInputs(engine, typical).restart()};
  for (const auto& [name, tensor] : call.values) call.shapes[name] = tensor.shape();
  call.shapes = with_first_state(engine, std::move(call.shapes));
  return call;
}

}  // namespace

std::vector<VariantExample> foreseen_calls(const Engine& engine) {
  std::vector<VariantExample> calls;
  if (!engine.state()->primary()) return calls;
  for (const Shapes& corner : {engine.options().min_shapes, engine.options().max_shapes}) {
    try {
      if (!corner.empty()) calls.push_back({engine.complete_shapes(corner)});
    } catch (const InputError&) {
      continue;  // `check` tells of a profile that allows what the model does not.
    }
  }
  if (!engine.state_pairs().empty()) calls.push_back(first_call(engine));
  return calls;
}

}  // namespace plumb::runtime
