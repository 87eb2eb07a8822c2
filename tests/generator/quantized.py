"""Quantised layers in each of their spellings, and near misses of what integer kernels take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from generator.draft import LARGEST_TENSOR, Dim, Draft, Shape, Tensor, require
from generator.layers import epilogue, image, slid, window_of
from generator.movement import padded

U8, I8, I32 = np.dtype(np.uint8), np.dtype(np.int8), np.dtype(np.int32)
U4, I4 = np.dtype(ml_dtypes.uint4), np.dtype(ml_dtypes.int4)
F8 = np.dtype(ml_dtypes.float8_e4m3fn)


@dataclass(frozen=True)
class Encoding:
    scale: Tensor
    zero: Tensor
    attributes: dict[str, int]


def _codes(g: Draft, shape: Shape, dtype: np.dtype) -> np.ndarray:
    extents = [Dim.of(extent).least for extent in shape]
    require(math.prod(extents) <= LARGEST_TENSOR)
    values = np.random.default_rng(g.random.getrandbits(32))
    if dtype == F8:
        return values.uniform(-400, 400, extents).astype(F8)
    limits = ml_dtypes.iinfo(dtype)
    return values.integers(limits.min, limits.max + 1, extents).astype(dtype)


def _encoding(g: Draft, dtype: np.dtype, reach: float, shape: Shape = (), **along: int) -> Encoding:
    """Its codes span about twice `reach`."""
    require(g.float.itemsize <= 4)
    limits = ml_dtypes.finfo(dtype) if dtype == F8 else ml_dtypes.iinfo(dtype)
    low, high = int(limits.min), int(limits.max)
    scale = 2 * reach / (high - low) * (0.75 + _codes(g, shape, U8) / 509)
    middle = np.full(scale.shape, (low + high + 1) // 2)
    zero = (
        middle if dtype == F8 else g.pick(middle, middle, middle * 0 + low, _codes(g, shape, dtype))
    )
    return Encoding(g.constant(scale), g.constant(zero, dtype), along)


def _activation_encoding(g: Draft, x: Tensor, dtype: np.dtype | None = None) -> Encoding:
    if dtype is not None:
        return _encoding(g, dtype, 3)
    dtype = g.pick(U8, U8, U8, U8, I8, I8, I8, I8, U4, F8)
    axis = g.random.randrange(x.rank) if x.rank and g.chance(0.1) else None
    if axis is None or not x.shape[axis].static:
        return _encoding(g, dtype, 3)
    return _encoding(g, dtype, 3, [x.shape[axis]], axis=axis)


def _quantize(g: Draft, x: Tensor, how: Encoding) -> Tensor:
    inputs = [x, how.scale, how.zero]
    return g.node("QuantizeLinear", inputs, x.shape, how.zero.dtype, False, **how.attributes)


def _dequantize(g: Draft, codes: Tensor, how: Encoding) -> Tensor:
    inputs = [codes, how.scale, how.zero]
    return g.node("DequantizeLinear", inputs, codes.shape, None, False, **how.attributes)


def _pair(g: Draft, x: Tensor, how: Encoding | None = None) -> Tensor:
    how = how or _activation_encoding(g, x)
    return _dequantize(g, _quantize(g, x, how), how)


def _weight_codes(
    g: Draft, shape: Shape, axis: int | None, fan_in: int, dtype: np.dtype
) -> tuple[Tensor, Encoding]:
    reach = 1.5 * fan_in**-0.5
    codes = g.constant(_codes(g, shape, dtype), dtype)
    if axis is None:
        return codes, _encoding(g, dtype, reach)
    return codes, _encoding(g, dtype, reach, [shape[axis]], axis=axis)


def _weights(g: Draft, shape: Shape, outputs: int, fan_in: int, partner: Encoding) -> Tensor:
    """Now and then the scale runs along the sum, or the graph quantises them itself."""
    dtype = F8 if partner.zero.dtype == F8 and g.chance(0.8) else g.pick(I8, I8, I8, U8, U8, I4, U4)
    axis = g.pick(outputs, outputs, outputs, None, None, g.random.randrange(len(shape)))
    with g.hidden():
        codes, how = _weight_codes(g, shape, axis, fan_in, dtype)
        if g.chance(0.2):
            return _pair(g, g.weights(shape, fan_in), how)
        return _dequantize(g, codes, how)


def _bias(g: Draft, width: int) -> Tensor:
    if g.chance(0.5):
        return g.weights([width])
    codes = g.constant(_codes(g, [width], I8).astype(I32) * 37, I32)
    return g.private(g.node("DequantizeLinear", [codes, g.constant(2**-12)], [width]))


def _convolution(g: Draft, x: Tensor) -> tuple[list[int], list[Dim], dict[str, Any]]:
    """The shapes of the filters and of the result, and the attributes."""
    channels, window = x.shape[1].least, window_of(g, x.rank - 2)
    groups = g.pick(1, 1, 1, channels, math.gcd(channels, 2))
    width = groups * (g.pick(1, 1, 2) if groups > 2 else g.pick(3, g.width()))
    filters = [width, channels // groups, *window["kernel_shape"]]
    return filters, [x.shape[0], Dim.of(width), *slid(x, window)], {"group": groups, **window}


def _rows(g: Draft) -> Tensor:
    return g.operand(lambda y: y.rank > 1 and y.shape[-1].static, [g.batch, g.length(), g.width()])


def qdq_conv(g: Draft) -> Tensor:
    source = image(g)
    how = _activation_encoding(g, source)
    x = _pair(g, source, how)
    filters, shape, attributes = _convolution(g, x)
    w = _weights(g, filters, 0, math.prod(filters[1:]), how)
    if g.chance(0.2):
        pads, rank = attributes["pads"], x.rank - 2
        x = padded(g, x, {axis + 2: (pads[axis], pads[axis + rank]) for axis in range(rank)})
        attributes["pads"] = [0] * 2 * rank
    inputs = [x, w] + [_bias(g, filters[0])] * g.chance(0.6)
    y = epilogue(g, g.node("Conv", inputs, shape, **attributes), channel=1)
    if y.shape == source.shape and g.chance(0.7):
        y = g.apply("Add", _pair(g, y), _pair(g, source))
    if g.chance(0.15):
        return g.node("GlobalAveragePool", [y], [*y.shape[:2], *[1] * (y.rank - 2)])
    return _pair(g, y) if g.chance(0.5) else y


def qdq_linear(g: Draft) -> Tensor:
    source = _rows(g)
    how = _activation_encoding(g, source)
    x, depth = _pair(g, source, how), source.shape[-1].least

    def layer() -> Tensor:
        width = g.width()
        if x.rank > 2 or g.chance(0.5):
            return g.matmul(x, _weights(g, [depth, width], 1, depth, how))
        inputs = [x, _weights(g, [width, depth], 0, depth, how), _bias(g, width)]
        return g.node("Gemm", inputs, [x.shape[0], width], transB=1, alpha=g.pick(1.0, 0.5))

    return _siblings(g, layer)


def qdq_products(g: Draft) -> Tensor:
    a = _pair(g, g.operand(lambda y: y.rank > 1))
    if g.chance(0.5):
        b = g.transpose(a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])
    else:
        batch = [dim if g.chance(0.7) else 1 for dim in a.shape[g.pick(0, 0, 1) : -2]]
        b = _pair(g, g.input([*batch, a.shape[-1], g.length()]))
    return g.apply("Div", g.private(g.matmul(a, b)), float(max(1, *a.shape[-1].values)))


def moved_codes(g: Draft) -> Tensor:
    """What keeps its input's encoding, and what only seems to."""
    source = image(g)
    how = _activation_encoding(g, source, g.pick(U8, I8))
    x = _pair(g, source, how)
    for kind in g.random.sample(["max", "max", "mean", "turn", "cut", "pad", "join"], g.pick(1, 2)):
        if kind in ("max", "mean"):
            window = window_of(g, x.rank - 2) | {"dilations": [1] * (x.rank - 2)}
            op = "MaxPool" if kind == "max" else "AveragePool"
            x = g.node(op, [x], [*x.shape[:2], *slid(x, window)], **window)
        elif kind == "turn":
            x = g.transpose(x, [0, 1, *reversed(range(2, x.rank))])
        elif kind == "cut":
            x = g.slice(x, g.axis(x, 2), 1, 2**62)
        else:
            x = padded(g, x, {2: (1, 2)}) if kind == "pad" else g.concat([x, x], 1)
    return _pair(g, x, how if g.chance(0.8) else None)


