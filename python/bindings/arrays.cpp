#include "arrays.h"

#include "plumb/error.h"

namespace plumb::python {
namespace {

/// DLPack's codes for the narrow floats.
constexpr std::array<std::pair<DType, uint8_t>, 6> kMinifloatCodes{{{DType::F8E4M3FN, 10},
                                                                    {DType::F8E4M3FNUZ, 11},
                                                                    {DType::F8E5M2, 12},
                                                                    {DType::F8E5M2FNUZ, 13},
                                                                    {DType::F8E8M0, 14},
                                                                    {DType::F4E2M1, 17}}};

/// An integer of fewer than 8 bits appears as the byte that holds it.
nb::dlpack::dtype to_dlpack(DType type) {
  for (const auto& [minifloat, code] : kMinifloatCodes) {
    if (type == minifloat) return {code, 8, 1};
  }
  using Code = nb::dlpack::dtype_code;
  Code code = Code::Int;
  if (is_unsigned(type)) code = Code::UInt;
  if (is_float(type)) code = type == DType::BF16 ? Code::Bfloat : Code::Float;
  if (type == DType::Bool) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byte_size(type)), 1};
}

std::optional<DType> from_dlpack(nb::dlpack::dtype type) {
  static const auto known = [] {
    std::vector<std::pair<nb::dlpack::dtype, DType>> types;
    for (const TypeTraits& row : kTypeTraits) {
      if (row.bits >= 8) types.emplace_back(to_dlpack(row.type), row.type);
    }
    return types;
  }();
  for (const auto& [code, dtype] : known) {
    if (code == type) return dtype;
  }
  return std::nullopt;
}

bool is_row_major(const Array& array) {
  if (array.size() == 0) return true;
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) != 1 && array.stride(axis) != stride) return false;
    stride *= static_cast<int64_t>(array.shape(axis));
  }
  return true;
}

[[noreturn]] void refuse(std::string_view name, const char* cause) {
  throw InputError("the array for '" + std::string(name) + "' " + cause);
}

template <class Framework>
nb::object export_as(const DeviceTensor& tensor, int gpu, nb::handle owner) {
  const std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  const int device = gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value;
  const nb::ndarray<Framework> array(tensor.data, shape.size(), shape.data(), owner, nullptr,
                                     to_dlpack(tensor.dtype), device, std::max(gpu, 0));
  return nb::cast(array);
}

}  // namespace

Array import_array(nb::handle object, std::string_view name) {
  Array array;
  if (object.is_none() || !nb::try_cast(object, array, /*convert=*/false)) {
    refuse(name, "offers neither DLPack nor a buffer of numbers");
  }
  if (!from_dlpack(array.dtype())) refuse(name, "does not hold bools, integers or real floats");
  if (!is_row_major(array)) refuse(name, "is not contiguous in row-major order");
  return array;
}

bool on_host(const Array& array) {
  return array.device_type() == nb::device::cpu::value ||
         array.device_type() == nb::device::cuda_host::value;
}

DType dtype_of(const Array& array) { return from_dlpack(array.dtype()).value_or(DType::F32); }

DeviceTensor view_of(const Array& array) {
  return {const_cast<void*>(array.data()), dtype_of(array),
          Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())};
}

Tensor tensor_of(const Array& array, std::string_view name) {
  if (!on_host(array)) refuse(name, "is on a GPU, but is needed on the host; move it to the CPU");
  DeviceTensor view = view_of(array);
  return Tensor::borrow(view.dtype, std::move(view.shape), view.data,
                        std::make_shared<Array>(array));
}

Tensors tensors_of(const nb::dict& arrays) {
  Tensors tensors;
  for (const auto& [key, value] : arrays) {
    const auto name = nb::cast<std::string>(key);
    tensors[name] = tensor_of(import_array(value, name), name);
  }
  return tensors;
}

std::vector<Tensors> iterations_of(const nb::list& iterations) {
  std::vector<Tensors> result;
  for (const nb::handle arrays : iterations) {
    result.push_back(tensors_of(nb::cast<nb::dict>(arrays)));
  }
  return result;
}

nb::object to_numpy(const Tensor& tensor) {
  const DType type = tensor.dtype() == DType::BF16 ? DType::F32 : holding_type(tensor.dtype());
  auto* kept = new Tensor(tensor.to(type));
  const nb::capsule owner(kept, [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
  return export_as<nb::numpy>({kept->data(), kept->dtype(), kept->shape()}, -1, owner);
}

nb::dict to_numpy(const Tensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[nb::cast(name)] = to_numpy(tensor);
  return arrays;
}

nb::list to_numpy(const std::vector<Tensors>& iterations) {
  nb::list result;
  for (const Tensors& tensors : iterations) result.append(to_numpy(tensors));
  return result;
}

nb::object export_view(const DeviceTensor& tensor, int gpu, nb::handle owner) {
  return export_as<nb::array_api>(tensor, gpu, owner);
}

nb::tuple to_tuple(const Shape& shape) { return nb::tuple(nb::cast(shape)); }

}  // namespace plumb::python
