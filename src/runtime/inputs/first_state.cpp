#include "runtime/inputs/first_state.h"

#include <utility>

namespace plumb::runtime {
namespace {

/// The extent of an axis of a given input that is known to be as long as this one.
std::optional<int64_t> shared_extent(EngineState& engine, size_t input, size_t axis,
                                     const Shapes& given) {
  const std::vector<TensorInfo>& inputs = engine.inputs();
  const import::Signature* signature = engine.signature();
  const std::string& name = inputs[input].dim_names[axis];
  for (size_t other = 0; other < inputs.size(); ++other) {
    const auto shape = given.find(inputs[other].name);
    for (size_t k = 0; shape != given.end() && k < inputs[other].shape.size(); ++k) {
      const bool is_same_size = signature && signature->inputs[other].type.dims[k] ==
                                                 signature->inputs[input].type.dims[axis];
      if (is_same_size || (!name.empty() && inputs[other].dim_names[k] == name))
        return shape->second[k];
    }
  }
  return std::nullopt;
}

int64_t batch_of(const EngineState& engine, const Shapes& given) {
  for (const TensorInfo& input : engine.inputs()) {
    const auto shape = given.find(input.name);
    if (shape != given.end() && shape->second.size() > 1) return shape->second[0];
  }
  return 1;
}

}  // namespace

Shape first_state_shape(EngineState& engine, size_t input, const Shapes& given) {
  const TensorInfo& info = engine.inputs()[input];
  const int cache_axis = engine.input_roles()[input].cache_axis;
  const import::Signature* signature = engine.signature();
  Shape shape = info.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    if (std::cmp_equal(axis, cache_axis)) {
      shape[axis] = 0;
    } else if (signature && signature->inputs[input].type.dims[axis].is_constant()) {
      shape[axis] = signature->inputs[input].type.dims[axis].constant();
    } else if (const auto extent = shared_extent(engine, input, axis, given)) {
      shape[axis] = *extent;
    } else {
      const bool is_batch = info.dim_names[axis].find("batch") != std::string::npos ||
                            (axis == 0 && shape.size() > 2 && shape[1] >= 0 && shape[2] < 0);
      shape[axis] = is_batch ? batch_of(engine, given) : 0;
    }
  }
  return shape;
}

}  // namespace plumb::runtime
