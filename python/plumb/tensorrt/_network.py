"""The network definition and the ONNX parser."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

from plumb.errors import FileError, ModelError, UnsupportedError, UsageError
from plumb.model import Model, TensorInfo
from plumb.network import Network, Node
from plumb.tensorrt import _layers as layers
from plumb.tensorrt import _window_layers as windows
from plumb.tensorrt._coverage import Closed, NotCovered
from plumb.tensorrt._graph import FLOATS, ILayer, ITensor, Translation
from plumb.tensorrt._logger import ILogger
from plumb.tensorrt._types import (
    PLUMB_TYPES,
    DataType,
    Dims,
    ErrorCode,
    LayerType,
    MatrixOperation,
    NetworkDefinitionCreationFlag,
    Severity,
    data_type,
)

Layer = TypeVar("Layer", bound=ILayer)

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


class INetworkDefinition(Closed):
    def __init__(self, builder: Any, flags: int) -> None:
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []
        self._layers: list[ILayer] = []
        self._parsed: Model | None = None
        self._parsed_tensors: dict[str, ITensor] = {}
        self._declare(name="Unnamed Network 0", builder=builder, flags=int(flags))

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> int(flag) & 1)

    @property
    def has_implicit_batch_dimension(self) -> bool:
        """No flags meant an implicit batch until TensorRT 10, so look for other signs of one."""
        if self._parsed or any(self.get_flag(flag) for flag in NetworkDefinitionCreationFlag):
            return False
        return self.builder._uses_implicit_batch or any(
            isinstance(layer, windows._WindowLayer)
            and any(len(tensor.shape) == layer._spatial_rank + 1 for tensor in self._inputs)
            and all(len(tensor.shape) <= layer._spatial_rank + 1 for tensor in self._inputs)
            and not any(isinstance(other, layers.IShuffleLayer) for other in self._layers[:index])
            for index, layer in enumerate(self._layers)
        )

    def _translate(self) -> Translation:
        reserved = {tensor.name for tensor in (*self._inputs, *self._outputs)}
        to = Translation(
            Network(self._parsed),
            implicit_batch=self.has_implicit_batch_dimension,
            reserved=reserved | set(self._parsed_tensors),
        )
        to.network.clear_outputs()
        for tensor in self._inputs:
            to.declare_input(tensor)
        for layer in self._layers:
            if isinstance(layer, _ParsedLayer):
                to.nodes[layer] = [layer._node]
            else:
                to.translate(layer)
        return to

    def _infer(self, tensor: ITensor) -> tuple[DataType, Dims]:
        to = self._translate()
        info = to.network.describe(to.operand(tensor).value)
        return data_type(info.dtype), Dims(info.shape[to.batch_axes :])

    def _to_model(self) -> tuple[Model, list[tuple[str, str]]]:
        """Return the source graph, and the precisions set for its nodes."""
        to = self._translate()
        for tensor in self._outputs:
            value = to.cast(to.operand(tensor), tensor._dtype).value
            if value.name != tensor.name and tensor.name == tensor._parsed_name:
                raise NotCovered("changing the type of an ONNX model's output without renaming it")
            to.network.output(value, tensor.name)
        precisions = [
            (node, PLUMB_TYPES[layer.precision])
            for layer, nodes in to.nodes.items()
            if layer._precision in FLOATS
            for node in nodes
        ]
        return to.network.to_model(), precisions

    def to_model(self) -> Model:
        """Return the source graph, which plumb.build, check and explain take."""
        return self._to_model()[0]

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
        self._inputs.append(
            ITensor(self, name, TensorInfo(name, PLUMB_TYPES[dtype], Dims(shape), ()))
        )
        return self._inputs[-1]

    def mark_output(self, tensor: ITensor) -> None:
        if tensor not in self._outputs:
            self._outputs.append(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        self._outputs.remove(tensor)

    def _add(self, kind: type[Layer], inputs: Sequence[ITensor], **settings: Any) -> Layer:
        for tensor in inputs:
            if not isinstance(tensor, ITensor):
                raise UsageError(
                    f"a layer's input is an ITensor, not {type(tensor).__name__}; "
                    "a layer's result is layer.get_output(0)"
                )
        layer = kind(self, inputs, **settings)
        self._layers.append(layer)
        return layer

    def _add_convolution(self, kind: Any, x: ITensor, maps: int, size: Any, *weights: Any) -> Any:
        return self._add(
            kind,
            [x],
            window=Dims(size),
            kernel_size_nd=Dims(size),
            dilation_nd=Dims([1] * len(size)),
            num_output_maps=maps,
            num_groups=1,
            kernel=weights[0],
            bias=weights[1],
        )

    def add_convolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None
    ) -> windows.IConvolutionLayer:
        kind = windows.IConvolutionLayer
        return self._add_convolution(kind, input, num_output_maps, kernel_shape, kernel, bias)

    def add_deconvolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None
    ) -> windows.IDeconvolutionLayer:
        kind = windows.IDeconvolutionLayer
        return self._add_convolution(kind, input, num_output_maps, kernel_shape, kernel, bias)

    def add_pooling_nd(self, input: ITensor, type: Any, window_size: Any) -> windows.IPoolingLayer:
        size = Dims(window_size)
        return self._add(
            windows.IPoolingLayer, [input], window=size, window_size_nd=size, type=type
        )

    add_convolution = add_convolution_nd
    add_deconvolution = add_deconvolution_nd
    add_pooling = add_pooling_nd

    def add_fully_connected(
        self, input: ITensor, num_outputs: int, kernel: Any, bias: Any = None
    ) -> windows.IFullyConnectedLayer:
        kind = windows.IFullyConnectedLayer
        return self._add(kind, [input], num_output_channels=num_outputs, kernel=kernel, bias=bias)

    def add_scale_nd(
        self,
        input: ITensor,
        mode: Any,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
        channel_axis: int | None = None,
    ) -> windows.IScaleLayer:
        weights = {"shift": shift, "scale": scale, "power": power}
        kind = windows.IScaleLayer
        return self._add(kind, [input], mode=mode, channel_axis=channel_axis, **weights)

    add_scale = add_scale_nd

    def add_normalization(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> windows.INormalizationLayer:
        return self._add(windows.INormalizationLayer, [input, scale, bias], axes=axesMask)

    def add_activation(self, input: ITensor, type: Any) -> layers.IActivationLayer:
        return self._add(layers.IActivationLayer, [input], type=type)

    def add_elementwise(
        self, input1: ITensor, input2: ITensor, op: Any
    ) -> layers.IElementWiseLayer:
        return self._add(layers.IElementWiseLayer, [input1, input2], op=op)

    def add_unary(self, input: ITensor, op: Any) -> layers.IUnaryLayer:
        return self._add(layers.IUnaryLayer, [input], op=op)

    def add_select(
        self, condition: ITensor, then_input: ITensor, else_input: ITensor
    ) -> layers.ISelectLayer:
        return self._add(layers.ISelectLayer, [condition, then_input, else_input])

    def add_matrix_multiply(
        self, input0: ITensor, op0: Any, input1: ITensor, op1: Any
    ) -> layers.IMatrixMultiplyLayer:
        operations = {"op0": MatrixOperation(op0), "op1": MatrixOperation(op1)}
        return self._add(layers.IMatrixMultiplyLayer, [input0, input1], **operations)

    def add_shuffle(self, input: ITensor) -> layers.IShuffleLayer:
        return self._add(layers.IShuffleLayer, [input])

    def add_concatenation(self, inputs: Sequence[ITensor]) -> layers.IConcatenationLayer:
        return self._add(layers.IConcatenationLayer, inputs)

    def add_constant(self, shape: Sequence[int], weights: Any) -> layers.IConstantLayer:
        return self._add(layers.IConstantLayer, [], shape=Dims(shape), weights=weights)

    def add_reduce(
        self, input: ITensor, op: Any, axes: int, keep_dims: bool
    ) -> layers.IReduceLayer:
        return self._add(layers.IReduceLayer, [input], op=op, axes=axes, keep_dims=keep_dims)

    def add_softmax(self, input: ITensor) -> layers.ISoftMaxLayer:
        return self._add(layers.ISoftMaxLayer, [input])

    def add_topk(self, input: ITensor, op: Any, k: int, axes: int) -> layers.ITopKLayer:
        return self._add(layers.ITopKLayer, [input], op=op, k=k, axes=axes)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, [input, indices], axis=axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: Any) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, [input, indices], mode=mode)

    def add_slice(self, input: ITensor, start: Any, shape: Any, stride: Any) -> layers.ISliceLayer:
        return self._add(layers.ISliceLayer, [input], start=start, shape=shape, stride=stride)

    def add_shape(self, input: ITensor) -> layers.IShapeLayer:
        return self._add(layers.IShapeLayer, [input])

    def add_identity(self, input: ITensor) -> layers.IIdentityLayer:
        return self._add(layers.IIdentityLayer, [input])

    def add_cast(self, input: ITensor, to_type: DataType) -> layers.ICastLayer:
        return self._add(layers.ICastLayer, [input], to_type=to_type)


class ParserError:
    def __init__(self, error: Exception) -> None:
        self._error = error

    def code(self) -> Any:
        if isinstance(self._error, UnsupportedError):
            return ErrorCode.UNSUPPORTED_NODE
        unreadable = isinstance(self._error, FileError)
        return ErrorCode.MODEL_DESERIALIZE_FAILED if unreadable else ErrorCode.INVALID_GRAPH

    def desc(self) -> str:
        return str(self._error)

    def node(self) -> int:
        """Return -1: the description names the nodes."""
        return -1

    __str__ = desc


class OnnxParser(Closed):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network = network
        self._logger = logger
        self._errors: list[ParserError] = []

    def parse(self, model: Any, path: str | None = None) -> bool:
        """Parse a model's bytes. Its external data is looked for beside `path`."""
        return self._read(lambda: Model.parse(model, os.path.dirname(path or "") or "."))

    def parse_from_file(self, model: str) -> bool:
        return self._read(lambda: Model.load(model))

    def _read(self, read: Any) -> bool:
        try:
            model = read()
            Network(model).validate()
        except (FileError, ModelError) as error:
            self._errors.append(ParserError(error))
            self._logger.log(Severity.ERROR, str(error))
            return False
        self._network._adopt(model)
        return True

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()
