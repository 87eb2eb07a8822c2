// Conversions between DLPack arrays and the raw addresses that TensorRT and ONNX Runtime take.

#include "arrays.h"

namespace plumb::python {
namespace {

/// The address, type, shape and GPU (-1 for the host), and an object that keeps the memory alive.
nb::tuple locate_array(nb::handle object, const std::string& name) {
  auto* array = new Array(import_array(object, name));
  const nb::capsule owner(array, [](void* owned) noexcept { delete static_cast<Array*>(owned); });
  const DeviceTensor view = view_of(*array);
  return nb::make_tuple(reinterpret_cast<uintptr_t>(view.data), to_string(view.dtype),
                        to_tuple(view.shape), on_host(*array) ? -1 : array->device_id(), owner);
}

nb::object array_at(uintptr_t address, std::string_view dtype, const Shape& shape, int gpu,
                    nb::handle owner) {
  void* data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  return export_view({data, dtype_named(dtype), shape}, gpu, owner);
}

}  // namespace

void bind_addresses(nb::module_& module) {
  module.def("locate_array", &locate_array);
  module.def("array_at", &array_at);
}

}  // namespace plumb::python
