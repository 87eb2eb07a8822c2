"""Enumerations, dimensions and weights."""

import math
from collections.abc import Iterable
from enum import EnumType, IntEnum
from typing import Any

import numpy as np

from plumb._arrays import numpy_name, to_host
from plumb.tensorrt._coverage import MissingName, NotCovered


class _EnumType(EnumType):
    def __getattr__(cls, name: str) -> Any:
        try:
            return cls.__dict__["_member_map_"][name]
        except KeyError:
            raise MissingName(f"{cls.__name__}.{name}") from None


class _Enum(IntEnum, metaclass=_EnumType):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


def _enum(name: str, members: str) -> Any:
    return _Enum(name, members, start=0)  # type: ignore[call-arg, arg-type]


class DataType(_Enum):
    FLOAT = 0
    HALF = 1
    INT8 = 2
    INT32 = 3
    BOOL = 4
    UINT8 = 5
    BF16 = 7
    INT64 = 8

    @property
    def itemsize(self) -> int:
        return 2 if self is DataType.BF16 else np.dtype(nptype(self)).itemsize


PLUMB_TYPES = {
    DataType.FLOAT: "fp32",
    DataType.HALF: "fp16",
    DataType.BF16: "bf16",
    DataType.INT8: "int8",
    DataType.UINT8: "uint8",
    DataType.INT32: "int32",
    DataType.INT64: "int64",
    DataType.BOOL: "bool",
}


def data_type(plumb_type: str) -> DataType:
    """Take Plumb's name for a type, or NumPy's."""
    for dtype, name in PLUMB_TYPES.items():
        if plumb_type in (name, numpy_name(name)):
            return dtype
    raise NotCovered(f"tensors of type {plumb_type}")


def nptype(dtype: DataType) -> Any:
    if dtype == DataType.BF16:
        raise TypeError("NumPy has no type for DataType.BF16")
    return np.dtype(numpy_name(PLUMB_TYPES[dtype])).type


BuilderFlag = _enum(
    "BuilderFlag",
    "FP16 BF16 TF32 STRICT_TYPES OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS "
    "GPU_FALLBACK DISABLE_TIMING_CACHE DIRECT_IO REJECT_EMPTY_ALGORITHMS VERSION_COMPATIBLE "
    "SPARSE_WEIGHTS",
)
NetworkDefinitionCreationFlag = _enum(
    "NetworkDefinitionCreationFlag", "EXPLICIT_BATCH STRONGLY_TYPED"
)
MemoryPoolType = _enum("MemoryPoolType", "WORKSPACE")
ProfilingVerbosity = _enum("ProfilingVerbosity", "LAYER_NAMES_ONLY NONE DETAILED")
TensorIOMode = _enum("TensorIOMode", "NONE INPUT OUTPUT")
TensorLocation = _enum("TensorLocation", "DEVICE HOST")
TensorFormat = _enum("TensorFormat", "LINEAR")
ErrorCode = _enum("ErrorCode", "SUCCESS MODEL_DESERIALIZE_FAILED INVALID_GRAPH UNSUPPORTED_NODE")
Severity = _enum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")

ActivationType = _enum(
    "ActivationType",
    "RELU SIGMOID TANH LEAKY_RELU ELU SELU SOFTSIGN SOFTPLUS CLIP HARD_SIGMOID SCALED_TANH "
    "THRESHOLDED_RELU GELU_ERF GELU_TANH",
)
ElementWiseOperation = _enum(
    "ElementWiseOperation", "SUM PROD MAX MIN SUB DIV POW FLOOR_DIV AND OR XOR EQUAL GREATER LESS"
)
UnaryOperation = _enum(
    "UnaryOperation",
    "EXP LOG SQRT RECIP ABS NEG SIN COS TAN SINH COSH ASIN ACOS ATAN ASINH ACOSH ATANH CEIL FLOOR "
    "ERF NOT SIGN ROUND ISINF ISNAN",
)
ScaleMode = _enum("ScaleMode", "UNIFORM CHANNEL ELEMENTWISE")
PoolingType = _enum("PoolingType", "MAX AVERAGE")
PaddingMode = _enum("PaddingMode", "EXPLICIT_ROUND_DOWN EXPLICIT_ROUND_UP SAME_UPPER SAME_LOWER")
MatrixOperation = _enum("MatrixOperation", "NONE TRANSPOSE VECTOR")
ReduceOperation = _enum("ReduceOperation", "SUM PROD MAX MIN AVG")
TopKOperation = _enum("TopKOperation", "MAX MIN")
GatherMode = _enum("GatherMode", "DEFAULT ELEMENT ND")
LayerType = _enum(
    "LayerType",
    "CONVOLUTION DECONVOLUTION FULLY_CONNECTED ACTIVATION POOLING SCALE SOFTMAX CONCATENATION "
    "ELEMENTWISE UNARY SHUFFLE REDUCE TOPK GATHER MATRIX_MULTIPLY CONSTANT IDENTITY CAST SLICE "
    "SHAPE SELECT NORMALIZATION ONNX_NODE",
)


class Dims(tuple[int, ...]):
    """A tuple that also equals a list of the same sizes."""

    MAX_DIMS = 8

    def __new__(cls, *sizes: Any) -> "Dims":
        one_sequence = len(sizes) == 1 and isinstance(sizes[0], Iterable)
        return super().__new__(cls, map(int, sizes[0] if one_sequence else sizes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


def volume(dims: Iterable[int]) -> int:
    return math.prod(dims)


class Weights:
    """A flat array, or none at all."""

    def __init__(self, a: Any = None) -> None:
        if isinstance(a, Weights):
            a = a.numpy()
        elif a is None or isinstance(a, DataType):
            a = np.empty(0, nptype(a or DataType.FLOAT))
        array = to_host("weights", a).reshape(-1)
        self._array: Any = array.astype(np.float32) if array.dtype == np.float64 else array

    def numpy(self) -> Any:
        return self._array

    @property
    def dtype(self) -> DataType:
        return data_type(self._array.dtype.name)

    @property
    def size(self) -> int:
        return int(self._array.size)

    @property
    def nbytes(self) -> int:
        return int(self._array.nbytes)

    def __len__(self) -> int:
        return self.size


class IHostMemory(bytes):
    """Serialised bytes."""

    @property
    def nbytes(self) -> int:
        return len(self)

    def __enter__(self) -> "IHostMemory":
        return self

    def __exit__(self, *exception: object) -> None:
        pass
