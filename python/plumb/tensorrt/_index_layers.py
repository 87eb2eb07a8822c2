"""Layers that take or give positions."""

from typing import Any

import numpy as np

from plumb.tensorrt._coverage import NotCovered
from plumb.tensorrt._enums import (
    BoundingBoxFormat,
    FillOperation,
    GatherMode,
    LayerType,
    ScatterMode,
    TopKOperation,
)
from plumb.tensorrt._graph import ILayer
from plumb.tensorrt._translation import Operand, Translation, padded
from plumb.tensorrt._types import PLUMB_TYPES, DataType


class ITopKLayer(ILayer):
    type = LayerType.TOPK
    _output_count = 2
    _max_inputs = 2

    def _translate(self, to: Translation, *inputs: Any) -> tuple[Operand, ...]:
        x, largest = inputs[0], self.op == TopKOperation.MAX
        axis = to.one_axis(self.axes)
        k = to.node("Reshape", to.int64(inputs[1]), [1]) if len(inputs) > 1 else [self.k]
        values, indices = to.node_with(2, "TopK", x, k, axis=axis, largest=largest)
        narrow = to.cast(Operand(indices, DataType.INT64, x.rank), self.indices_type)
        return Operand(values, x.dtype, x.rank), narrow


class IGatherLayer(ILayer):
    type = LayerType.GATHER
    _defaults = {"axis": 0, "mode": GatherMode.DEFAULT, "num_elementwise_dims": 0}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x, indices = inputs
        axis = self.axis + to.batch_axes
        batch_dims = self.num_elementwise_dims + to.batch_axes
        if self.mode == GatherMode.ELEMENT:
            return to.like("GatherElements", x, indices, axis=axis)
        if self.mode == GatherMode.ND:
            wide = to.int64(indices)
            return Operand(to.node("GatherND", x, wide, batch_dims=batch_dims), x.dtype)
        rank = x.rank + indices.rank - 1 - batch_dims
        if batch_dims == 0:
            return Operand(to.node("Gather", x, indices, axis=axis), x.dtype, rank)
        if batch_dims != 1:
            raise NotCovered("a gather with more than one elementwise dimension")
        return Operand(self._per_sample(to, x, indices, axis, rank), x.dtype, rank)

    @staticmethod
    def _per_sample(to: Translation, x: Operand, indices: Operand, axis: int, rank: int) -> Any:
        """Gather from each sample with its own indices. Either may be the same for all."""
        if indices.value.shape[0] == 1:
            return to.node("Gather", x, to.node("Squeeze", indices, [0]), axis=axis)
        order = [0, axis, *(other for other in range(1, x.rank) if other != axis)]
        front = to.node("Transpose", x, perm=order)
        if x.value.shape[0] == 1:
            picked = to.node("Gather", to.node("Squeeze", front, [0]), indices, axis=0)
        else:
            wide = to.node("Unsqueeze", to.int64(indices), [-1])
            picked = to.node("GatherND", front, wide, batch_dims=1)
        after = indices.rank + axis - 1
        back = [0, *range(indices.rank, after), *range(1, indices.rank), *range(after, rank)]
        return to.node("Transpose", picked, perm=back)


class IScatterLayer(ILayer):
    type = LayerType.SCATTER
    _defaults = {"axis": 0}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        data, updates = to.promote(inputs[0], inputs[2])
        if self.mode == ScatterMode.ND:
            return to.like("ScatterND", data, to.int64(inputs[1]), updates)
        return to.like("ScatterElements", data, inputs[1], updates, axis=self.axis)


class IOneHotLayer(ILayer):
    type = LayerType.ONE_HOT

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        indices, values, depth = inputs
        result = to.node("OneHot", indices, depth, values, axis=self.axis)
        return Operand(result, values.dtype, indices.rank + 1)


class INonZeroLayer(ILayer):
    type = LayerType.NON_ZERO

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        return to.cast(Operand(to.node("NonZero", inputs[0]), DataType.INT64, 2), self.indices_type)


