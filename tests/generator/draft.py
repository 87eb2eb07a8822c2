"""A model under construction, which knows every tensor's shape under each of its feeds."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

FEEDS = 3
LARGEST_TENSOR = 80_000
BOOL, I64 = np.dtype(bool), np.dtype(np.int64)


class Unfit(Exception):
    """The motif cannot use the tensors that it drew."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Dim:
    """An extent under each feed. It is static if they agree."""

    values: tuple[int, ...]
    factors: tuple["Dim", ...] = field(default=(), compare=False)

    @staticmethod
    def of(extent: "Dim | int") -> "Dim":
        return extent if isinstance(extent, Dim) else Dim((int(extent),) * FEEDS)

    @property
    def static(self) -> int | None:
        return self.values[0] if len(set(self.values)) == 1 else None

    @property
    def least(self) -> int:
        return min(self.values)

    def map(self, change: Callable[[int], int]) -> "Dim":
        return Dim(tuple(map(change, self.values)))

    def __add__(self, other: "Dim | int") -> "Dim":
        return Dim(tuple(a + b for a, b in zip(self.values, Dim.of(other).values, strict=True)))

    def __mul__(self, other: "Dim | int") -> "Dim":
        other = Dim.of(other)
        values = tuple(a * b for a, b in zip(self.values, other.values, strict=True))
        return other if self == ONE else self if other == ONE else Dim(values, (self, other))


ONE = Dim.of(1)
Shape = Sequence[Dim | int]


def product(shape: Shape) -> Dim:
    return math.prod(shape, start=ONE)


