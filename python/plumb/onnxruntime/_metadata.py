"""What a session tells of its model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from plumb._arrays import numpy_name
from plumb.model import Model, TensorInfo
from plumb.onnxruntime._errors import Unsupported

ONNX_CODES = {
    "fp32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "fp16": 10,
    "fp64": 11,
    "uint32": 12,
    "uint64": 13,
    "bf16": 16,
}
"""TensorProto.DataType, by Plumb's name for the type."""

_ONNX_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float", "fp64": "double"}
_PLUMB_TYPES = {key: name for name, code in ONNX_CODES.items() for key in (code, numpy_name(name))}


def tensor_type(dtype: str) -> str:
    """Return "tensor(float)" for "fp32"."""
    return f"tensor({_ONNX_NAMES.get(dtype, dtype)})"


def plumb_type(element_type: Any) -> str:
    """Take a NumPy type or a TensorProto.DataType."""
    key = element_type if isinstance(element_type, int) else np.dtype(element_type).name
    if key not in _PLUMB_TYPES:
        raise Unsupported(f"Plumb has no OrtValue of the element type {key}")
    return _PLUMB_TYPES[key]


@dataclass
class NodeArg:
    """An input or output. A dynamic size is its name, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def _of(cls, declared: TensorInfo, inferred: TensorInfo | None = None) -> Self:
        info = inferred or declared
        same_rank = len(declared.shape) == len(info.shape)
        names = declared.dim_names if same_rank else ("",) * len(info.shape)
        shape = [n if n >= 0 else name or None for n, name in zip(info.shape, names, strict=True)]
        if same_rank:
            # A size that Plumb knows only at run time may be declared as a number.
            pairs = zip(shape, declared.shape, strict=True)
            shape = [n if size is None and n >= 0 else size for size, n in pairs]
        return cls(info.name, tensor_type(info.dtype), shape)


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    @classmethod
    def _of(cls, model: Model) -> Self:
        about = model.properties
        return cls(
            about.producer_name,
            about.graph_name,
            about.domain,
            about.description,
            about.graph_description,
            about.version,
            dict(model.metadata),
        )
