"""Explicit quantisation, as ONNX's QuantizeLinear and DequantizeLinear."""

import math
from typing import Any

from plumb.tensorrt._coverage import NotCovered
from plumb.tensorrt._enums import LayerType
from plumb.tensorrt._graph import ILayer
from plumb.tensorrt._translation import Operand, Translation, padded
from plumb.tensorrt._types import ONNX_CODES, DataType


class _ScaledLayer(ILayer):
    """Input 1 is the scale: one number, one for each position of `axis`, or one for each block.

    Input 2 is the zero point, which TensorRT requires to be 0.
    """

    _max_inputs = 3
    _defaults = {"axis": -1}

    def _node(
        self, to: Translation, op_type: str, inputs: Any, codes: DataType, **more: Any
    ) -> Any:
        x, scale, zero = padded(inputs, 3)
        operands = [scale, to.cast(zero, codes)] if zero else [scale]
        shape = scale.value.shape
        if math.prod(shape) == 1:
            return to.node(op_type, x, *(to.node("Squeeze", item) for item in operands), **more)
        if len(shape) == 1:
            return to.node(op_type, x, *operands, axis=self.axis, **more)
        sizes = x.value.shape
        blocked = [axis for axis, size in enumerate(sizes) if shape[axis : axis + 1] != (size,)]
        if len(shape) != len(sizes) or len(blocked) != 1 or sizes[blocked[0]] < 0:
            raise NotCovered(f"a scale of shape {shape} for a tensor of shape {sizes}")
        block_size = -(-sizes[blocked[0]] // shape[blocked[0]])
        return to.node(op_type, x, *operands, axis=blocked[0], block_size=block_size, **more)


class IQuantizeLayer(_ScaledLayer):
    type = LayerType.QUANTIZE

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x, scale = to.promote(*inputs[:2])
        # Weakly typed scripts choose the type with set_output_type.
        codes = self._output_types.get(0, self.to_type)
        inputs = (x, scale, *inputs[2:])
        value = self._node(to, "QuantizeLinear", inputs, codes, output_dtype=ONNX_CODES[codes])
        return Operand(value, codes, x.rank)


class IDequantizeLayer(_ScaledLayer):
    type = LayerType.DEQUANTIZE

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x, scale = inputs[:2]
        value = self._node(to, "DequantizeLinear", inputs, x.dtype)
        return to.cast(Operand(value, scale.dtype, x.rank), self.to_type)
