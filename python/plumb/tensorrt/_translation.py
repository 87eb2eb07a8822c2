"""The translation of a script's layers to a plumb.Network.

A script may change a layer at any time after adding it, so nothing is translated until a shape is
asked for or an engine is built, and then only the layers that the answer needs.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plumb.errors import ModelError
from plumb.network import Network, Value
from plumb.tensorrt._graph import ILayer, ITensor
from plumb.tensorrt._types import (
    FLOATS,
    ONNX_CODES,
    PLUMB_TYPES,
    DataType,
    Dims,
    Weights,
    data_type,
)

IMPLICIT_BATCH = "implicit_batch"
"""The name of the leading dimension that such a network's inputs gain. Engine files keep it."""


def padded(inputs: Sequence[Any], count: int) -> list[Any]:
    """Return a layer's inputs, with None for the optional ones that it was not given."""
    return [*inputs, *[None] * (count - len(inputs))]


class Operand:
    """A tensor in translation. Its rank counts the implicit batch, if there is one."""

    def __init__(
        self, value: Value, dtype: DataType | None = None, rank: int | None = None
    ) -> None:
        self.value = value
        self._dtype = dtype
        self._rank = rank

    @property
    def dtype(self) -> DataType:
        if self._dtype is None:
            self._dtype = data_type(self.value.dtype)
        return self._dtype

    @property
    def rank(self) -> int:
        if self._rank is None:
            self._rank = len(self.value.shape)
        return self._rank


