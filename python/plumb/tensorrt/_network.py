"""The network definition."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from plumb.errors import UsageError
from plumb.model import Model, TensorInfo
from plumb.network import Network, Node
from plumb.tensorrt._coverage import NotCovered
from plumb.tensorrt._enums import LayerType, NetworkDefinitionCreationFlag
from plumb.tensorrt._graph import ILayer, ITensor
from plumb.tensorrt._layer_factory import LayerFactory
from plumb.tensorrt._layers import IShuffleLayer
from plumb.tensorrt._translation import Translation
from plumb.tensorrt._types import FLOATS, PLUMB_TYPES, DataType, Dims, Weights, data_type
from plumb.tensorrt._window_layers import _WindowLayer

_LAYER_TYPES = {
    "CONVOLUTION": "Conv",
    "DECONVOLUTION": "ConvTranspose",
    "MATRIX_MULTIPLY": "MatMul Gemm",
    "ACTIVATION": "Relu Sigmoid Tanh LeakyRelu Elu Selu Softplus Clip HardSigmoid Gelu",
    "POOLING": "MaxPool AveragePool",
    "SCALE": "BatchNormalization",
    "SOFTMAX": "Softmax",
    "CONCATENATION": "Concat",
    "ELEMENTWISE": "Add Sub Mul Div Pow Max Min And Or Xor Equal Greater Less",
    "UNARY": "Exp Log Sqrt Reciprocal Abs Neg Sin Cos Erf Floor Ceil Not",
    "SHUFFLE": "Reshape Transpose Flatten Squeeze Unsqueeze",
    "REDUCE": "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd GlobalAveragePool",
    "NORMALIZATION": "LayerNormalization InstanceNormalization GroupNormalization",
    "GATHER": "Gather GatherElements GatherND",
    "SELECT": "Where",
    "PADDING": "Pad",
    "QUANTIZE": "QuantizeLinear",
    "DEQUANTIZE": "DequantizeLinear",
}
_LAYER_TYPE_OF = {op: name for name, ops in _LAYER_TYPES.items() for op in ops.split()}


class _ParsedLayer(ILayer):
    """A node of an ONNX model. Its precision can be set, and its outputs marked."""

    type = LayerType.ONNX_NODE

    def __init__(self, network: "INetworkDefinition", node: Node) -> None:
        super().__init__(network, [network._parsed_tensor(name) for name in node.inputs if name])
        self._outputs = [network._parsed_tensor(name) for name in node.outputs if name]
        self._node = node.name
        kind = _LAYER_TYPE_OF.get(node.op_type, node.op_type.upper())
        self._declare(name=node.name, type=getattr(LayerType, kind, LayerType.ONNX_NODE))

    def set_input(self, index: int, tensor: ITensor) -> None:
        raise NotCovered("rewiring the nodes of an ONNX model")

    def set_output_type(self, index: int, dtype: DataType) -> None:
        """Take a float type as the node's precision, unless that is set too."""
        super().set_output_type(index, dtype)
        if self._precision is None and dtype in FLOATS:
            self._precision = DataType(dtype)


class Source(NamedTuple):
    """A network as Plumb builds it."""

    model: Model
    node_precisions: list[tuple[str, str]]
    tensors: dict[str, ITensor]
    """By their names in the model."""


