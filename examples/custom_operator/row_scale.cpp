// A custom operator, example.RowScale: each row of a matrix times a factor and that row's weight.
//
//   plumb check model.onnx --operators build/librow_scale.so

#include <plumb/custom_operator.h>
#include <plumb/error.h>

namespace {

using plumb::CustomOperator;

float factor_of(const CustomOperator::Attributes& attributes) {
  const auto found = attributes.find("factor");
  return found == attributes.end() ? 1 : std::get<float>(found->second);
}

std::vector<CustomOperator::Type> shape_rule(const CustomOperator::Attributes& /*attributes*/,
                                             const std::vector<CustomOperator::Type>& inputs) {
  if (inputs.size() != 2 || inputs[0].dtype != plumb::DType::F32 ||
      inputs[1].dtype != plumb::DType::F32 || inputs[0].shape.size() != 2 ||
      inputs[1].shape != plumb::Shape{inputs[0].shape[0]}) {
    throw plumb::ModelError("RowScale takes a float matrix and one float weight for each row");
  }
  return {inputs[0]};
}

template <class T>
void scale_rows(const T* x, const T* weights, T factor, const plumb::Shape& shape, T* y) {
  for (int64_t k = 0; k < shape[0] * shape[1]; ++k) y[k] = x[k] * weights[k / shape[1]] * factor;
}

std::vector<plumb::Tensor> reference(const CustomOperator::Attributes& attributes,
                                     const std::vector<plumb::Tensor>& inputs) {
  plumb::Tensor y(plumb::DType::F64, inputs[0].shape());
  scale_rows<double>(inputs[0].values<double>().data(), inputs[1].values<double>().data(),
                     factor_of(attributes), y.shape(), y.values<double>().data());
  return {y};
}

void run_on_cpu(const CustomOperator::Call& call) {
  scale_rows(static_cast<const float*>(call.inputs[0].data),
             static_cast<const float*>(call.inputs[1].data), factor_of(call.attributes),
             call.inputs[0].shape, static_cast<float*>(call.outputs[0].data));
}

}  // namespace

#ifdef ROW_SCALE_CUDA
void row_scale_on_gpu(const float* x, const float* weights, float factor, int64_t rows,
                      int64_t columns, float* y, void* stream);
#endif

void plumb_register_operators(plumb::CustomOperators* operators) {
  CustomOperator op{"example", "RowScale", shape_rule, reference, run_on_cpu};
#ifdef ROW_SCALE_CUDA
  op.cuda = [](const CustomOperator::Call& call) {
    const plumb::Shape& shape = call.inputs[0].shape;
    row_scale_on_gpu(static_cast<const float*>(call.inputs[0].data),
                     static_cast<const float*>(call.inputs[1].data), factor_of(call.attributes),
                     shape[0], shape[1], static_cast<float*>(call.outputs[0].data), call.stream);
  };
#endif
  operators->push_back(std::move(op));
}
