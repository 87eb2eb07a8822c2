"""Layers with weights or a sliding window."""

import math
from typing import Any

from plumb.tensorrt._coverage import NotCovered
from plumb.tensorrt._enums import LayerType, PaddingMode, PoolingType, ScaleMode
from plumb.tensorrt._graph import ILayer
from plumb.tensorrt._translation import Operand, Translation, padded
from plumb.tensorrt._types import Dims, Weights


def alias(name: str) -> Any:
    """Make the older name of a setting."""
    return property(lambda self: getattr(self, name), lambda self, v: setattr(self, name, Dims(v)))


class _WindowLayer(ILayer):
    stride = alias("stride_nd")
    padding = alias("padding_nd")

    def __init__(self, network: Any, inputs: Any, window: Dims, **settings: Any) -> None:
        ones, zeros = Dims([1] * len(window)), Dims([0] * len(window))
        super().__init__(network, inputs, stride_nd=ones, **settings)
        self._declare(
            pre_padding=zeros, post_padding=zeros, padding_mode=PaddingMode.EXPLICIT_ROUND_DOWN
        )

    @property
    def padding_nd(self) -> Dims:
        return Dims(self.pre_padding)

    @padding_nd.setter
    def padding_nd(self, padding: Any) -> None:
        self.pre_padding = self.post_padding = Dims(padding)

    @property
    def _spatial_rank(self) -> int:
        return len(self.stride_nd)

    def _window_attributes(self) -> dict[str, Any]:
        if self.padding_mode in (PaddingMode.SAME_UPPER, PaddingMode.SAME_LOWER):
            return {"strides": list(self.stride_nd), "auto_pad": self.padding_mode.name}
        return {"strides": list(self.stride_nd), "pads": [*self.pre_padding, *self.post_padding]}


class IConvolutionLayer(_WindowLayer):
    type = LayerType.CONVOLUTION
    kernel_size = alias("kernel_size_nd")
    dilation = alias("dilation_nd")
    _max_inputs = 3
    _op_type = "Conv"

    def _kernel_shape(self) -> list[int]:
        return [self.num_output_maps, -1, *self.kernel_size_nd]

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x, kernel, bias = padded(inputs, 3)
        if self.padding_mode == PaddingMode.EXPLICIT_ROUND_UP:
            raise NotCovered("convolutions with PaddingMode.EXPLICIT_ROUND_UP")
        kernel = kernel or to.weights(self.kernel, self._kernel_shape(), "KERNEL")
        if kernel is None:
            raise to.error("it has no kernel weights")
        bias = bias or to.weights(self.bias, [self.num_output_maps], "BIAS")
        return to.like(
            self._op_type,
            *to.promote(x, kernel, bias),
            group=self.num_groups,
            dilations=list(self.dilation_nd),
            **self._window_attributes(),
        )


