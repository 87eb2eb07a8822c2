"""Tensors and layers as a script sees them."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from plumb.model import TensorInfo
from plumb.tensorrt._coverage import Closed, NotCovered
from plumb.tensorrt._enums import TensorLocation
from plumb.tensorrt._types import DataType, Dims, data_type


class Owner(Protocol):
    """What tensors and layers need of the network that they belong to."""

    _inputs: list["ITensor"]
    _outputs: list["ITensor"]

    @property
    def num_layers(self) -> int: ...
    def _infer(self, tensor: "ITensor") -> tuple[DataType, Dims]: ...
    def _add(self, kind: Any, inputs: Sequence["ITensor"], /, **settings: Any) -> Any: ...


class ITensor(Closed):
    is_execution_tensor = True
    is_shape_tensor = False
    dynamic_range: tuple[float, float] | None = None

    def __init__(self, network: Owner, name: str, declared: TensorInfo | None = None) -> None:
        self._network = network
        self._layer: ILayer | None = None
        self._parsed_name: str | None = None
        self._shape = Dims(declared.shape) if declared else None
        self._dim_names = dict(enumerate(declared.dim_names)) if declared else {}
        self._dtype = self._declared_dtype = data_type(declared.dtype) if declared else None
        self._declare(name=name, location=TensorLocation.DEVICE)

    @property
    def shape(self) -> Dims:
        return Dims(self._shape) if self._shape is not None else self._network._infer(self)[1]

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        if self._shape is None:
            raise NotCovered("setting the shape of a tensor that is not an input")
        self._shape = Dims(shape)

    @property
    def dtype(self) -> DataType:
        dtype, layer = self._dtype, self._layer
        if dtype is None and layer is not None:
            dtype = layer._output_types.get(layer._outputs.index(self))
        return self._network._infer(self)[0] if dtype is None else dtype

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

    def set_dynamic_range(self, min: float, max: float) -> bool:
        self.dynamic_range = (min, max)
        return True

    def reset_dynamic_range(self) -> None:
        self.dynamic_range = None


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
        for output in self._outputs:
            output._layer = self
        self._output_types: dict[int, DataType] = {}
        self._precision: DataType | None = None
        self._declare(name=name, metadata="", **(self._defaults | settings))

    def _translate(self, to: Any, *inputs: Any) -> Any:
        """Add the layer's nodes to a Translation, and return an Operand for each output."""
        raise NotImplementedError

    def _operands_needed(self, to: Any) -> Sequence[ITensor | None]:
        """Return the tensors that `_translate` takes."""
        return self._inputs

    def _reads(self) -> Sequence[ITensor | None]:
        """Return the tensors that the layer's outputs may depend on."""
        return self._inputs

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
