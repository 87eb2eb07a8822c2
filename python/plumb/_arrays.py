"""Other frameworks' arrays: how to lend them to an engine, and make more like them."""

import functools
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from plumb.errors import InputError
from plumb.options import Shape

Arrays = dict[str, NDArray[Any]]

_FLOAT_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_SUB_BYTE_HOLDERS = {"int4": "int8", "int2": "int8", "uint4": "uint8", "uint2": "uint8"}
_HOST_DEVICES = (1, 3)  # DLPack's kDLCPU and kDLCUDAHost


def numpy_name(dtype: str) -> str:
    """Return the name that NumPy and the other frameworks give to one of Plumb's types."""
    return _FLOAT_NAMES.get(dtype) or _SUB_BYTE_HOLDERS.get(dtype, dtype)


def to_host(name: str, value: Any) -> NDArray[Any]:
    """Return a dense, aligned NumPy array, which shares `value`'s memory where it can."""
    if not isinstance(value, np.ndarray) and (framework := FRAMEWORK_OF[type(value)]):
        value = framework.to_host(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name!r} is not an array: {error}") from None
    if array.dtype.kind not in "biuf" or array.dtype.isbuiltin != 1:
        if array.dtype.name.startswith(("bfloat16", "float8_", "float4_")):
            return array.astype(np.float32, order="C")
        if holder := _SUB_BYTE_HOLDERS.get(array.dtype.name):
            return array.astype(holder, order="C")
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name!r} holds {array.dtype}, not bools, integers or real floats")
        return array.astype(array.dtype.newbyteorder("="), order="C")
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy(order="C")


def all_to_host(arrays: Mapping[str, Any]) -> Arrays:
    return {name: to_host(name, value) for name, value in named(arrays).items()}


def named(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    if type(arrays) is not dict and not isinstance(arrays, Mapping):
        raise InputError(f"give arrays by name, as {{name: array}}, not a {type(arrays).__name__}")
    return arrays


class Framework(Protocol):
    """The arrays of one library other than NumPy. `like` is one of them, on the device meant."""

    makes_arrays: bool
    """Whether results can be had as the library's own arrays, without leaving the device."""
    stream_ordered: bool
    """Whether the library orders its own work and its reuse of memory after `stream(like)`."""

    def on_gpu(self, array: Any) -> bool: ...
    def stream(self, like: Any) -> int: ...
    def lend(self, array: Any) -> Any: ...
    def empty(self, shape: Shape, dtype: str, like: Any) -> Any: ...
    def split(self, array: Any, parts: int) -> Iterable[Any]: ...
    def copy(self, source: Any, dtype: str, like: Any) -> Any: ...
    def to_host(self, array: Any) -> Any: ...


class _Torch:
    """Calls what `Tensor.__dlpack__` and `cuda.current_stream` wrap: they take several µs each."""

    makes_arrays = stream_ordered = True

    def __init__(self) -> None:
        self._torch = torch = sys.modules["torch"]
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        self._dtype = functools.cache(lambda dtype: getattr(torch, numpy_name(dtype)))

    def on_gpu(self, array: Any) -> bool:
        return bool(array.is_cuda)

    def stream(self, like: Any) -> int:
        return self._torch._C._cuda_getCurrentRawStream(like.get_device()) if like.is_cuda else 0

    def lend(self, array: Any) -> Any:
        return self._to_dlpack((array.detach() if array.requires_grad else array).contiguous())

    def empty(self, shape: Shape, dtype: str, like: Any) -> Any:
        return like.new_empty(shape, dtype=self._dtype(dtype))

    def split(self, array: Any, parts: int) -> Iterable[Any]:
        # Autograd takes these for separate tensors, so each may be changed in place.
        return tuple(array.unsafe_chunk(parts))

    def copy(self, source: Any, dtype: str, like: Any) -> Any:
        return self._torch.from_dlpack(source).to(like.device, self._dtype(dtype), copy=True)

    def to_host(self, array: Any) -> Any:
        narrow = array.is_floating_point() and array.element_size() == 1
        numpy_lacks = narrow or array.dtype == self._torch.bfloat16
        return (array.float() if numpy_lacks else array).numpy(force=True)


class _CuPy:
    makes_arrays = stream_ordered = True

    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def on_gpu(self, array: Any) -> bool:
        return True

    def stream(self, like: Any) -> int:
        with like.device:
            return int(self._cupy.cuda.get_current_stream().ptr)

    def lend(self, array: Any) -> Any:
        dense = array if array.flags.c_contiguous else array.copy(order="C")
        return dense.__dlpack__(stream=-1)

    def empty(self, shape: Shape, dtype: str, like: Any) -> Any:
        with like.device:
            return self._cupy.empty(shape, numpy_name(dtype))

    def split(self, array: Any, parts: int) -> Iterable[Any]:
        return list(array.reshape((parts, -1, *array.shape[1:])))

    def copy(self, source: Any, dtype: str, like: Any) -> Any:
        with like.device:
            return self._cupy.from_dlpack(source).astype(numpy_name(dtype))

    def to_host(self, array: Any) -> Any:
        return array.get()


class _ArrayApi:
    """JAX, and any library with the array API and DLPack. Work goes on CUDA's default stream."""

    makes_arrays = True
    stream_ordered = False

    def on_gpu(self, array: Any) -> bool:
        return array.__dlpack_device__()[0] not in _HOST_DEVICES

    def stream(self, like: Any) -> int:
        return 0

    def lend(self, array: Any) -> Any:
        legacy_default_stream = 1
        return array.__dlpack__(stream=legacy_default_stream if self.on_gpu(array) else None)

    def empty(self, shape: Shape, dtype: str, like: Any) -> Any:
        # Arrays may be immutable here, so results are copied out of the context's memory instead.
        return None

    def split(self, array: Any, parts: int) -> Iterable[Any]:
        return [None] * parts

    def copy(self, source: Any, dtype: str, like: Any) -> Any:
        library = like.__array_namespace__()
        array = library.asarray(library.from_dlpack(source), copy=True)
        # JAX copies asynchronously, and the next run would overwrite the source.
        return array.block_until_ready() if hasattr(array, "block_until_ready") else array

    def to_host(self, array: Any) -> Any:
        return array if hasattr(array, "__array__") else np.from_dlpack(array, device="cpu")


class _BareDlpack(_ArrayApi):
    """An object with DLPack alone, such as `Context.output`. Results come as NumPy arrays."""

    makes_arrays = False

    def copy(self, source: Any, dtype: str, like: Any) -> Any:
        return source

    def to_host(self, array: Any) -> Any:
        if self.on_gpu(array):
            raise InputError("an array is on a GPU, but is needed on the host; copy it there")
        return np.from_dlpack(array)


class _Frameworks(dict[type, Framework | None]):
    def __missing__(self, kind: type) -> Framework | None:
        roots = {base.__module__.partition(".")[0] for base in kind.__mro__}
        framework: Framework | None = None
        if "torch" in roots and hasattr(kind, "is_cuda"):
            framework = _Torch()
        elif "cupy" in roots:
            framework = _CuPy()
        elif hasattr(kind, "__dlpack__") and "numpy" not in roots:
            framework = _ArrayApi() if hasattr(kind, "__array_namespace__") else _BareDlpack()
        self[kind] = framework
        return framework


FRAMEWORK_OF = _Frameworks()
"""By an array's type. None is for what NumPy is to convert: its own arrays, numbers and lists."""
