"""Source graphs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from plumb import _core
from plumb._arrays import all_to_host
from plumb.errors import UsageError
from plumb.options import PathLike, Shape


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A dynamic size is -1 in `shape` and has a name in `dim_names`."""

    name: str
    dtype: str
    """ "bool", "int8" to "uint64", "fp16", "bf16", "fp32" or "fp64"."""
    shape: Shape
    dim_names: tuple[str, ...]

    def __str__(self) -> str:
        names = dict(enumerate(self.dim_names))
        sizes = (str(n) if n >= 0 else names.get(i) or "?" for i, n in enumerate(self.shape))
        return f"{self.name}: {self.dtype}[{', '.join(sizes)}]"


def tensor_infos(described: list[tuple[str, str, list[int], list[str]]]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(name, dtype, tuple(shape), tuple(dims)) for name, dtype, shape, dims in described
    )


@dataclass(frozen=True)
class ModelProperties:
    """What an ONNX file says of itself. A text that the file lacks is empty."""

    producer_name: str
    producer_version: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    """The author's own number for the model."""


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


class Model:
    """An ONNX graph with its weights. It is immutable."""

    def __init__(self, core: _core.Model) -> None:
        self._core = core

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an ONNX file. Its weights, external ones too, are memory-mapped."""
        return cls(_core.Model.load(os.fspath(path)))

    @classmethod
    def parse(cls, data: bytes | bytearray | memoryview, folder: PathLike = "") -> Self:
        """Read a serialised ModelProto, whose external data is looked for in `folder`."""
        return cls(_core.Model.parse(bytes(data), os.fspath(folder)))

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tensor_infos(self._core.inputs())

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The outputs as declared. An engine has the inferred ones."""
        return tensor_infos(self._core.outputs())

    @property
    def optional_inputs(self) -> tuple[TensorInfo, ...]:
        """The inputs that have a default value in the file. A call may give them too."""
        return tensor_infos(self._core.optional_inputs())

    def propose_state(self) -> dict[str, str]:
        """Return the input for each output whose name shows that it is state, as a cache's does."""
        return dict(self._core.propose_state())

    @property
    def metadata(self) -> Mapping[str, str]:
        """The keys and values that the model's author stored, such as class names."""
        return MappingProxyType({_text(k): _text(v) for k, v in self._core.metadata().items()})

    @property
    def properties(self) -> ModelProperties:
        texts, version = self._core.properties()
        producer, release, domain, description, graph, graph_description = map(_text, texts)
        return ModelProperties(
            producer, release, domain, description, graph, graph_description, version
        )

    @property
    def weights(self) -> dict[str, TensorInfo]:
        """The initializers and the tensors of Constant nodes, by name."""
        return {info.name: info for info in tensor_infos(_core.list_weights(self._core))}

    def read_weight(self, name: str) -> NDArray[Any]:
        """Return a copy of one weight."""
        return _core.read_weight(self._core, name)

    def with_weights(self, weights: Mapping[str, Any]) -> Self:
        """Return this model with copies of these arrays in place of its weights of those names."""
        return type(self)(_core.with_weights(self._core, all_to_host(weights)))

    def with_types(self, types: Mapping[str, Any]) -> Self:
        """Return this model with other element types for the named inputs and outputs.

        A type is a name such as "fp16", or NumPy's. A Cast node at the graph's edge converts.
        """
        names = {key: t if isinstance(t, str) else np.dtype(t).name for key, t in types.items()}
        return type(self)(_core.with_types(self._core, names))

    def save(self, path: PathLike) -> None:
        """Write ONNX atomically; past 2 GB the weights go to `path`.data."""
        self._core.save(os.fspath(path))

    def serialize(self) -> bytes:
        return self._core.serialize()

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.parse, (self.serialize(),)

    def __repr__(self) -> str:
        return f"<plumb.Model ({', '.join(map(str, self.inputs))})>"


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


class ModelSource(Protocol):
    """A `plumb.Network`, for one."""

    def to_model(self) -> Model: ...


ModelLike = Model | ModelSource | PathLike | bytes | bytearray | memoryview | ModelProto


def to_model(source: ModelLike) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        return Model.load(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return Model.parse(source)
    if hasattr(source, "to_model"):
        return source.to_model()
    if hasattr(source, "SerializeToString"):
        return Model.parse(source.SerializeToString())
    advice = "; use plumb.torch.convert" if hasattr(source, "state_dict") else ""
    raise UsageError(
        f"a model is an ONNX file's path, its bytes or a ModelProto, not a "
        f"{type(source).__name__}{advice}"
    )
