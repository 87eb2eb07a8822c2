#include "backend/cuda/libraries/cudnn_operations.h"

#include <algorithm>

namespace plumb::backend::cuda::cudnn {
namespace {

constexpr int64_t kFirstVirtualId = 100;

cudnnDataType_t data_type(DType type) {
  if (type == DType::F16) return CUDNN_DATA_HALF;
  return type == DType::BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

/// The operand with row-major strides, if it has them wherever a stride matters.
std::optional<Operand> dense(Operand operand) {
  int64_t stride = 1;
  for (size_t axis = operand.dims.size(); axis-- > 0;) {
    if (operand.dims[axis] > 1 && operand.strides[axis] != stride) return std::nullopt;
    operand.strides[axis] = stride;
    stride *= operand.dims[axis];
  }
  if (stride <= 0 || !is_float(operand.dtype) || operand.dtype == DType::F64) return std::nullopt;
  return operand;
}

/// cuDNN lists the channels second, wherever they are in memory.
Operand channels_second(Operand operand) {
  for (Shape* values : {&operand.dims, &operand.strides})
    std::rotate(values->begin() + 1, values->end() - 1, values->end());
  return operand;
}

Descriptor unfinished_tensor(const Operand& operand, int64_t id) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(operand.dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, operand.dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, operand.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, operand.alignment());
}

Descriptor stored_tensor(Operations& operations, const Operand& operand) {
  operations.operands.push_back(operand.pointer);
  return unfinished_tensor(operand, std::ssize(operations.operands)).finalize();
}

Descriptor convolution(const ir::Window& window, const Descriptor& x, const Descriptor& w,
                       const Descriptor& y) {
  const Descriptor settings =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
               static_cast<int64_t>(window.kernel.size()))
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.pads_before)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.pads_after)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilations)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.strides)
          .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, settings)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finalize();
}

struct Stage {
  cudnnPointwiseMode_t mode;
  std::optional<Descriptor> addend;
};

Descriptor pointwise(const Descriptor& x, const Stage& stage, const Descriptor& y) {
  const Descriptor settings =
      Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, stage.mode)
          .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
  if (stage.addend) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *stage.addend);
  return operation.finalize();
}

/// The residual, then the bias, as cuDNN's built-in engines expect them.
std::vector<Operand> addends_of(const Request& request) {
  std::vector<Operand> addends;
  if (request.residual) addends.push_back(*request.residual);
  if (request.bias) {
    Shape& dims = addends.emplace_back(*request.bias).dims;
    std::fill(dims.begin(), dims.end() - 1, 1);
  }
  return addends;
}

std::vector<Descriptor> conv_operations(Operations& operations, const Request& request,
                                        const plan::Conv& conv) {
  std::vector<Operand> operands = {request.inputs[0], request.inputs[1], request.output};
  std::ranges::copy(addends_of(request), std::back_inserter(operands));
  std::vector<Descriptor> tensors;
  for (Operand& operand : operands) {
    const std::optional<Operand> checked = dense(operand);
    if (!checked) return {};
    operand = channels_second(*checked);
    tensors.push_back(stored_tensor(operations, operand));
  }

  std::vector<Stage> stages;
  for (const Descriptor& addend : std::span(tensors).subspan(3))
    stages.push_back({CUDNN_POINTWISE_ADD, addend});
  if (request.relu) stages.push_back({CUDNN_POINTWISE_RELU_FWD});
  // Only cuDNN's fusing engines write another type than they read.
  if (stages.empty() && request.output.dtype != request.inputs[0].dtype)
    stages.push_back({CUDNN_POINTWISE_IDENTITY});
  const Operand inner{{}, DType::F32, operands[2].dims, operands[2].strides};
  const auto result_of = [&](size_t stage) {
    if (stage == stages.size()) return tensors[2];
    return unfinished_tensor(inner, kFirstVirtualId + static_cast<int64_t>(stage))
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true)
        .finalize();
  };
  Descriptor value = result_of(0);
  std::vector<Descriptor> list = {convolution(conv.window, tensors[0], tensors[1], value)};
  for (const Stage& stage : stages) {
    const Descriptor next = result_of(list.size());
    list.push_back(pointwise(value, stage, next));
    value = next;
  }
  return list;
}

/// Only with no mask of any kind: cuDNN's result for a row that is wholly masked is not ours.
std::vector<Descriptor> attention_operations([[maybe_unused]] Operations& operations,
                                             [[maybe_unused]] const Request& request,
                                             const plan::Attention& attention) {
  if (attention.bias || attention.options.causal || !is_half(request.output.dtype)) return {};
#if CUDNN_VERSION >= 91301
  Descriptor operation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, stored_tensor(operations, request.inputs[0]))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, stored_tensor(operations, request.inputs[1]))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, stored_tensor(operations, request.inputs[2]))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, stored_tensor(operations, request.output));
  operations.scale = static_cast<float>(attention.options.scale);
  const Operand scalar{{}, DType::F32, {1, 1, 1, 1}, {1, 1, 1, 1}};
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
                unfinished_tensor(scalar, std::ssize(operations.operands) + 1)
                    .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
                    .finalize());
  return {operation.finalize()};
#else
  return {};
#endif
}

}  // namespace

std::optional<Operations> describe(const Request& request, cudnnHandle_t handle) {
  Operations operations;
  std::vector<Descriptor> list;
  if (const auto* conv = request.step.as<plan::Conv>())
    list = conv_operations(operations, request, *conv);
  if (const auto* attention = request.step.as<plan::Attention>())
    list = attention_operations(operations, request, *attention);
  if (list.empty()) return std::nullopt;
  operations.graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, list)
      .finalize();
  if (!operations.graph.ok()) return std::nullopt;
  return operations;
}

}  // namespace plumb::backend::cuda::cudnn