def broadcast(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    rank = max(map(len, shapes))
    columns = zip(*([ONE] * (rank - len(s)) + list(s) for s in shapes), strict=True)
    extents = [set(column) - {ONE} or {ONE} for column in columns]
    require(all(len(extent) == 1 for extent in extents))
    return tuple(extent.pop() for extent in extents)


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[Dim, ...]
    dtype: np.dtype
    exact: bool = False
    """The same in every precision, so that it can be compared, sorted or truncated."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def resized(self, axis: int, extent: Dim | int) -> list[Dim]:
        shape = list(self.shape)
        shape[axis] = Dim.of(extent)
        return shape


def _value_info(x: Tensor, dims: Iterable[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        x.name, helper.np_dtype_to_tensor_dtype(x.dtype), list(dims)
    )


def loose_info(x: Tensor) -> onnx.ValueInfoProto:
    return _value_info(x, [None] * x.rank)


class Draft:
    def __init__(self, seed: int, dtype: type) -> None:
        self.random = random.Random(seed)
        self._values = np.random.default_rng(seed)
        self.float = np.dtype(dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.pool: list[Tensor] = []
        """The float tensors that later motifs may read."""
        self.feeds: list[dict[str, np.ndarray]] = [{} for _ in range(FEEDS)]
        self.as_written: list[Tensor] = []
        self.all_ones: list[Tensor] = []
        self.precise: list[Tensor] = []
        self._inputs: list[Tensor] = []
        self._constants: list[onnx.TensorProto] = []
        self._weights: dict[tuple[int, ...], Tensor] = {}
        self._names = 0
        dynamic = self.chance(0.6)
        batches = self.pick((2, 1, 3), (3, 2, 1), (1, 4, 2), (2, 3, 0))
        lengths = [(5, 9, 1), (7, 4, 18), (6, 11, 8), (12, 7, 33)]
        self.batch = Dim(batches) if dynamic and self.chance(0.8) else Dim.of(self.pick(1, 2, 3))
        self._lengths = [Dim(v) for v in self.random.sample(lengths, 2)] if dynamic else []
        self._widths = [1, 2, 3, 3, 4, 4, 5, 6, 8, 8, 12, 16, 17, 32, 70]
        self._spans = [1, 2, 4, 5, 7, 8, 9, 16, 19]
        if self.chance(0.25):  # With equal extents, a mixed-up axis still fits.
            self._widths = self._spans = [self.pick(2, 3, 4, 6)]
            self.batch, self._lengths = Dim.of(self._spans[0]), []
        elif self.chance(0.1):  # Long enough for several tiles, and for split reductions.
            self._widths, self._spans = [2, 8, 64, 129], [1, 3, 64, 300, 1025, 35_000]

    # Choices

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *options: Any) -> Any:
        return self.random.choice(options)

    def width(self) -> int:
        return self.pick(*self._widths)

    def length(self) -> Dim:
        return (
            self.pick(*self._lengths)
            if self._lengths and self.chance(0.6)
            else Dim.of(self.pick(*self._spans))
        )

    def axis(self, x: Tensor, least: int = 1) -> int:
        axes = [axis for axis in range(x.rank) if x.shape[axis].least >= least]
        require(axes)
        return axes[-1] if self.chance(0.3) else self.pick(*axes)

    def operand(
        self, fits: Callable[[Tensor], object] = bool, otherwise: Shape | None = None
    ) -> Tensor:
        """Mostly a recent tensor, so that chains form; sometimes an old one, which gains a user."""
        found = [x for x in self.pool if fits(x)]
        if found and self.chance(0.93):
            return found[-1] if self.chance(0.7) else self.pick(*found)
        if otherwise is None:
            otherwise = [self.batch, self.length(), self.width(), self.length()][
                self.pick(0, 0, 1) : self.pick(2, 3, 4)
            ]
        x = self.input(otherwise)
        require(fits(x))
        return x

    # Sources

    def name(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def _normal(self, shape: Sequence[int], spread: float = 1) -> np.ndarray:
        """Six bits each, which every float type holds."""
        step = 2.0 ** math.floor(math.log2(spread) - 4)
        return np.round(self._values.normal(0, spread, shape) / step) * step + 0.0

    def input(self, shape: Shape, dtype: np.dtype | None = None, below: int = 0) -> Tensor:
        """Integers are indices, some negative, into an axis of `below` elements."""
        x = Tensor(self.name("x"), tuple(map(Dim.of, shape)), dtype or self.float, exact=True)
        require(max(product(shape).values) <= LARGEST_TENSOR)
        for k, feed in enumerate(self.feeds):
            extents = [dim.values[k] for dim in x.shape]
            values = (
                self._values.integers(-below, below, extents) if below else self._normal(extents)
            )
            feed[x.name] = np.asarray(values > -0.5 if dtype == BOOL else values, x.dtype)
        self._inputs.append(x)
        if dtype is None:
            self.pool.append(x)
        return x

    def constant(self, values: Any, dtype: np.dtype | None = None) -> Tensor:
        array = np.asarray(values, dtype or self.float)
        self._constants.append(numpy_helper.from_array(array, self.name("c")))
        return Tensor(self._constants[-1].name, tuple(map(Dim.of, array.shape)), array.dtype)

    def integers(self, values: Any) -> Tensor:
        return self.constant(values, I64)

    def weights(self, shape: Shape, fan_in: int = 1) -> Tensor:
        extents = tuple(Dim.of(extent).static or 1 for extent in shape)
        require(math.prod(extents) <= LARGEST_TENSOR)
        known = self._weights.get(extents)
        if not known or known.dtype != self.float or self.chance(0.8):
            self._weights[extents] = self.constant(self._normal(extents, fan_in**-0.5))
        return self._weights[extents]

    def positive(self, shape: Shape) -> Tensor:
        return self.constant(np.abs(self._normal([Dim.of(d).static or 1 for d in shape])) + 0.5)

    def size(self, dim: Dim) -> Tensor:
        """The extent as a vector of one element, by the shape arithmetic that exporters write."""
        if dim.static is not None:
            return self.integers([dim.static])
        for x in reversed(self._inputs + self.pool):
            if dim in x.shape:
                shape = self.node("Shape", [x], [x.rank], I64)
                return self.node("Gather", [shape, self.integers([x.shape.index(dim)])], [1], I64)
        require(dim.factors)
        return self.node("Mul", [self.size(factor) for factor in dim.factors], [1], I64)

    def sizes(self, shape: Shape) -> Tensor:
        dims = list(map(Dim.of, shape))
        if all(dim.static is not None for dim in dims):
            return self.integers([dim.static for dim in dims])
        return self.node("Concat", [self.size(dim) for dim in dims], [len(dims)], I64, axis=0)

    def range(self, extent: Dim) -> Tensor:
        end = self.node("Squeeze", [self.size(extent)], [], I64)
        return self.node("Range", [self.integers(0), end, self.integers(1)], [extent], I64)

    # Operators

    def outputs(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        results: Sequence[tuple[Shape, np.dtype]],
        exact: bool = False,
        **attributes: Any,
    ) -> list[Tensor]:
        require(
            all(
                max(product(shape).values) <= LARGEST_TENSOR and len(shape) <= 6
                for shape, _ in results
            )
        )
        made = [
            Tensor(self.name("t"), tuple(map(Dim.of, shape)), dtype, exact)
            for shape, dtype in results
        ]
        names = [x.name if x else "" for x in inputs]
        self.nodes.append(
            helper.make_node(op, names, [x.name for x in made], self.name(op), **attributes)
        )
        self.pool += [x for x in made if x.dtype == self.float]
        return made

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        shape: Shape,
        dtype: np.dtype | None = None,
        exact: bool = False,
        **attributes: Any,
    ) -> Tensor:
        return self.outputs(op, inputs, [(shape, dtype or self.float)], exact, **attributes)[0]

    def move(self, op: str, inputs: Sequence[Tensor], shape: Shape, **attributes: Any) -> Tensor:
        return self.node(op, inputs, shape, inputs[0].dtype, inputs[0].exact, **attributes)

    def apply(self, op: str, *operands: Tensor | float, **attributes: Any) -> Tensor:
        """An elementwise operator. Add and Mul take their operands in either order."""
        typed = [x.dtype for x in operands[op == "Where" :] if isinstance(x, Tensor)]
        dtype = typed[0] if typed else self.float
        inputs = [x if isinstance(x, Tensor) else self.constant(x, dtype) for x in operands]
        if op in ("Add", "Mul"):
            self.random.shuffle(inputs)
        tests = op.startswith(("Less", "Greater", "Equal", "Is"))
        return self.node(
            op,
            inputs,
            broadcast(*(x.shape for x in inputs)),
            BOOL if tests else dtype,
            **attributes,
        )

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        y = self.node("Cast", [x], x.shape, np.dtype(dtype), to=to)
        return self.private(y)

    def private(self, x: Tensor) -> Tensor:
        """Keep later motifs from reading x, which may hold infinities or be of no use."""
        if self.pool and self.pool[-1].name == x.name:
            self.pool.pop()
        return x

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Makes every tensor of a block private."""
        first = len(self.pool)
        try:
            yield
        finally:
            del self.pool[first:]

    @contextmanager
    def computing_in(self, dtype: type) -> Iterator[None]:
        usual, self.float = self.float, np.dtype(dtype)
        try:
            yield
        finally:
            self.float = usual

    def promise_as_written(self, x: Tensor) -> Tensor:
        """In every precision, x must equal what fp32 gives when it is rounded at each step."""
        self.as_written.append(x)
        return x

    def promise_all_ones(self, x: Tensor) -> Tensor:
        """x says whether something was found, which it must be however values are rounded."""
        self.all_ones.append(x)
        return x

    def promise_precise(self, x: Tensor) -> Tensor:
        """x must be within a few roundings of exact, since what it magnifies has to stay wide."""
        self.precise.append(x)
        return x

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.move("Reshape", [x, self.sizes(shape)], shape, allowzero=1)

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        return self.move("Expand", [x, self.sizes(shape)], shape)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        return self.move("Transpose", [x], [x.shape[axis] for axis in perm], perm=list(perm))

    def slice(self, x: Tensor, axis: int, start: int, end: int, step: int = 1) -> Tensor:
        extent = x.shape[axis].map(lambda n: len(range(n)[start:end:step]))
        bounds = [self.integers([value]) for value in (start, end, axis, step)]
        return self.move("Slice", [x, *bounds], x.resized(axis, extent))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        extent = sum((part.shape[axis] for part in parts), Dim.of(0))
        first = replace(parts[0], exact=all(part.exact for part in parts))
        return self.move("Concat", [first, *parts[1:]], first.resized(axis, extent), axis=axis)

    def reduce(self, op: str, x: Tensor, axes: Sequence[int], keep: bool = True) -> Tensor:
        shape = [ONE if k in axes else d for k, d in enumerate(x.shape) if keep or k not in axes]
        return self.node(op, [x, self.integers(list(axes))], shape, x.dtype, keepdims=int(keep))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.node(
            "MatMul", [a, b], [*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]]
        )

    def model(self, results: Sequence[Tensor], opset: int) -> onnx.ModelProto:
        def declared(dim: Dim) -> int | str:
            return "d" + "_".join(map(str, dim.values)) if dim.static is None else dim.static

        inputs = [_value_info(x, map(declared, x.shape)) for x in self._inputs]
        graph = helper.make_graph(
            self.nodes, "generated", inputs, list(map(loose_info, results)), self._constants
        )
        opsets = {"": opset} | {node.domain: 1 for node in self.nodes if node.domain}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)