class Translation:
    """A plumb.Network in the making, and the nodes that each layer has become."""

    def __init__(
        self,
        network: Network,
        *,
        implicit_batch: bool,
        reserved: set[str],
        weight_names: Mapping[int, str],
        shapes_only: bool,
        quantized: bool,
    ) -> None:
        """`weight_names` go by the weights' address. `shapes_only` is for asking, not building."""
        self.network = network
        self.batch_axes = int(implicit_batch)
        self.shapes_only = shapes_only
        self._quantized = quantized
        self.operands: dict[ITensor, Operand] = {}
        self.nodes: dict[ILayer, list[str]] = {}
        self._taken = reserved
        self._weight_names = weight_names
        self._constants: dict[object, Value] = {}
        self._layer: ILayer | None = None

    def declare_input(self, tensor: ITensor) -> None:
        """A parsed input keeps its name and type here, as the parsed nodes expect them."""
        names = tensor._dim_names
        shape: list[int | str] = [IMPLICIT_BATCH] * self.batch_axes
        shape += [names.get(i) or n if n < 0 else n for i, n in enumerate(tensor.shape)]
        dtype = tensor._declared_dtype if tensor._parsed_name else tensor.dtype
        assert dtype is not None
        value = self.network.input(tensor._parsed_name or tensor.name, PLUMB_TYPES[dtype], shape)
        self.operands[tensor] = Operand(value, dtype, len(shape))

    def operand(self, tensor: ITensor) -> Operand:
        """Translate the layers that the tensor needs. Networks are too deep for recursion."""
        stack, waiting = [tensor], set()
        while stack:
            current = stack[-1]
            layer = current._layer
            if current in self.operands:
                stack.pop()
            elif current._parsed_name is not None:
                self.operands[current] = Operand(self.network[current._parsed_name])
            elif layer is None:
                raise ModelError(f"tensor {current.name!r} is not of this network")
            else:
                needed = layer._operands_needed(self)
                missing = [item for item in needed if item and item not in self.operands]
                if missing and layer in waiting:
                    raise ModelError(f"layer {layer.name!r} depends on its own result")
                waiting.add(layer)
                stack += reversed(missing)
                if not missing:
                    self._translate(layer, needed)
        return self.operands[tensor]

    def _translate(self, layer: ILayer, needed: Sequence[ITensor | None]) -> None:
        outer, self._layer = self._layer, layer
        results = layer._translate(self, *(item and self.operands[item] for item in needed))
        for index, result in enumerate(results if isinstance(results, tuple) else (results,)):
            wanted = layer._output_types.get(index)
            # In a quantised network, int8 asks that a float be quantised and not truncated.
            if wanted == DataType.INT8 and self._quantized and result.dtype in FLOATS:
                wanted = None
            self.operands[layer._outputs[index]] = self.cast(result, wanted)
        self._layer = outer

    @contextlib.contextmanager
    def scope(self, bound: Mapping[ITensor, Operand]) -> Iterator[None]:
        """Give tensors these values in a block, and then forget what was translated in it."""
        outer, self.operands = self.operands, {**self.operands, **bound}
        try:
            yield
        finally:
            self.operands = outer

    def _unique(self, wanted: str) -> str:
        name, repeats = wanted, 0
        while name in self._taken:
            repeats += 1
            name = f"{wanted}/{repeats}"
        self._taken.add(name)
        return name

    def _next_name(self) -> str:
        if self._layer is None:
            return ""
        name = self._unique(self._layer.name)
        self.nodes.setdefault(self._layer, []).append(name)
        return name

    def node(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        """Add a node named after the layer. Inputs are operands, values or arrays."""
        return self.node_with(1, op_type, *inputs, **attributes)[0]

    def node_with(self, count: int, op_type: str, *inputs: Any, **attributes: Any) -> list[Value]:
        values = [item.value if isinstance(item, Operand) else item for item in inputs]
        return self.network.add_many(op_type, count, *values, name=self._next_name(), **attributes)

    def like(self, op_type: str, first: Operand, *others: Any, **attributes: Any) -> Operand:
        """Add a node whose result has its first input's type and rank."""
        return Operand(self.node(op_type, first, *others, **attributes), first._dtype, first._rank)

    def cast(self, operand: Operand, dtype: DataType | None) -> Operand:
        if dtype is None or operand.dtype == dtype:
            return operand
        return Operand(self.node("Cast", operand, to=ONNX_CODES[dtype]), dtype, operand._rank)

    def int64(self, operand: Operand) -> Operand:
        """ONNX takes sizes and axes as int64, where TensorRT also takes int32."""
        return self.cast(operand, DataType.INT64)

    def promote(self, *operands: Any) -> list[Any]:
        """Give operands one type that holds all of theirs. None stays None."""
        types = {operand.dtype for operand in operands if operand is not None}
        if len(types) == 1:
            return list(operands)
        common = DataType.FLOAT if types & set(FLOATS) else DataType.INT64
        return [operand and self.cast(operand, common) for operand in operands]

    def constant(self, array: Any) -> Operand:
        return Operand(self.network.constant(array), data_type(array.dtype.name), array.ndim)

    def number(self, value: float, like: Operand) -> Operand:
        return self.cast(self.constant(np.array(value, np.float32)), like.dtype)

    def weights(self, given: Any, shape: Sequence[int], role: str) -> Operand | None:
        """Return None for empty weights. A refit finds the others as "LAYER ROLE"."""
        weights = Weights(given)
        if weights.size == 0:
            return None
        try:
            array = weights.numpy().reshape(shape)
        except ValueError:
            raise self.error(f"{weights.size} weights do not fill the shape {(*shape,)}") from None
        by_role = f"{self._layer and self._layer.name} {role}"
        own_name = self._weight_names.get(weights._buffer.address)
        key = own_name or (self._layer, role)
        if key not in self._constants:
            self._constants[key] = self.network.constant(array, self._unique(own_name or by_role))
        value = self._constants[key]
        if own_name:
            # Layers may share named weights, each in a shape of its own.
            sizes = np.array(array.shape, np.int64)
            value = self.network.add("Reshape", value, sizes, name=self._unique(by_role))
        return self.cast(Operand(value, data_type(array.dtype.name), array.ndim), weights.dtype)

    def axes(self, mask: int) -> list[int]:
        return [axis + self.batch_axes for axis in range(Dims.MAX_DIMS) if mask >> axis & 1]

    def one_axis(self, mask: int) -> int:
        axes = self.axes(mask)
        if len(axes) != 1:
            raise self.error(f"its axes must have exactly one bit set, but are {mask:#b}")
        return axes[0]

    def channel_axis(self, operand: Operand) -> int:
        """Return the axis that layers take by default: the third from the last."""
        return max(operand.rank - 3, self.batch_axes)

    def error(self, cause: str) -> ModelError:
        return ModelError(f"layer {self._layer and self._layer.name!r}: {cause}")
