"""Tensors at raw addresses, as programs for TensorRT and ONNX Runtime pass them."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from plumb import _core, _cuda
from plumb._arrays import numpy_name
from plumb.options import Shape

HOST = -1
"""In place of a GPU's number."""


def gpu_of(device: str) -> int:
    """Take an engine's device."""
    return int(device.removeprefix("cuda:")) if device.startswith("cuda:") else HOST


def storage_type(dtype: str) -> np.dtype[Any]:
    """Return NumPy's type for one of Plumb's. NumPy lacks bf16, which is held as its bits."""
    return np.dtype(np.uint16 if dtype == "bf16" else numpy_name(dtype))


class _DeviceMemory:
    def __init__(self, gpu: int, size: int) -> None:
        self.address = _cuda.allocate(gpu, size)
        weakref.finalize(self, _cuda.free, gpu, self.address).atexit = False


@dataclass(frozen=True, eq=False)
class Buffer:
    """Dense row-major elements on the host or on a GPU."""

    address: int
    dtype: str
    shape: Shape
    gpu: int = HOST
    owner: object = None
    """Keeps the memory alive. Without one, whoever gave the address does."""

    @classmethod
    def allocate(cls, dtype: str, shape: Sequence[int], gpu: int = HOST) -> Self:
        if gpu == HOST:
            array = np.empty(shape, storage_type(dtype))
            return cls(array.ctypes.data, dtype, array.shape, HOST, array)
        memory = _DeviceMemory(gpu, math.prod(shape) * storage_type(dtype).itemsize)
        return cls(memory.address, dtype, tuple(shape), gpu, memory)

    @classmethod
    def of(cls, array: Any, name: str) -> Self:
        """Share the memory of a contiguous array that offers DLPack."""
        return cls(*_core.locate_array(array, name))

    @classmethod
    def at(cls, address: int, dtype: str, shape: Sequence[int]) -> Self:
        """Take an address that may be the host's or a GPU's."""
        gpu = _cuda.gpu_at(address)
        return cls(address, dtype, tuple(shape), HOST if gpu is None else gpu)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * storage_type(self.dtype).itemsize

    @property
    def __array_interface__(self) -> dict[str, Any]:
        element = storage_type(self.dtype).str
        return {"shape": self.shape, "typestr": element, "data": (self.address, False)}

    def copy_to(self, address: int, gpu: int, stream: int = 0) -> None:
        """Copy after the work queued on `stream`, and wait."""
        if self.nbytes == 0:
            return
        if self.gpu == gpu == HOST:
            ctypes.memmove(address, self.address, self.nbytes)
        else:
            _cuda.copy(max(self.gpu, gpu), address, self.address, self.nbytes, stream)

    def copy(self, gpu: int, stream: int = 0) -> "Buffer":
        result = Buffer.allocate(self.dtype, self.shape, gpu)
        self.copy_to(result.address, gpu, stream)
        return result

    def numpy(self) -> NDArray[Any]:
        """Return the host's memory itself, or a copy of a GPU's. bf16 comes as float32."""
        on_host = self if self.gpu == HOST and self.nbytes else self.copy(HOST)
        array = np.asarray(on_host)
        return (array.astype(np.uint32) << 16).view(np.float32) if self.dtype == "bf16" else array

    def dlpack(self) -> Any:
        """Return a view that offers DLPack."""
        return _core.array_at(self.address, self.dtype, self.shape, self.gpu, self)
