"""Layers that compute on, or rearrange, their inputs alone."""

from typing import Any

import numpy as np

from plumb.tensorrt._enums import ActivationType, LayerType, MatrixOperation
from plumb.tensorrt._graph import ILayer
from plumb.tensorrt._translation import Operand, Translation
from plumb.tensorrt._types import FLOATS, DataType, Weights

# Each activation's ONNX operator, and the attributes that its alpha and beta become.
_ACTIVATIONS = {
    "RELU": ("Relu",),
    "SIGMOID": ("Sigmoid",),
    "TANH": ("Tanh",),
    "SOFTSIGN": ("Softsign",),
    "GELU_ERF": ("Gelu",),
    "LEAKY_RELU": ("LeakyRelu", "alpha"),
    "ELU": ("Elu", "alpha"),
    "THRESHOLDED_RELU": ("ThresholdedRelu", "alpha"),
    "SELU": ("Selu", "alpha", "gamma"),
    "HARD_SIGMOID": ("HardSigmoid", "alpha", "beta"),
}
# Where an operation's ONNX name is not its own name in title case.
_ONNX_NAMES = {
    "SUM": "Add",
    "PROD": "Mul",
    "RECIP": "Reciprocal",
    "ISINF": "IsInf",
    "ISNAN": "IsNaN",
}
_PREDICATES = ("EQUAL", "GREATER", "LESS", "ISINF", "ISNAN")


def _onnx_name(operation: Any) -> str:
    return _ONNX_NAMES.get(operation.name, operation.name.title())


class IActivationLayer(ILayer):
    """As in TensorRT, `type` is the kind of activation here."""

    type = LayerType.ACTIVATION
    _defaults = {"alpha": None, "beta": None}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x = inputs[0]
        values = [None if value is None else float(value) for value in (self.alpha, self.beta)]
        if self.type.name in _ACTIVATIONS:
            op_type, *names = _ACTIVATIONS[self.type.name]
            return to.like(op_type, x, **dict(zip(names, values, strict=False)))
        if self.type == ActivationType.GELU_TANH:
            return to.like("Gelu", x, approximate="tanh")
        alpha, beta = (None if value is None else to.number(value, x) for value in values)
        if self.type == ActivationType.CLIP:
            return to.like("Clip", x, alpha, beta)
        op_type = "Softplus" if self.type == ActivationType.SOFTPLUS else "Tanh"
        result = to.like(op_type, to.like("Mul", x, beta) if beta else x)
        return to.like("Mul", result, alpha) if alpha else result


class IElementWiseLayer(ILayer):
    type = LayerType.ELEMENTWISE

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        a, b = to.promote(*inputs)
        if self.op.name != "FLOOR_DIV":
            value = to.node(_onnx_name(self.op), a, b)
        elif a.dtype in FLOATS:
            value = to.node("Floor", to.node("Div", a, b))
        else:
            value = to.node("Div", to.node("Sub", a, to.node("Mod", a, b)), b)
        dtype = DataType.BOOL if self.op.name in _PREDICATES else a.dtype
        return Operand(value, dtype, max(a.rank, b.rank))


class IUnaryLayer(ILayer):
    type = LayerType.UNARY

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x = inputs[0]
        dtype = DataType.BOOL if self.op.name in _PREDICATES else x.dtype
        return Operand(to.node(_onnx_name(self.op), x), dtype, x.rank)


class ISelectLayer(ILayer):
    type = LayerType.SELECT

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        a, b = to.promote(*inputs[1:])
        return Operand(to.node("Where", inputs[0], a, b), a.dtype, max(x.rank for x in inputs))