class IReverseSequenceLayer(ILayer):
    type = LayerType.REVERSE_SEQUENCE
    _defaults = {"batch_axis": 1, "sequence_axis": 0}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        # ONNX wants the two axes first.
        x, first = inputs[0], [self.sequence_axis, self.batch_axis]
        order = first + [axis for axis in range(x.rank) if axis not in first]
        result = to.like(
            "ReverseSequence", to.like("Transpose", x, perm=order), to.int64(inputs[1])
        )
        return to.like("Transpose", result, perm=np.argsort(order).tolist())


class INMSLayer(ILayer):
    """Gives rows of (sample, class, box), by sample and then by falling score, and their count."""

    type = LayerType.NMS
    _output_count = 2
    _max_inputs = 5
    _defaults = {"bounding_box_format": BoundingBoxFormat.CORNER_PAIRS}

    def _translate(self, to: Translation, *inputs: Any) -> tuple[Operand, ...]:
        boxes, scores, most, *given = padded(inputs, 5)
        if boxes.rank != 3:
            raise NotCovered("INMSLayer with boxes for each class")
        scores = to.like("Transpose", to.cast(scores, DataType.FLOAT), perm=[0, 2, 1])
        rows = to.node(
            "NonMaxSuppression",
            to.cast(boxes, DataType.FLOAT),
            scores,
            to.int64(most),
            *(threshold or np.float32(0) for threshold in given),
            center_point_box=int(self.bounding_box_format),
        )
        count = to.node("Shape", rows, end=1)
        # TopK keeps the order of equal keys, so the second sort keeps that of the first.
        _, by_score = to.node_with(2, "TopK", to.node("GatherND", scores, rows), count)
        rows = to.node("Gather", rows, by_score)
        _, by_sample = to.node_with(2, "TopK", to.node("Gather", rows, 0, axis=1), count, largest=0)
        return (
            to.cast(
                Operand(to.node("Gather", rows, by_sample), DataType.INT64, 2), self.indices_type
            ),
            to.cast(Operand(to.node("Squeeze", count), DataType.INT64, 0), DataType.INT32),
        )


class IFillLayer(ILayer):
    """LINSPACE is alpha + the sum over axes of beta[axis] * position; the others are random."""

    type = LayerType.FILL
    _max_inputs = 3
    _defaults = {"alpha": 0, "beta": 1}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        shape, alpha, beta = padded(inputs, 3)
        rank = shape.value.shape[0] if shape else len(self.shape)
        shape = to.int64(shape) if shape else np.array(self.shape, np.int64)
        whole = PLUMB_TYPES[self.to_type].startswith("int")
        dtype, number = (DataType.INT64, np.int64) if whole else (DataType.FLOAT, np.float32)
        alpha = to.cast(alpha or to.constant(np.array(self.alpha, number)), dtype)
        beta = to.cast(beta or to.constant(np.array(self.beta, number)), dtype)
        result = Operand(to.node("Expand", alpha, shape), dtype, rank)
        if self.operation == FillOperation.LINSPACE:
            steps = to.node("Expand", beta, [rank])
            for axis in range(rank):
                positions = to.node("Range", 0, to.node("Gather", shape, axis), 1)
                positions = to.node("Reshape", positions, [-1] + [1] * (rank - axis - 1))
                counts = to.cast(Operand(positions, DataType.INT64), dtype)
                offsets = to.node("Mul", counts, to.node("Gather", steps, axis))
                result = to.like("Add", result, offsets)
        else:
            uniform = self.operation == FillOperation.RANDOM_UNIFORM
            draws = to.node("RandomUniformLike" if uniform else "RandomNormalLike", result)
            spread = to.node("Sub", beta, alpha) if uniform else beta
            result = to.like("Add", result, to.node("Mul", draws, spread))
        return to.cast(result, self.to_type)
