#include "triton/support.h"

#include <algorithm>

namespace plumb::triton {
namespace {

constexpr TensorType kTypes[] = {{PLUMB_BOOL, api::DataType::Bool, "TYPE_BOOL"},
                                 {PLUMB_UINT8, api::DataType::U8, "TYPE_UINT8"},
                                 {PLUMB_UINT16, api::DataType::U16, "TYPE_UINT16"},
                                 {PLUMB_UINT32, api::DataType::U32, "TYPE_UINT32"},
                                 {PLUMB_UINT64, api::DataType::U64, "TYPE_UINT64"},
                                 {PLUMB_INT8, api::DataType::I8, "TYPE_INT8"},
                                 {PLUMB_INT16, api::DataType::I16, "TYPE_INT16"},
                                 {PLUMB_INT32, api::DataType::I32, "TYPE_INT32"},
                                 {PLUMB_INT64, api::DataType::I64, "TYPE_INT64"},
                                 {PLUMB_FP16, api::DataType::F16, "TYPE_FP16"},
                                 {PLUMB_BF16, api::DataType::BF16, "TYPE_BF16"},
                                 {PLUMB_FP32, api::DataType::F32, "TYPE_FP32"},
                                 {PLUMB_FP64, api::DataType::F64, "TYPE_FP64"}};

api::ErrorCode code_of(PlumbStatus status) {
  switch (status) {
    case PLUMB_USAGE_ERROR:
    case PLUMB_FILE_ERROR:
    case PLUMB_MODEL_ERROR:
    case PLUMB_INPUT_ERROR: return api::ErrorCode::InvalidArgument;
    case PLUMB_UNSUPPORTED_ERROR: return api::ErrorCode::Unsupported;
    case PLUMB_CANCELLED: return api::ErrorCode::Cancelled;
    default: return api::ErrorCode::Internal;
  }
}

}  // namespace

void check(api::Error* error) {
  if (!error) return;
  const Owned<api::Error, api::TRITONSERVER_ErrorDelete> owned(error);
  throw Failure(api::TRITONSERVER_ErrorCode(error), api::TRITONSERVER_ErrorMessage(error));
}

void check(PlumbStatus status) {
  if (status != PLUMB_OK) throw Failure(code_of(status), plumb_last_error());
}

void log_if_failed(api::Error* error) {
  if (!error) return;
  log(api::LogLevel::Error, api::TRITONSERVER_ErrorMessage(error));
  api::TRITONSERVER_ErrorDelete(error);
}

void log(api::LogLevel level, const std::string& message) {
  if (api::Error* error = api::TRITONSERVER_LogMessage(level, "plumb", 0, message.c_str()))
    api::TRITONSERVER_ErrorDelete(error);
}

api::Error* to_error(const std::exception& error) {
  const auto* failure = dynamic_cast<const Failure*>(&error);
  return api::TRITONSERVER_ErrorNew(failure ? failure->code : api::ErrorCode::Internal,
                                    error.what());
}

const TensorType& type_of(const PlumbTensorInfo& info) {
  const TensorType* type = std::ranges::find(kTypes, info.dtype, &TensorType::own);
  if (type == std::end(kTypes)) {
    refuse("'{}' has a type that Triton lacks (ONNX's number {}); cast it inside the model",
           info.name, info.dtype);
  }
  return *type;
}

Signature::Signature(const PlumbEngine* engine)
    : inputs(plumb_engine_input_count(engine)), outputs(plumb_engine_output_count(engine)) {
  for (size_t k = 0; k < inputs.size(); ++k) check(plumb_engine_input(engine, k, &inputs[k]));
  for (size_t k = 0; k < outputs.size(); ++k) check(plumb_engine_output(engine, k, &outputs[k]));
}

size_t byte_count(PlumbDType dtype, const Dims& shape) {
  size_t bytes = plumb_dtype_size(dtype);
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      refuse("a tensor cannot have a size of {}", extent);
  }
  return bytes;
}

}  // namespace plumb::triton
