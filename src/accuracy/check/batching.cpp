#include "accuracy/check/batching.h"

#include <algorithm>
#include <utility>

#include "accuracy/verdict/compare.h"
#include "core/fail.h"

namespace plumb::accuracy {
namespace {

constexpr int64_t kTriedRows = 3;
// Another batch size may use other kernels, which round differently.
constexpr double kRowToleranceInFp32 = 1e-3;
constexpr double kRowToleranceOtherwise = 5e-2;

Tensor row_of(const Tensor& batch, int64_t row) {
  Shape shape = batch.shape();
  const size_t bytes = batch.byte_count() / std::exchange(shape[0], 1);
  const auto* first = static_cast<const std::byte*>(batch.data());
  return Tensor::copy_of(batch.dtype(), shape, {first + row * bytes, bytes});
}

/// With the outputs that are state, which a run would leave out.
Tensors all_outputs(const Engine& engine, const Tensors& inputs) {
  Context context = engine.create_context();
  for (const auto& [name, tensor] : inputs) context.set_input(name, tensor);
  context.execute();
  Tensors outputs;
  for (const TensorInfo& info : engine.outputs()) outputs[info.name] = context.fetch(info.name);
  return outputs;
}

Shapes batch_shapes(const Engine& engine) {
  int64_t rows = kTriedRows;
  for (const auto& [name, shape] : engine.options().max_shapes) {
    if (!shape.empty()) rows = std::min(rows, shape[0]);
  }
  Shapes shapes = engine.complete_shapes();
  for (auto& [name, shape] : shapes) shape[0] = rows;
  return shapes;
}

double row_tolerance(const Engine& engine) {
  const auto is_narrow_kernel = [](const KernelInfo& kernel) {
    return is_float(kernel.precision) && bit_size(kernel.precision) < 32;
  };
  const Precision asked = engine.options().precision;
  const bool is_fp32 = (asked == Precision::Declared || asked == Precision::FP32) &&
                       std::ranges::none_of(engine.inspect().kernels, is_narrow_kernel);
  return is_fp32 ? kRowToleranceInFp32 : kRowToleranceOtherwise;
}

void compare_rows(const Engine& engine) {
  const Tensors inputs = engine.sample_inputs(batch_shapes(engine));
  const Tensors together = all_outputs(engine, inputs);
  const int64_t rows = inputs.begin()->second.shape()[0];
  const double tolerance = row_tolerance(engine);
  for (int64_t row = 0; row < rows; ++row) {
    Tensors one;
    for (const auto& [name, tensor] : inputs) one[name] = row_of(tensor, row);
    for (const auto& [name, alone] : all_outputs(engine, one)) {
      const Tensor& batch = together.at(name);
      if (batch.rank() == 0 || batch.shape()[0] != rows) {
        fail<UnsupportedError>("output '{}' is {} for {} rows of input", name,
                               to_string(batch.shape()), rows);
      }
      const double error = compare(row_of(batch, row), alone).error;
      if (!(error <= (is_float(alone.dtype()) ? tolerance : 0))) {
        fail<UnsupportedError>("a row of output '{}' changes by {:.1e} when it is run with others",
                               name, error);
      }
    }
  }
}

}  // namespace

void require_independent_rows(const Engine& engine) {
  if (engine.inputs().empty()) fail<UnsupportedError>("the model has no inputs");
  for (const auto* side : {&engine.inputs(), &engine.outputs()}) {
    for (const TensorInfo& info : *side) {
      if (info.shape.empty() || info.shape[0] != -1)
        fail<UnsupportedError>("'{}' has no dynamic first axis", info.name);
    }
  }
  try {
    compare_rows(engine);
  } catch (const InputError& error) {
    fail<UnsupportedError>("the model does not run on any number of rows: {}", error.what());
  }
}

}  // namespace plumb::accuracy
