#include "c_api/handles.h"

#include <algorithm>
#include <new>

#include "core/text.h"
#include "model/graph.h"
#include "plumb/doctor.h"

namespace plumb::c_api {
namespace {

constexpr int32_t kLargestRank = 32;

thread_local std::string last_error;

PlumbStatus failed(PlumbStatus status, const char* message) noexcept {
  try {
    last_error = printable(message);
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

}  // namespace

PlumbStatus status_of_exception() noexcept {
  try {
    throw;
  } catch (const UsageError& error) {
    return failed(PLUMB_USAGE_ERROR, error.what());
  } catch (const FileError& error) {
    return failed(PLUMB_FILE_ERROR, error.what());
  } catch (const UnsupportedError& error) {
    return failed(PLUMB_UNSUPPORTED_ERROR, error.what());
  } catch (const ModelError& error) {
    return failed(PLUMB_MODEL_ERROR, error.what());
  } catch (const InputError& error) {
    return failed(PLUMB_INPUT_ERROR, error.what());
  } catch (const DeviceError& error) {
    return failed(PLUMB_DEVICE_ERROR, error.what());
  } catch (const Cancelled& error) {
    return failed(PLUMB_CANCELLED, error.what());
  } catch (const std::bad_alloc&) {
    return failed(PLUMB_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return failed(PLUMB_INTERNAL_ERROR, error.what());
  } catch (...) {
    return failed(PLUMB_INTERNAL_ERROR, "a custom operator threw something that is no exception");
  }
}

// ---- Tensors

Shape shape_from(int32_t rank, const int64_t* shape) {
  if (rank < 0 || rank > kLargestRank)
    fail<InputError>("a tensor has the rank {}, but must have 0 to {}", rank, kLargestRank);
  Shape result = rank == 0 ? Shape() : Shape(given(shape, "shape"), shape + rank);
  element_count(result);  // Refuses a negative or absurd size.
  return result;
}

DeviceTensor device_tensor_from(const PlumbTensor* tensor) {
  const std::optional<DType> dtype = model::dtype_from_onnx(given(tensor, "tensor")->dtype);
  if (!dtype) fail<InputError>("{} is not an element type, such as PLUMB_FP32", tensor->dtype);
  return {const_cast<void*>(tensor->data), *dtype, shape_from(tensor->rank, tensor->shape)};
}

Tensor host_tensor_from(const PlumbTensor* tensor) {
  const auto [data, dtype, shape] = device_tensor_from(tensor);
  const size_t bytes = element_count(shape) * byte_size(dtype);
  if (bytes == 0) return {dtype, shape};
  const auto* first = static_cast<const std::byte*>(given(data, "tensor->data"));
  if (reinterpret_cast<uintptr_t>(first) % byte_size(dtype) == 0)
    return Tensor::borrow(dtype, shape, first);
  return Tensor::copy_of(dtype, shape, {first, bytes});
}

PlumbTensor view_of(const void* data, DType dtype, const Shape& shape) {
  return {data, model::onnx_code(dtype), static_cast<int32_t>(shape.size()), shape.data()};
}

// ---- Cancelling

Cancellation::Cancellation(double seconds, const std::function<bool()>& cancelled)
    : scope_(cancelled) {
  if (seconds > 0) deadline_.emplace(std::chrono::duration<double>(seconds));
}

std::function<bool()> condition_from(PlumbCancelFunction cancel, void* user) {
  if (!cancel) return {};
  return [=] { return cancel(user) != 0; };
}

// ---- Describing

void TensorList::add(const TensorInfo& info, const Shape* max_shape, uint32_t flags) {
  Entry& entry = *entries_.emplace_back(std::make_unique<Entry>(Entry{info, {}, max_shape, flags}));
  entry.info.dim_names.resize(info.shape.size());
  for (const std::string& name : entry.info.dim_names) entry.dim_names.push_back(name.c_str());
}

const TensorInfo& TensorList::at(size_t index) const {
  if (index >= size())
    fail<UsageError>("there is no {} with the index {}; the model has {}", kind_, index, size());
  return entries_[index]->info;
}

size_t TensorList::index_of(const std::string& name) const {
  std::vector<std::string> names;
  for (const auto& entry : entries_) names.push_back(entry->info.name);
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    fail<UsageError>("the model has no {} '{}'{}", kind_, name, suggestion(name, names));
  return found - names.begin();
}

PlumbTensorInfo TensorList::describe(size_t index) const {
  const TensorInfo& info = at(index);
  const Entry& entry = *entries_[index];
  const bool has_max = entry.max_shape && entry.max_shape->size() == info.shape.size();
  return {
      info.name.c_str(), model::onnx_code(info.dtype), static_cast<int32_t>(info.shape.size()),
      info.shape.data(), entry.dim_names.data(),       has_max ? entry.max_shape->data() : nullptr,
      entry.flags};
}

DescribedEngine::DescribedEngine(Engine compiled) : engine(std::move(compiled)) {
  const auto state_flag = [&](const TensorInfo& info, std::string StatePair::* side) -> uint32_t {
    return std::ranges::count(engine.state_pairs(), info.name, side) > 0 ? PLUMB_TENSOR_STATE : 0;
  };
  const auto max_shape = [&](const TensorInfo& info) {
    const auto found = engine.options().max_shapes.find(info.name);
    return found == engine.options().max_shapes.end() ? nullptr : &found->second;
  };
  for (const TensorInfo& info : engine.inputs())
    inputs.add(info, max_shape(info), state_flag(info, &StatePair::input));
  for (const TensorInfo& info : engine.model().optional_inputs())
    inputs.add(info, max_shape(info), PLUMB_TENSOR_OPTIONAL);
  for (const TensorInfo& info : engine.outputs())
    outputs.add(info, nullptr, state_flag(info, &StatePair::output));
}

}  // namespace plumb::c_api

const char* plumb_last_error() { return plumb::c_api::last_error.c_str(); }

const char* plumb_version() {
  static const std::string kVersion = plumb::version();
  return kVersion.c_str();
}

int32_t plumb_c_api_version() { return PLUMB_C_API_VERSION; }

size_t plumb_dtype_size(PlumbDType dtype) {
  const std::optional<plumb::DType> known = plumb::model::dtype_from_onnx(dtype);
  return known ? plumb::byte_size(*known) : 0;
}