def operators_on_codes(g: Draft) -> Tensor:
    require(g.float == np.float32)
    is_conv, dtype = g.chance(0.6), g.pick(U8, I8)
    x = image(g) if is_conv else _rows(g)
    before, after = _encoding(g, dtype, 3), _encoding(g, dtype, 3)
    if is_conv:
        filters, shape, attributes = _convolution(g, x)
        w, how = _weight_codes(g, filters, g.pick(0, None), math.prod(filters[1:]), g.pick(I8, U8))
        rest = [g.constant(_codes(g, filters[:1], I8).astype(I32) * 9, I32)] * g.chance(0.6)
    else:
        depth, width, attributes, rest = x.shape[-1].least, g.width(), {}, []
        w, how = _weight_codes(g, [depth, width], g.pick(1, None), depth, g.pick(I8, U8))
        shape = x.resized(-1, width)
    inputs = [_quantize(g, x, before), before.scale, before.zero, w, how.scale, how.zero]
    inputs += [after.scale, after.zero, *rest]
    y = g.node("QLinearConv" if is_conv else "QLinearMatMul", inputs, shape, dtype, **attributes)
    return _dequantize(g, y, after)


def _scaled_sums(g: Draft, sums: Tensor, scale: Tensor, how: Encoding) -> Tensor:
    with g.hidden():
        factors = [g.cast(sums, g.float), g.apply("Mul", scale, how.scale)]
    return g.apply("Mul", *factors)


