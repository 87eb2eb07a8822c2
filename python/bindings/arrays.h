#pragma once

#include <nanobind/ndarray.h>

#include "bindings.h"

namespace plumb::python {

/// Another framework's array, which this keeps alive.
using Array = nb::ndarray<nb::ro>;

/// Takes a DLPack capsule, or an object with __dlpack__ or the buffer protocol. Throws InputError,
/// with `name`, unless it is dense, row-major and of one of Plumb's types.
Array import_array(nb::handle object, std::string_view name);

bool on_host(const Array& array);
DType dtype_of(const Array& array);
DeviceTensor view_of(const Array& array);

/// Borrows host memory.
Tensor tensor_of(const Array& array, std::string_view name);
Tensors tensors_of(const nb::dict& arrays);
std::vector<Tensors> iterations_of(const nb::list& iterations);

/// NumPy has no bf16, which becomes float32.
nb::object to_numpy(const Tensor& tensor);
nb::dict to_numpy(const Tensors& tensors);
nb::list to_numpy(const std::vector<Tensors>& iterations);

/// An object with __dlpack__ for memory that `owner` keeps; `gpu` is -1 for the host.
nb::object export_view(const DeviceTensor& tensor, int gpu, nb::handle owner);

nb::tuple to_tuple(const Shape& shape);

}  // namespace plumb::python
