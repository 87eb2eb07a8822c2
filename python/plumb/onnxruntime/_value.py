"""Tensors on the host or on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from plumb._arrays import to_host
from plumb._buffer import HOST, Buffer, storage_type
from plumb.onnxruntime._errors import InvalidArgument, Unsupported, translated_errors
from plumb.onnxruntime._metadata import ONNX_CODES, plumb_type, tensor_type


def gpu_named(device_type: str, device_id: int | None) -> int:
    if device_type not in ("cpu", "cuda", "gpu"):
        raise Unsupported(f"the device type is {device_type!r}, but Plumb has 'cpu' and 'cuda'")
    return HOST if device_type == "cpu" else device_id or 0


@dataclass(frozen=True)
class OrtDevice:
    _gpu: int

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        return cls(gpu_named(ort_device_name, device_id))

    def device_id(self) -> int:
        return max(self._gpu, 0)

    def device_type(self) -> int:
        """Return 0 for the CPU and 1 for a GPU."""
        return int(self._gpu != HOST)


class OrtValue:
    """A tensor. One that is made on the CPU from a contiguous array shares the array's memory."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        gpu = gpu_named(device_type, device_id)
        with translated_errors():
            buffer = Buffer.of(to_host("the OrtValue", numpy_obj), "the OrtValue")
            return cls(buffer if gpu == HOST else buffer.copy(gpu))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> Self:
        """Take the array's bits as elements of another type of the same width, such as bfloat16."""
        dtype = plumb_type(int(onnx_element_type))
        if data.itemsize != storage_type(dtype).itemsize:
            raise InvalidArgument(f"{data.dtype} is not as wide as {tensor_type(dtype)}")
        bits = cls.ortvalue_from_numpy(data.view(storage_type(dtype)))
        return cls(replace(bits._buffer, dtype=dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: None = None,
    ) -> Self:
        if memory_info is not None:
            raise Unsupported("Plumb takes no memory_info; give device_type and device_id")
        if min(shape, default=0) < 0:
            raise InvalidArgument(f"the shape {list(shape)} has a negative size")
        gpu = gpu_named(device_type, device_id)
        with translated_errors():
            return cls(Buffer.allocate(plumb_type(element_type), shape, gpu))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        with translated_errors():
            return cls(Buffer.of(data, "the OrtValue"))

    def data_ptr(self) -> int:
        return self._buffer.address

    def device_name(self) -> str:
        return "cpu" if self._buffer.gpu == HOST else "cuda"

    def shape(self) -> list[int]:
        return list(self._buffer.shape)

    def data_type(self) -> str:
        return tensor_type(self._buffer.dtype)

    def element_type(self) -> int:
        return ONNX_CODES[self._buffer.dtype]

    def tensor_size_in_bytes(self) -> int:
        return self._buffer.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def numpy(self) -> NDArray[Any]:
        """Return the value's own memory on the CPU, and a copy from a GPU."""
        with translated_errors():
            return self._buffer.numpy()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Overwrite the elements, and keep the address."""
        own = self._buffer
        new = (data if isinstance(data, OrtValue) else self.ortvalue_from_numpy(data))._buffer
        if (new.dtype, new.nbytes) != (own.dtype, own.nbytes):
            raise InvalidArgument(
                f"the new data is {tensor_type(new.dtype)} {list(new.shape)}, but the OrtValue is "
                f"{self.data_type()} {self.shape()}"
            )
        with translated_errors():
            new.copy_to(own.address, own.gpu)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._buffer.dlpack().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._buffer.dlpack().__dlpack_device__()