class IMatrixMultiplyLayer(ILayer):
    type = LayerType.MATRIX_MULTIPLY

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        operands = to.promote(*inputs)
        matrices, vector_axes = [], []
        for x, operation, axis in zip(operands, (self.op0, self.op1), (-2, -1), strict=True):
            if operation == MatrixOperation.TRANSPOSE:
                x = to.like("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
            elif operation == MatrixOperation.VECTOR:
                x = Operand(to.node("Unsqueeze", x, [axis]), x.dtype, x.rank + 1)
                vector_axes.append(axis)
            matrices.append(x)
        value = to.node("MatMul", *matrices)
        if vector_axes:
            value = to.node("Squeeze", value, vector_axes)
        return Operand(value, operands[0].dtype, max(x.rank for x in matrices) - len(vector_axes))


class IShuffleLayer(ILayer):
    type = LayerType.SHUFFLE
    _max_inputs = 2
    _defaults = {
        "first_transpose": None,
        "reshape_dims": None,
        "second_transpose": None,
        "zero_is_placeholder": True,
    }

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x = self._transposed(to, inputs[0], self.first_transpose)
        literal_zero = not self.zero_is_placeholder
        if len(inputs) > 1:
            shape = to.int64(inputs[1])
            x = Operand(to.node("Reshape", x, shape, allowzero=literal_zero), x.dtype)
        elif self.reshape_dims is not None:
            sizes = np.array([0] * to.batch_axes + list(self.reshape_dims), np.int64)
            value = to.node("Reshape", x, sizes, allowzero=literal_zero and not to.batch_axes)
            x = Operand(value, x.dtype, len(sizes))
        return self._transposed(to, x, self.second_transpose)

    @staticmethod
    def _transposed(to: Translation, x: Operand, order: Any) -> Operand:
        if order is None:
            return x
        axes = [*range(to.batch_axes), *(axis + to.batch_axes for axis in order)]
        return to.like("Transpose", x, perm=axes[: x.rank])


class IConcatenationLayer(ILayer):
    type = LayerType.CONCATENATION
    _defaults = {"axis": None}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        axis = to.channel_axis(inputs[0]) if self.axis is None else self.axis + to.batch_axes
        return to.like("Concat", *to.promote(*inputs), axis=axis)


class IConstantLayer(ILayer):
    type = LayerType.CONSTANT

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        shape = [1] * to.batch_axes + list(self.shape)
        return to.weights(self.weights, shape, "CONSTANT") or to.constant(
            Weights(self.weights).numpy().reshape(shape)
        )


class IReduceLayer(ILayer):
    type = LayerType.REDUCE

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x, axes = inputs[0], to.axes(self.axes)
        if not axes:
            raise to.error("its axes have no bit set")
        op_type = "Reduce" + self.op.name.replace("AVG", "MEAN").title()
        value = to.node(op_type, x, axes, keepdims=bool(self.keep_dims))
        return Operand(value, x.dtype, x.rank - (0 if self.keep_dims else len(axes)))


class ISoftMaxLayer(ILayer):
    type = LayerType.SOFTMAX
    _defaults = {"axes": None}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        axis = to.channel_axis(inputs[0]) if self.axes is None else to.one_axis(self.axes)
        return to.like("Softmax", inputs[0], axis=axis)


class IShapeLayer(ILayer):
    type = LayerType.SHAPE

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        return Operand(to.node("Shape", inputs[0]), DataType.INT64, 1)


class IIdentityLayer(ILayer):
    type = LayerType.IDENTITY

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        return to.like("Identity", inputs[0])


class ICastLayer(ILayer):
    type = LayerType.CAST

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        return to.cast(inputs[0], self.to_type)


class IParametricReLULayer(ILayer):
    type = LayerType.PARAMETRIC_RELU

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        return to.like("PRelu", *to.promote(*inputs))


class IEinsumLayer(ILayer):
    type = LayerType.EINSUM

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        operands = to.promote(*inputs)
        return Operand(to.node("Einsum", *operands, equation=self.equation), operands[0].dtype)


class ICumulativeLayer(ILayer):
    type = LayerType.CUMULATIVE

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        return to.like("CumSum", *inputs, exclusive=self.exclusive, reverse=self.reverse)


class ISqueezeLayer(ILayer):
    type = LayerType.SQUEEZE

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        return Operand(to.node("Squeeze", inputs[0], to.int64(inputs[1])), inputs[0].dtype)


class IUnsqueezeLayer(ILayer):
    type = LayerType.UNSQUEEZE

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        return Operand(to.node("Unsqueeze", inputs[0], to.int64(inputs[1])), inputs[0].dtype)
