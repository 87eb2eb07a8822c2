// bench.Drift, an operator that should copy its input, and is off by a share that can be set.

#include <plumb/custom_operator.h>

extern "C" {
PLUMB_API float drift = 0;
}

void plumb_register_operators(plumb::CustomOperators* operators) {
  const auto unchanged = [](const auto& /*attributes*/, const auto& inputs) { return inputs; };
  const auto on_cpu = [](const plumb::CustomOperator::Call& call) {
    const auto* x = static_cast<const float*>(call.inputs[0].data);
    auto* y = static_cast<float*>(call.outputs[0].data);
    const int64_t count = plumb::element_count(call.inputs[0].shape);
    for (int64_t k = 0; k < count; ++k) y[k] = x[k] * (1 + drift);
  };
  operators->push_back({"bench", "Drift", unchanged, unchanged, on_cpu});
}
