"""Layers that read their input at positions of their own: slices, padding and interpolation."""

from typing import Any

import numpy as np

from plumb.network import Value
from plumb.tensorrt._enums import (
    InterpolationMode,
    LayerType,
    ResizeCoordinateTransformation,
    ResizeRoundMode,
    ResizeSelector,
    SampleMode,
)
from plumb.tensorrt._graph import ILayer
from plumb.tensorrt._translation import Operand, Translation, padded
from plumb.tensorrt._window_layers import alias

_NEAREST_MODES = {
    "HALF_UP": "round_prefer_ceil",
    "HALF_DOWN": "round_prefer_floor",
    "FLOOR": "floor",
    "CEIL": "ceil",
}
_GRID_PADDINGS = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}


class ISliceLayer(ILayer):
    """Inputs 1 to 3 replace start, shape and stride, and input 4 is the value that FILL gives."""

    type = LayerType.SLICE
    _max_inputs = 5
    _defaults = {"mode": SampleMode.STRICT_BOUNDS, "axes": None}

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        x, *tensors, fill = padded(inputs, 5)
        axes = [axis + to.batch_axes for axis in self.axes or range(x.rank - to.batch_axes)]
        settings = (self.start, self.shape, self.stride)
        for tensor, setting in zip(tensors, settings, strict=True):
            if tensor is None and len(setting) != len(axes):
                raise to.error(f"it has {len(axes)} axes, but is given {tuple(setting)} for them")
        if not any(tensors) and self.mode == SampleMode.STRICT_BOUNDS and all(self.stride):
            return self._fixed_slice(to, x, axes)
        vectors = [
            to.int64(tensor) if tensor else np.array(setting, np.int64)
            for tensor, setting in zip(tensors, settings, strict=True)
        ]
        for index, axis in enumerate(axes):
            start, size, stride = (to.node("Gather", vector, index) for vector in vectors)
            positions = to.node("Add", to.node("Mul", to.node("Range", 0, size, 1), stride), start)
            x = self._read(to, x, axis % x.rank, positions, fill)
        return x

    def _fixed_slice(self, to: Translation, x: Operand, axes: list[int]) -> Operand:
        starts, steps = np.array(self.start, np.int64), np.array(self.stride, np.int64)
        ends = starts + steps * np.array(self.shape, np.int64)
        sizes = np.array(x.value.shape)[axes]
        lowest, highest = np.minimum(starts, ends - steps), np.maximum(starts, ends - steps)
        if ((lowest < 0) | (sizes >= 0) & (highest >= sizes)).any():
            raise to.error(f"it reaches outside its input of shape {tuple(map(int, sizes))}")
        # To ONNX, a negative end counts from the back.
        ends[ends < 0] = np.iinfo(np.int64).min
        return to.like("Slice", x, starts, ends, axes, steps)

    def _read(self, to: Translation, x: Operand, axis: int, positions: Value, fill: Any) -> Operand:
        """Gather along one axis, at positions that the mode brings inside the input."""
        extent = to.node("Gather", to.node("Shape", x), axis)
        last, inside = to.node("Sub", extent, 1), positions
        if self.mode == SampleMode.WRAP:
            inside = to.node("Mod", positions, extent)
        elif self.mode in (SampleMode.CLAMP, SampleMode.FILL):
            inside = to.node("Min", to.node("Max", positions, 0), last)
        elif self.mode == SampleMode.REFLECT:
            period = to.node("Max", to.node("Mul", last, 2), 1)
            phase = to.node("Mod", positions, period)
            inside = to.node("Min", phase, to.node("Sub", period, phase))
        result = to.like("Gather", x, inside, axis=axis)
        if self.mode != SampleMode.FILL:
            return result
        kept = to.node("Equal", inside, positions)
        kept = to.node("Reshape", kept, [-1] + [1] * (x.rank - axis - 1))
        value = to.cast(fill, x.dtype) if fill else to.number(0, x)
        return Operand(to.node("Where", kept, result, value), x.dtype, x.rank)


class IPaddingLayer(ILayer):
    """Pads the last axes with zeros. A negative amount crops."""

    type = LayerType.PADDING
    pre_padding = alias("pre_padding_nd")
    post_padding = alias("post_padding_nd")

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        axes = list(range(-len(self.pre_padding_nd), 0))
        return to.like("Pad", inputs[0], [*self.pre_padding_nd, *self.post_padding_nd], None, axes)


class IResizeLayer(ILayer):
    """The output's sizes are input 1, or else whichever of `shape` and `scales` was set last."""

    type = LayerType.RESIZE
    _max_inputs = 2
    _defaults = {
        "shape": None,
        "scales": None,
        "resize_mode": InterpolationMode.NEAREST,
        "coordinate_transformation": ResizeCoordinateTransformation.ASYMMETRIC,
        "selector_for_single_pixel": ResizeSelector.FORMULA,
        "nearest_rounding": ResizeRoundMode.FLOOR,
        "exclude_outside": 0,
        "cubic_coeff": -0.75,
        "align_corners": False,
    }

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("shape", "scales"):
            self._declare(shape=None, scales=None)
        super().__setattr__(name, value)

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        coordinates = self.coordinate_transformation.name.lower()
        if self.align_corners:
            coordinates = "align_corners"
        elif coordinates == "half_pixel" and self.selector_for_single_pixel == ResizeSelector.UPPER:
            coordinates = "pytorch_half_pixel"
        return to.like(
            "Resize",
            inputs[0],
            None,
            *self._scales_and_sizes(to, *inputs),
            axes=list(range(1, inputs[0].rank)) if to.batch_axes else None,
            mode=self.resize_mode.name.lower(),
            coordinate_transformation_mode=coordinates,
            nearest_mode=_NEAREST_MODES[self.nearest_rounding.name],
            exclude_outside=int(self.exclude_outside),
            cubic_coeff_a=float(self.cubic_coeff),
        )

    def _scales_and_sizes(self, to: Translation, x: Operand, shape: Any = None) -> tuple[Any, Any]:
        if shape or self.shape is not None:
            return None, to.int64(shape) if shape else np.array(self.shape, np.int64)
        if self.scales is None:
            raise to.error("it has neither a shape nor scales")
        scales = np.array(self.scales, np.float32)
        if (scales == np.floor(scales)).all():
            return scales, None
        # TensorRT maps coordinates by the ratio of the whole sizes, and ONNX by the scale itself.
        scaled = to.node("Resize", x, None, scales, axes=list(range(to.batch_axes, x.rank)))
        return None, to.node("Shape", scaled, start=to.batch_axes)


class IGridSampleLayer(ILayer):
    type = LayerType.GRID_SAMPLE
    _defaults = {
        "interpolation_mode": InterpolationMode.LINEAR,
        "align_corners": False,
        "sample_mode": SampleMode.FILL,
    }

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        if self.sample_mode.name not in _GRID_PADDINGS:
            raise to.error(f"its sample_mode is {self.sample_mode}, not FILL, CLAMP or REFLECT")
        return to.like(
            "GridSample",
            *to.promote(*inputs),
            mode=self.interpolation_mode.name.lower(),
            padding_mode=_GRID_PADDINGS[self.sample_mode.name],
            align_corners=bool(self.align_corners),
        )
