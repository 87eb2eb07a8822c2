"""Tensors and layers as a script sees them, and their translation to a plumb.Network.

A script may change a layer at any time after adding it, so nothing is translated until a shape is
asked for or an engine is built.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from plumb.errors import ModelError
from plumb.model import TensorInfo
from plumb.network import Network, Value
from plumb.tensorrt._coverage import Closed, NotCovered
from plumb.tensorrt._types import (
    PLUMB_TYPES,
    DataType,
    Dims,
    TensorLocation,
    Weights,
    data_type,
)

IMPLICIT_BATCH = "implicit_batch"
"""The name of the leading dimension that such a network's inputs gain. Engine files keep it."""

_ONNX_CODES = {
    DataType.FLOAT: 1,
    DataType.UINT8: 2,
    DataType.INT8: 3,
    DataType.INT32: 6,
    DataType.INT64: 7,
    DataType.BOOL: 9,
    DataType.HALF: 10,
    DataType.BF16: 16,
}
FLOATS = (DataType.FLOAT, DataType.HALF, DataType.BF16)


class Owner(Protocol):
    """What tensors and layers need of the network that they belong to."""

    _inputs: list["ITensor"]
    _outputs: list["ITensor"]

    @property
    def num_layers(self) -> int: ...
    def _infer(self, tensor: "ITensor") -> tuple[DataType, Dims]: ...


class ITensor(Closed):
    def __init__(self, network: Owner, name: str, declared: TensorInfo | None = None) -> None:
        self._network = network
        self._parsed_name: str | None = None
        self._shape = Dims(declared.shape) if declared else None
        self._dim_names = dict(enumerate(declared.dim_names)) if declared else {}
        self._dtype = data_type(declared.dtype) if declared else None
        self._declare(name=name, location=TensorLocation.DEVICE)

    @property
    def shape(self) -> Dims:
        return self._shape if self._shape is not None else self._network._infer(self)[1]

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        if self._shape is None:
            raise NotCovered("setting the shape of a tensor that is not an input")
        self._shape = Dims(shape)

    @property
    def dtype(self) -> DataType:
        return self._dtype if self._dtype is not None else self._network._infer(self)[0]

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        self._dtype = DataType(dtype)

    @property
    def allowed_formats(self) -> int:
        return 1

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        if not int(formats) & 1:
            raise NotCovered("tensor formats other than LINEAR")

    @property
    def is_network_input(self) -> bool:
        return self in self._network._inputs

    @property
    def is_network_output(self) -> bool:
        return self in self._network._outputs

    def set_dimension_name(self, index: int, name: str) -> None:
        self._dim_names[index] = name

    def get_dimension_name(self, index: int) -> str | None:
        return self._dim_names.get(index) or None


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

    def __init__(self, network: Network, *, implicit_batch: bool, reserved: set[str]) -> None:
        self.network = network
        self.batch_axes = int(implicit_batch)
        self.operands: dict[ITensor, Operand] = {}
        self.nodes: dict[ILayer, list[str]] = {}
        self._taken = reserved
        self._layer: ILayer | None = None

    def operand(self, tensor: ITensor) -> Operand:
        if tensor not in self.operands:
            if tensor._parsed_name is None:
                raise ModelError(f"tensor {tensor.name!r} is not made by an earlier layer here")
            self.operands[tensor] = Operand(self.network[tensor._parsed_name])
        return self.operands[tensor]

    def translate(self, layer: "ILayer") -> None:
        self._layer = layer
        self.nodes[layer] = []
        inputs = [None if tensor is None else self.operand(tensor) for tensor in layer._inputs]
        results = layer._translate(self, *inputs)
        for index, result in enumerate(results if isinstance(results, tuple) else (results,)):
            wanted = layer._output_types.get(index)
            self.operands[layer._outputs[index]] = self.cast(result, wanted)
        self._layer = None

    def _next_name(self) -> str:
        if self._layer is None:
            return ""
        name, repeats = self._layer.name, 0
        while name in self._taken:
            repeats += 1
            name = f"{self._layer.name}/{repeats}"
        self._taken.add(name)
        self.nodes[self._layer].append(name)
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
        return Operand(self.node("Cast", operand, to=_ONNX_CODES[dtype]), dtype, operand._rank)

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

    def weights(self, weights: Any, shape: Sequence[int]) -> Operand | None:
        """Return None for empty weights."""
        array = Weights(weights).numpy()
        if array.size == 0:
            return None
        try:
            return self.constant(array.reshape(shape))
        except ValueError:
            raise self.error(f"{array.size} weights do not fill the shape {tuple(shape)}") from None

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

    def declare_input(self, tensor: ITensor) -> None:
        names = tensor._dim_names
        shape: list[int | str] = [IMPLICIT_BATCH] * self.batch_axes
        shape += [names.get(i) or n if n < 0 else n for i, n in enumerate(tensor.shape)]
        if tensor._parsed_name not in (None, tensor.name):
            raise NotCovered("renaming an input of an ONNX model")
        value = self.network.input(tensor.name, PLUMB_TYPES[tensor.dtype], shape)
        self.operands[tensor] = Operand(value, tensor.dtype, len(shape))


class ILayer(Closed):
    """A subclass lists its settings, with their defaults, and translates itself."""

    type: ClassVar[Any]
    _output_count = 1
    _max_inputs = 0
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, network: Owner, inputs: Sequence[ITensor], **settings: Any) -> None:
        name = f"(Unnamed Layer* {network.num_layers}) [{self.type.name.title()}]"
        self._inputs: list[ITensor | None] = list(inputs)
        self._outputs = [
            ITensor(network, f"{name}_output" + (f"_{i + 1}" if self._output_count > 1 else ""))
            for i in range(self._output_count)
        ]
        self._output_types: dict[int, DataType] = {}
        self._precision: DataType | None = None
        self._declare(name=name, metadata="", **(self._defaults | settings))

    def _translate(self, to: Translation, *inputs: Any) -> Operand | tuple[Operand, ...]:
        raise NotImplementedError

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index] if index < len(self._inputs) else None

    def set_input(self, index: int, tensor: ITensor) -> None:
        if index >= max(self._max_inputs, len(self._inputs)):
            raise NotCovered(f"input {index} of {type(self).__name__}")
        self._inputs += [None] * (index + 1 - len(self._inputs))
        self._inputs[index] = tensor

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]

    @property
    def precision(self) -> DataType:
        return DataType.FLOAT if self._precision is None else self._precision

    @precision.setter
    def precision(self, dtype: DataType) -> None:
        if dtype == DataType.INT8:
            raise NotCovered("layers in int8")
        self._precision = DataType(dtype)

    @property
    def precision_is_set(self) -> bool:
        return self._precision is not None

    def reset_precision(self) -> None:
        self._precision = None

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._output_types[index] = DataType(dtype)

    def get_output_type(self, index: int) -> DataType:
        return self._outputs[index].dtype

    def output_type_is_set(self, index: int) -> bool:
        return index in self._output_types

    def reset_output_type(self, index: int) -> None:
        self._output_types.pop(index, None)