def _as_heads(g: Draft, y: Tensor) -> Tensor:
    """What projections that can be merged go on to."""
    y = g.apply("Add", y, g.weights([y.shape[-1]])) if g.chance(0.7) else y
    return g.reshape(y, [*y.shape[:-1], 1, y.shape[-1]])


def _siblings(g: Draft, layer: Callable[[], Tensor]) -> Tensor:
    """One layer, or several that read one tensor, as queries, keys and values do."""
    if g.chance(0.6):
        y = layer()
        return epilogue(g, y, y.rank - 1)
    with g.hidden():
        parts = [_as_heads(g, layer()) for _ in range(g.pick(2, 3))]
    return g.concat(parts, parts[0].rank - 1)


def dynamic_layer(g: Draft) -> Tensor:
    require(g.float == np.float32)
    is_conv = g.chance(0.4)
    x = image(g) if is_conv else _rows(g)
    require(all(dim.least for dim in x.shape))
    with g.hidden():
        results = [(x.shape, U8), ((), g.float), ((), U8)]
        codes, scale, zero = g.outputs("DynamicQuantizeLinear", [x], results)
    dtype = g.pick(I8, U8)

    def product() -> Tensor:
        depth, width = x.shape[-1].least, g.width()
        w, how = _weight_codes(g, [depth, width], g.pick(1, None), depth, dtype)
        sums = g.node("MatMulInteger", [codes, w, zero, how.zero], x.resized(-1, width), I32)
        return _scaled_sums(g, sums, scale, how)

    if not is_conv:
        return _siblings(g, product)
    filters, shape, attributes = _convolution(g, x)
    w, how = _weight_codes(g, filters, None, math.prod(filters[1:]), dtype)
    sums = g.node("ConvInteger", [codes, w, zero, how.zero], shape, I32, False, **attributes)
    return epilogue(g, _scaled_sums(g, sums, scale, how), channel=1)


def _n_bits_product(g: Draft, x: Tensor, width: int, block: int, bits: int) -> Tensor:
    depth = x.shape[-1].least
    blocks = -(-depth // block)
    codes = g.constant(_codes(g, [width, blocks, block * bits // 8], U8), U8)
    how = _encoding(g, U4 if bits == 4 else U8, 1.5 * depth**-0.5, [width, blocks])
    zero = [g.constant(_codes(g, [width, -(-blocks * bits // 8)], U8), U8)] * g.chance(0.5)
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": block, "domain": "com.microsoft"}
    inputs = [x, codes, how.scale, *zero]
    return g.node("MatMulNBits", inputs, x.resized(-1, width), None, False, **sizes)


def _blocked_product(g: Draft, x: Tensor, width: int, block: int, dtype: np.dtype) -> Tensor:
    depth, summed = x.shape[-1].least, g.pick(0, 0, 1)
    shape = [depth, width][:: 1 - 2 * summed]
    axis = summed if g.chance(0.9) else 1 - summed
    scales = [-(-extent // block) if k == axis else extent for k, extent in enumerate(shape)]
    with g.hidden():
        codes, how = _weight_codes(g, shape, g.pick(1 - summed, None), depth, dtype)
        if g.chance(0.7):
            how = _encoding(g, dtype, 1.5 * depth**-0.5, scales, axis=axis, block_size=block)
        w = _dequantize(g, codes, how)
        w = g.transpose(w, [1, 0]) if summed else w
    return g.matmul(x, w)


def packed_weights(g: Draft) -> Tensor:
    def fits(y: Tensor) -> object:
        return y.rank > 1 and (y.shape[-1].static or 0) >= 16

    x = g.operand(fits, [g.batch, g.length(), g.pick(16, 32, 40, 64, 96)])
    block, dtype = g.pick(16, 16, 32), g.pick(I4, U4, I8, U8)

    def layer() -> Tensor:
        if dtype in (U4, U8) and g.chance(0.6):
            return _n_bits_product(g, x, g.width(), block, 4 if dtype == U4 else 8)
        return _blocked_product(g, x, g.width(), block, dtype)

    return _siblings(g, layer)


MOTIFS = {
    qdq_conv: 30,
    qdq_linear: 15,
    qdq_products: 8,
    moved_codes: 12,
    operators_on_codes: 12,
    dynamic_layer: 12,
    packed_weights: 15,
}
