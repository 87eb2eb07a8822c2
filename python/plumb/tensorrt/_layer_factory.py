"""The `add_...` methods of a network definition."""

from collections.abc import Sequence
from typing import Any, TypeVar

from plumb.errors import UsageError
from plumb.tensorrt import _index_layers as indexing
from plumb.tensorrt import _layers as layers
from plumb.tensorrt import _sampling_layers as sampling
from plumb.tensorrt import _window_layers as windows
from plumb.tensorrt._conditionals import IIfConditional
from plumb.tensorrt._coverage import Closed
from plumb.tensorrt._enums import MatrixOperation
from plumb.tensorrt._graph import ILayer, ITensor
from plumb.tensorrt._loops import ILoop
from plumb.tensorrt._plugins import IPluginV2Layer, IPluginV3Layer
from plumb.tensorrt._quantize_layers import IDequantizeLayer, IQuantizeLayer
from plumb.tensorrt._types import DataType, Dims

Layer = TypeVar("Layer", bound=ILayer)


class LayerFactory(Closed):
    _layers: list[ILayer]

    def _add(self: Any, kind: type[Layer], inputs: Sequence[ITensor], /, **settings: Any) -> Layer:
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
        size = Dims(size)
        return self._add(
            kind,
            [x],
            window=size,
            kernel_size_nd=size,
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

    def add_normalization_v2(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> windows.INormalizationLayer:
        kind = windows.INormalizationLayer
        return self._add(kind, [input, scale, bias], axes=axesMask, is_v2=True)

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

    def add_topk(
        self, input: ITensor, op: Any, k: int, axes: int, indices_type: DataType = DataType.INT32
    ) -> indexing.ITopKLayer:
        settings = {"op": op, "k": k, "axes": axes, "indices_type": indices_type}
        return self._add(indexing.ITopKLayer, [input], **settings)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> indexing.IGatherLayer:
        return self._add(indexing.IGatherLayer, [input, indices], axis=axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: Any) -> indexing.IGatherLayer:
        return self._add(indexing.IGatherLayer, [input, indices], mode=mode)

    def add_slice(
        self, input: ITensor, start: Any, shape: Any, stride: Any
    ) -> sampling.ISliceLayer:
        settings = {"start": Dims(start), "shape": Dims(shape), "stride": Dims(stride)}
        return self._add(sampling.ISliceLayer, [input], **settings)

    def add_shape(self, input: ITensor) -> layers.IShapeLayer:
        return self._add(layers.IShapeLayer, [input])

    def add_identity(self, input: ITensor) -> layers.IIdentityLayer:
        return self._add(layers.IIdentityLayer, [input])

    def add_cast(self, input: ITensor, to_type: DataType) -> layers.ICastLayer:
        return self._add(layers.ICastLayer, [input], to_type=to_type)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> layers.IParametricReLULayer:
        return self._add(layers.IParametricReLULayer, [input, slopes])

    def add_einsum(self, inputs: Sequence[ITensor], equation: str) -> layers.IEinsumLayer:
        return self._add(layers.IEinsumLayer, inputs, equation=equation)

    def add_cumulative(
        self, input: ITensor, axis: ITensor, op: Any, exclusive: bool, reverse: bool
    ) -> layers.ICumulativeLayer:
        settings = {"op": op, "exclusive": exclusive, "reverse": reverse}
        return self._add(layers.ICumulativeLayer, [input, axis], **settings)

    def add_squeeze(self, input: ITensor, axes: ITensor) -> layers.ISqueezeLayer:
        return self._add(layers.ISqueezeLayer, [input, axes])

    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> layers.IUnsqueezeLayer:
        return self._add(layers.IUnsqueezeLayer, [input, axes])

    def add_lrn(
        self, input: ITensor, window: int, alpha: float, beta: float, k: float
    ) -> windows.ILRNLayer:
        return self._add(
            windows.ILRNLayer, [input], window_size=window, alpha=alpha, beta=beta, k=k
        )

    def add_padding_nd(
        self, input: ITensor, pre_padding: Sequence[int], post_padding: Sequence[int]
    ) -> sampling.IPaddingLayer:
        amounts = {"pre_padding_nd": Dims(pre_padding), "post_padding_nd": Dims(post_padding)}
        return self._add(sampling.IPaddingLayer, [input], **amounts)

    add_padding = add_padding_nd

    def add_resize(self, input: ITensor) -> sampling.IResizeLayer:
        return self._add(sampling.IResizeLayer, [input])

    def add_grid_sample(self, input: ITensor, grid: ITensor) -> sampling.IGridSampleLayer:
        return self._add(sampling.IGridSampleLayer, [input, grid])

    def add_scatter(
        self, data: ITensor, indices: ITensor, updates: ITensor, mode: Any
    ) -> indexing.IScatterLayer:
        return self._add(indexing.IScatterLayer, [data, indices, updates], mode=mode)

    def add_one_hot(
        self, indices: ITensor, values: ITensor, depth: ITensor, axis: int
    ) -> indexing.IOneHotLayer:
        return self._add(indexing.IOneHotLayer, [indices, values, depth], axis=axis)

    def add_non_zero(
        self, input: ITensor, indices_type: DataType = DataType.INT32
    ) -> indexing.INonZeroLayer:
        return self._add(indexing.INonZeroLayer, [input], indices_type=indices_type)

    def add_reverse_sequence(
        self, input: ITensor, sequence_lens: ITensor
    ) -> indexing.IReverseSequenceLayer:
        return self._add(indexing.IReverseSequenceLayer, [input, sequence_lens])

    def add_nms(
        self,
        boxes: ITensor,
        scores: ITensor,
        max_output_boxes_per_class: ITensor,
        indices_type: DataType = DataType.INT32,
    ) -> indexing.INMSLayer:
        inputs = [boxes, scores, max_output_boxes_per_class]
        return self._add(indexing.INMSLayer, inputs, indices_type=indices_type)

    def add_fill(
        self, shape: Sequence[int], op: Any, output_type: DataType = DataType.FLOAT
    ) -> indexing.IFillLayer:
        settings = {"shape": Dims(shape), "operation": op, "to_type": output_type}
        return self._add(indexing.IFillLayer, [], **settings)

    def add_quantize(
        self, input: ITensor, scale: ITensor, output_type: DataType = DataType.INT8
    ) -> IQuantizeLayer:
        return self._add(IQuantizeLayer, [input, scale], to_type=output_type)

    def add_dequantize(
        self, input: ITensor, scale: ITensor, output_type: DataType | None = None
    ) -> IDequantizeLayer:
        return self._add(IDequantizeLayer, [input, scale], to_type=output_type)

    def add_plugin_v2(self, inputs: Sequence[ITensor], plugin: Any) -> IPluginV2Layer:
        return self._add(IPluginV2Layer, inputs, plugin=plugin)

    def add_plugin_v3(
        self, inputs: Sequence[ITensor], shape_inputs: Sequence[ITensor], plugin: Any
    ) -> IPluginV3Layer:
        return self._add(IPluginV3Layer, [*inputs, *shape_inputs], plugin=plugin)

    def add_loop(self: Any) -> ILoop:
        return ILoop(self)

    def add_if_conditional(self: Any) -> IIfConditional:
        return IIfConditional(self)
