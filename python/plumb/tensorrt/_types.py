"""Element types, dimensions and weights."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from plumb._arrays import numpy_name, to_host
from plumb._buffer import Buffer
from plumb.errors import UsageError
from plumb.tensorrt._coverage import Closed, MissingOverload, NotCovered, Scoped, with_keyword
from plumb.tensorrt._enums import Enumeration


class DataType(Enumeration):
    FLOAT = 0
    HALF = 1
    INT8 = 2
    INT32 = 3
    BOOL = 4
    UINT8 = 5
    FP8 = 6
    BF16 = 7
    INT64 = 8
    INT4 = 9
    FP4 = 10
    E8M0 = 11

    @property
    def itemsize(self) -> Any:
        """In bytes, so 0.5 for the types of four bits."""
        return _SIZES_WITHOUT_NUMPY.get(self) or np.dtype(nptype(self)).itemsize


_SIZES_WITHOUT_NUMPY = {
    DataType.BF16: 2,
    DataType.FP8: 1,
    DataType.E8M0: 1,
    DataType.INT4: 0.5,
    DataType.FP4: 0.5,
}
# Each type's name in Plumb, and its TensorProto.DataType.
_TYPES = {
    DataType.FLOAT: ("fp32", 1),
    DataType.HALF: ("fp16", 10),
    DataType.BF16: ("bf16", 16),
    DataType.INT8: ("int8", 3),
    DataType.UINT8: ("uint8", 2),
    DataType.INT32: ("int32", 6),
    DataType.INT64: ("int64", 7),
    DataType.BOOL: ("bool", 9),
    DataType.FP8: ("float8_e4m3fn", 17),
    DataType.INT4: ("int4", 22),
    DataType.FP4: ("float4_e2m1fn", 23),
    DataType.E8M0: ("float8_e8m0fnu", 24),
}
PLUMB_TYPES = {dtype: name for dtype, (name, _) in _TYPES.items()}
ONNX_CODES = {dtype: code for dtype, (_, code) in _TYPES.items()}
FLOATS = (DataType.FLOAT, DataType.HALF, DataType.BF16)


def data_type(plumb_type: str) -> DataType:
    """Take Plumb's name for a type, or NumPy's."""
    for dtype, name in PLUMB_TYPES.items():
        if plumb_type in (name, numpy_name(name)):
            return dtype
    raise NotCovered(f"tensors of type {plumb_type}")


def _nptype(dtype: DataType) -> Any:
    if dtype in _SIZES_WITHOUT_NUMPY:
        raise MissingOverload(f"nptype({DataType(dtype)})", "NumPy has no such type; use itemsize")
    return np.dtype(numpy_name(PLUMB_TYPES[dtype])).type


nptype = with_keyword(_nptype, trt_type="dtype")


class Dims(list[int]):
    """Sizes that can be set one by one, and that otherwise act as a tuple."""

    MAX_DIMS = 8
    _default_rank: ClassVar[int] = 0

    def __init__(self, *sizes: Any, **named: Any) -> None:
        given = [*sizes, *(named[key] for key in sorted(named))]
        if len(given) == 1 and isinstance(given[0], Iterable):
            given = list(given[0])
        super().__init__(map(int, given or [0] * self._default_rank))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __add__(self, other: Any) -> Any:
        return (*self, *other)

    def __iadd__(self, other: Any) -> Any:
        return self + other

    def __radd__(self, other: Any) -> Any:
        return other + ([*self] if isinstance(other, list) else (*self,))

    def __mul__(self, times: Any) -> Any:
        return tuple(self) * times

    __rmul__ = __imul__ = __mul__

    def __lt__(self, other: Any) -> bool:
        return tuple(self) < tuple(other)

    def __gt__(self, other: Any) -> bool:
        return tuple(self) > tuple(other)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __repr__(self) -> str:
        return repr(tuple(self))


def _size_at(index: int) -> Any:
    return property(lambda self: self[index], lambda self, size: self.__setitem__(index, size))


class Dims2(Dims):
    _default_rank = 2


class Dims3(Dims):
    _default_rank = 3


class Dims4(Dims):
    _default_rank = 4


class DimsHW(Dims2):
    h, w = _size_at(0), _size_at(1)


def volume(dims: Iterable[int]) -> int:
    return math.prod(dims)


class Weights(Closed):
    """`Weights(array)`, `Weights(type, ptr, count)`, or `Weights(type)` for none at all.

    The elements are read when they are used, from the host or from a GPU.
    """

    def __init__(self, a: Any = None, ptr: int = 0, count: int = 0, *, type: Any = None) -> None:
        a = type if a is None else a
        self._buffer: Buffer
        if isinstance(a, Weights):
            self._buffer = a._buffer
        elif a is None or isinstance(a, DataType):
            dtype = a or DataType.FLOAT
            if dtype.itemsize < 1 or dtype in (DataType.FP8, DataType.E8M0):
                raise NotCovered(f"weights of {dtype}", "quantise float weights with add_quantize")
            if count < 0 or (count and not ptr):
                raise UsageError(f"Weights cannot have {count} elements at the address {ptr}")
            self._buffer = Buffer(int(ptr), PLUMB_TYPES[dtype], (int(count),))
        elif ptr or count:
            raise MissingOverload(
                "Weights with these arguments", "give (array) or (type, ptr, count)"
            )
        else:
            array = to_host("weights", a).reshape(-1)
            array = array.astype(np.float32) if array.dtype == np.float64 else array
            self._buffer = Buffer.of(array, "weights")

    @classmethod
    def _prototype(cls, dtype: DataType, count: int) -> "Weights":
        """Return weights that have a type and a size, but no elements to read."""
        weights = cls()
        weights._buffer = Buffer(0, PLUMB_TYPES[dtype], (count,))
        return weights

    def numpy(self) -> Any:
        """Return the elements as a flat array, in float32 if they are bf16."""
        buffer = self._buffer
        if buffer.owner is None and buffer.nbytes:
            if not buffer.address:
                raise UsageError("these weights are a prototype, which has no elements")
            buffer = Buffer.at(buffer.address, buffer.dtype, buffer.shape)
        return buffer.numpy()

    @property
    def dtype(self) -> DataType:
        return data_type(self._buffer.dtype)

    @property
    def size(self) -> int:
        return self._buffer.shape[0]

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    def __len__(self) -> int:
        return self.size


class IHostMemory(bytes, Scoped):
    """Serialised bytes."""

    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)