class INetworkDefinition(LayerFactory):
    def __init__(self, builder: Any, flags: int) -> None:
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []
        self._layers: list[ILayer] = []
        self._parsed: Model | None = None
        self._parsed_tensors: dict[str, ITensor] = {}
        self._named_weights: dict[str, Weights] = {}
        self._built_quantized = False
        self._declare(name="Unnamed Network 0", builder=builder, flags=int(flags))

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> int(flag) & 1)

    @property
    def has_implicit_batch_dimension(self) -> bool:
        """No flags meant an implicit batch until TensorRT 10, so look for other signs of one."""
        if self._parsed or any(self.get_flag(flag) for flag in NetworkDefinitionCreationFlag):
            return False
        return self.builder._uses_implicit_batch or any(
            isinstance(layer, _WindowLayer)
            and any(len(tensor.shape) == layer._spatial_rank + 1 for tensor in self._inputs)
            and all(len(tensor.shape) <= layer._spatial_rank + 1 for tensor in self._inputs)
            and not any(isinstance(other, IShuffleLayer) for other in self._layers[:index])
            for index, layer in enumerate(self._layers)
        )

    @property
    def has_explicit_precision(self) -> bool:
        return any(layer.type is LayerType.DEQUANTIZE for layer in self._layers)

    def _is_quantized(self) -> bool:
        """Tell whether int8 stands for floats with a scale, and not for whole numbers."""
        made = (tensor for layer in self._layers for tensor in layer._outputs)
        return (
            self._built_quantized
            or any(tensor.dynamic_range for tensor in (*self._inputs, *made))
            or any(layer._precision == DataType.INT8 for layer in self._layers)
        )

    def _begin_translation(self, *, shapes_only: bool) -> Translation:
        to = Translation(
            Network(self._parsed),
            implicit_batch=self.has_implicit_batch_dimension,
            reserved={t.name for t in (*self._inputs, *self._outputs)} | set(self._parsed_tensors),
            weight_names={w._buffer.address: name for name, w in self._named_weights.items()},
            shapes_only=shapes_only,
            # Shapes are asked for before the flags are known, and floats suit every layer.
            quantized=shapes_only or self._is_quantized(),
        )
        to.network.clear_outputs()
        for tensor in self._inputs:
            to.declare_input(tensor)
        return to

    def _infer(self, tensor: ITensor) -> tuple[DataType, Dims]:
        to = self._begin_translation(shapes_only=True)
        info = to.network.describe(to.operand(tensor).value)
        return data_type(info.dtype), Dims(info.shape[to.batch_axes :])

    def _to_source(self) -> Source:
        to = self._begin_translation(shapes_only=False)
        for tensor in self._outputs:
            to.network.output(to.operand(tensor).value, tensor.name)
        tensors = {operand.value.name: tensor for tensor, operand in to.operands.items()}
        tensors = self._parsed_tensors | tensors
        for tensor in self._inputs:
            if tensor._parsed_name not in (None, tensor.name):
                to.network.rename_input(to.operand(tensor).value, tensor.name)
                tensors[tensor.name] = tensor
        parsed = (layer for layer in self._layers if isinstance(layer, _ParsedLayer))
        to.nodes.update({layer: [layer._node] for layer in parsed})
        precisions = [
            (node, PLUMB_TYPES[layer.precision])
            for layer in self._layers
            if layer._precision in FLOATS
            for node in to.nodes.get(layer, ())
        ]
        return Source(self._with_io_types(to.network.to_model()), precisions, tensors)

    def _with_io_types(self, model: Model) -> Model:
        declared = {info.name: data_type(info.dtype) for info in (*model.inputs, *model.outputs)}
        types = {}
        for tensor in (*self._inputs, *self._outputs):
            as_parsed = tensor.name == tensor._parsed_name or tensor.is_network_input
            scaled = declared[tensor.name] in FLOATS and (as_parsed or self._is_quantized())
            if tensor._dtype == DataType.INT8 and (scaled or tensor.dynamic_range):
                advice = "keep it a float, or use add_quantize and add_dequantize at the edge"
                raise NotCovered(f"int8 with an implicit scale, for {tensor.name!r}", advice)
            if tensor._dtype is not None:
                types[tensor.name] = PLUMB_TYPES[tensor._dtype]
        return model.with_types(types)

    def to_model(self) -> Model:
        """Return the source graph, which plumb.build, check and explain take."""
        return self._to_source().model

    def _parsed_tensor(self, name: str, declared: TensorInfo | None = None) -> ITensor:
        if name not in self._parsed_tensors:
            self._parsed_tensors[name] = ITensor(self, name, declared)
            self._parsed_tensors[name]._parsed_name = name
        return self._parsed_tensors[name]

    def _adopt(self, model: Model) -> None:
        if self._inputs or self._layers:
            raise UsageError("OnnxParser needs an empty network; add layers after parsing")
        self._parsed = model
        self._inputs = [self._parsed_tensor(info.name, info) for info in model.inputs]
        self._outputs = [self._parsed_tensor(info.name) for info in model.outputs]
        for node in Network(model).nodes:
            self._layers.append(_ParsedLayer(self, node))

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    @property
    def num_layers(self) -> int:
        return len(self._layers)

    def get_input(self, index: int) -> ITensor:
        return self._inputs[index]

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]

    def get_layer(self, index: int) -> ILayer:
        return self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    def __getitem__(self, index: int) -> ILayer:
        return self._layers[index]

    def __bool__(self) -> bool:
        return True

    def add_input(self, name: str, dtype: DataType, shape: Sequence[int]) -> ITensor:
        if dtype not in PLUMB_TYPES:
            raise UsageError(f"input {name!r} has the type {dtype!r}, not one such as trt.float32")
        self._inputs.append(
            ITensor(self, name, TensorInfo(name, PLUMB_TYPES[dtype], (*Dims(shape),), ()))
        )
        return self._inputs[-1]

    def mark_output(self, tensor: ITensor) -> None:
        if tensor not in self._outputs:
            self._outputs.append(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        self._outputs.remove(tensor)

    def set_weights_name(self, weights: Any, name: str) -> bool:
        """Name the array that a layer was given, for a Refitter."""
        self._named_weights[name] = Weights(weights)
        return True

    def are_weights_marked_refittable(self, name: str) -> bool:
        """Tell whether there are weights of this name, since all weights can be refitted."""
        return name in self.to_model().weights

    mark_weights_refittable = are_weights_marked_refittable
