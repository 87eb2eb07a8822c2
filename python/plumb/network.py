"""Models defined in code."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from plumb import _core
from plumb._arrays import to_host
from plumb.errors import UsageError
from plumb.model import Model, ModelLike, TensorInfo, tensor_infos, to_model
from plumb.options import Shape


def _operator(op_type: str, *, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(value: "Value", other: Any) -> "Value":
        network = value.network
        if not isinstance(other, Value):
            other = network.add("CastLike", other, value)
        return network.add(op_type, *((other, value) if reflected else (value, other)))

    return apply


@dataclass(frozen=True)
class Value:
    """A tensor of a network. In arithmetic, a number or an array takes the value's type."""

    network: "Network"
    name: str

    @property
    def dtype(self) -> str:
        return self.network.describe(self).dtype

    @property
    def shape(self) -> Shape:
        """The inferred shape, with -1 where a size is dynamic."""
        return self.network.describe(self).shape

    __array_ufunc__ = None  # So that `array * value` comes here, not to NumPy.
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __pow__ = _operator("Pow")

    def __neg__(self) -> "Value":
        return self.network.add("Neg", self)


class Node(NamedTuple):
    name: str
    op_type: str
    inputs: list[str]
    outputs: list[str]


class Subgraph:
    """A branch of If, or the body of Loop or Scan, from `Network.subgraph`."""

    _core: "_core.Subgraph | None" = None


class Network:
    """Defines a model with ONNX's operators, as of opset 21. `plumb.build` takes it as it is.

        net = plumb.Network()
        x = net.input("x", "fp32", ["batch", 3, 32, 32])
        net.output(net.Relu(net.Conv(x, weights, pads=[1, 1, 1, 1]) * 2), "y")

    `net.Conv(...)` is short for `net.add("Conv", ...)`. Given a model, it starts from that.
    """

    def __init__(self, model: ModelLike | None = None) -> None:
        self._core = _core.Network() if model is None else _core.Network(to_model(model)._core)

    def input(self, name: str, dtype: Any, shape: Sequence[int | str | None]) -> Value:
        """Declare an input. A size that is a name, None or -1 is dynamic."""
        sizes = [-1 if size is None or isinstance(size, str) else int(size) for size in shape]
        names = [size if isinstance(size, str) else "" for size in shape]
        type_name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        return Value(self, self._core.input(name, type_name, sizes, names))

    def constant(self, array: Any, name: str = "") -> Value:
        """Add a copy of an array."""
        return Value(self, self._core.constant(to_host(name or "constant", array), name))

    def add(self, op_type: str, /, *inputs: Any, name: str = "", **attributes: Any) -> Value:
        """Add a node; "my.domain::Op" is a custom operator.

        An input is a value, an array, or None to leave it out. `name` names both the node and its
        output in reports, taps and node precisions.
        """
        return self.add_many(op_type, 1, *inputs, name=name, **attributes)[0]

    def add_many(
        self, op_type: str, output_count: int, /, *inputs: Any, name: str = "", **attributes: Any
    ) -> list[Value]:
        """Add a node with several outputs."""
        names = ["" if value is None else self._name_of(value) for value in inputs]
        typed, subgraphs = {}, {}
        for key, value in attributes.items():
            if isinstance(value, Subgraph):
                if value._core is None:
                    raise UsageError(f"the subgraph for {key!r} is used before its block has ended")
                subgraphs[key] = value._core
            elif value is not None:
                typed[key] = _typed(key, value)
        outputs = self._core.add(op_type, names, output_count, typed, name)
        for key, subgraph in subgraphs.items():
            self._core.attach_subgraph(key, subgraph)
        return [Value(self, output) for output in outputs]

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[Subgraph]:
        """Collect the inputs, nodes and outputs added in the block, for an attribute of a node.

        with net.subgraph() as doubled:
            net.output(x * 2)
        y = net.If(condition, then_branch=doubled, else_branch=...)
        """
        subgraph = Subgraph()
        self._core.begin_subgraph()
        try:
            yield subgraph
        finally:
            subgraph._core = self._core.end_subgraph()

    def rename_input(self, value: Value, name: str) -> Value:
        return Value(self, self._core.rename_input(self._name_of(value), name))

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[:1].isupper():
            raise AttributeError(f"a Network has no attribute {op_type!r}")
        return functools.partial(self.add, op_type)

    def __getitem__(self, name: str) -> Value:
        """Return the tensor of this name, such as one of the model that it started from."""
        return Value(self, name)

    def output(self, value: Value, name: str = "") -> None:
        """Make a value an output, under its own name unless another is given."""
        self._core.output(self._name_of(value), name)

    def clear_outputs(self) -> None:
        self._core.clear_outputs()

    def describe(self, value: Value) -> TensorInfo:
        """Infer a value's type and shape."""
        return tensor_infos(self._core.describe(self._name_of(value)))[0]

    @property
    def nodes(self) -> list[Node]:
        return [Node(*node) for node in self._core.nodes()]

    def validate(self) -> None:
        """Raise what a build would for a node that is unsupported or whose operands do not fit."""
        self._core.validate()

    def to_model(self) -> Model:
        """Return the graph so far, validated."""
        return Model(self._core.model())

    def _name_of(self, value: Any) -> str:
        if not isinstance(value, Value):
            return self.constant(value).name
        if value.network is not self:
            raise UsageError(f"the value {value.name!r} belongs to another network")
        return value.name


def _typed(key: str, value: Any) -> tuple[str, Any]:
    """Pair an attribute with the name of its type in ONNX."""
    if isinstance(value, np.ndarray):
        return "tensor", to_host(key, value)
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    items = list(value) if is_list else [value]
    kinds: list[tuple[str, Any, Any]] = [
        ("int", Integral, int),
        ("float", Real, float),
        ("string", str, str),
    ]
    for kind, base, convert in kinds:
        if all(isinstance(item, base) for item in items):
            return (kind + "s", list(map(convert, items))) if is_list else (kind, convert(value))
    raise UsageError(f"attribute {key!r} cannot be {value!r}")