class IDeconvolutionLayer(IConvolutionLayer):
    type = LayerType.DECONVOLUTION
    _op_type = "ConvTranspose"

    def _kernel_shape(self) -> list[int]:
        return [-1, self.num_output_maps // self.num_groups, *self.kernel_size_nd]


class IPoolingLayer(_WindowLayer):
    """As in TensorRT, `type` is the kind of pooling here."""

    type = LayerType.POOLING
    window_size = alias("window_size_nd")
    _defaults = {"average_count_excludes_padding": True}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        attributes = self._window_attributes() | {
            "kernel_shape": list(self.window_size_nd),
            "ceil_mode": self.padding_mode == PaddingMode.EXPLICIT_ROUND_UP,
        }
        if self.type == PoolingType.MAX:
            return to.like("MaxPool", inputs[0], **attributes)
        included = not self.average_count_excludes_padding
        return to.like("AveragePool", inputs[0], count_include_pad=included, **attributes)


class ILRNLayer(ILayer):
    type = LayerType.LRN

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        numbers = {"alpha": float(self.alpha), "beta": float(self.beta), "bias": float(self.k)}
        return to.like("LRN", inputs[0], size=self.window_size, **numbers)


class IFullyConnectedLayer(ILayer):
    type = LayerType.FULLY_CONNECTED

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        count = self.num_output_channels
        kernel = to.weights(self.kernel, [count, -1], "KERNEL")
        if kernel is None:
            raise to.error("it has no kernel weights")
        x, kernel, bias = to.promote(inputs[0], kernel, to.weights(self.bias, [count], "BIAS"))
        rows = to.node("Reshape", x, [0] * (x.rank - 3) + [-1])
        product = to.node("MatMul", rows, to.node("Transpose", kernel))
        if bias:
            product = to.node("Add", product, bias)
        return Operand(to.node("Unsqueeze", product, [-2, -1]), x.dtype, x.rank)


class IScaleLayer(ILayer):
    """(x * scale + shift) ** power."""

    type = LayerType.SCALE

    def _weights_shape(self, to: Translation, x: Operand) -> list[int]:
        if self.mode == ScaleMode.UNIFORM:
            return []
        axis = (
            to.channel_axis(x) if self.channel_axis is None else self.channel_axis + to.batch_axes
        )
        if self.mode == ScaleMode.CHANNEL:
            return [-1] + [1] * (x.rank - axis - 1)
        shape = x.value.shape[axis:]
        if math.prod(max(size, 0) for size in shape) == 0:
            raise to.error("elementwise weights need fixed sizes from the channel axis on")
        return list(shape)

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        shape = self._weights_shape(to, inputs[0])
        power = None if (Weights(self.power).numpy() == 1).all() else self.power
        by_role = {"SCALE": self.scale, "SHIFT": self.shift, "POWER": power}
        weights = [to.weights(item, shape, role) for role, item in by_role.items()]
        result, *operands = to.promote(inputs[0], *weights)
        for op_type, operand in zip(("Mul", "Add", "Pow"), operands, strict=True):
            if operand:
                result = to.like(op_type, result, operand)
        return result


class INormalizationLayer(ILayer):
    """Statistics are always in fp32 or wider, whatever `compute_precision` says."""

    type = LayerType.NORMALIZATION
    _defaults = {"epsilon": 1e-5, "num_groups": 1, "compute_precision": None, "is_v2": False}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x, scale, bias = to.promote(*inputs)
        axes = to.axes(self.axes)
        if not axes or axes != list(range(axes[0], x.rank)):
            raise NotCovered("normalization over other than the last axes")
        if self.num_groups > 1 or scale.value.shape[1:2] != (1,) and axes[0] == 2:
            return self._per_channel(to, x, scale, bias)
        flat = [-1, *x.value.shape[axes[0] + 1 :]]
        scale, bias = (to.node("Reshape", operand, flat) for operand in (scale, bias))
        epsilon = float(self.epsilon)
        return to.like("LayerNormalization", x, scale, bias, axis=axes[0], epsilon=epsilon)

    def _per_channel(self, to: Translation, x: Operand, scale: Operand, bias: Operand) -> Operand:
        """Instance or group normalization, whose scale is per channel or per group."""
        epsilon = float(self.epsilon)
        per_channel = scale.value.shape[1] == x.value.shape[1]
        flat = [to.node("Reshape", operand, [-1]) for operand in (scale, bias)]
        if self.num_groups == 1:
            return to.like("InstanceNormalization", x, *flat, epsilon=epsilon)
        if per_channel:
            groups = self.num_groups
            return to.like("GroupNormalization", x, *flat, num_groups=groups, epsilon=epsilon)
        grouped = to.node("Reshape", x, [0, self.num_groups, -1])
        normal = to.node("InstanceNormalization", grouped, *flat, epsilon=epsilon)
        return Operand(to.node("Reshape", normal, to.node("Shape", x)), x.dtype, x.rank)
