"""Motifs in which the last bit of a value decides a whole number, a match or a position.

Where a motif promises that a tensor is as written, the right answer is that of fp32 rounded at each
step, in every precision. Those motifs use only operations that IEEE 754 fixes to the bit.
"""

import math

import numpy as np

from generator.arithmetic import activate, rescale
from generator.draft import BOOL, I64, ONE, Dim, Draft, Tensor, require


def _long_length(g: Draft) -> Dim:
    return g.pick(Dim.of(77), Dim.of(130), Dim((70, 131, 100)))


def _whole_numbers(g: Draft) -> Tensor:
    """From the data, or from sizes and constants, which the compiler can fold."""
    length = _long_length(g)
    kind = g.pick("data", "data", "range", "constant")
    if kind == "constant":
        return g.constant(np.arange(length.least))
    x = g.input([length])
    if kind == "range":
        return g.cast(g.range(length), g.float)
    for feed in g.feeds:
        feed[x.name][:] = np.arange(len(feed[x.name])) + g.pick(0, 1, 500)
    return x


def _there_and_back(g: Draft, x: Tensor) -> Tensor:
    """Steps whose exact result is a whole number, so that fp32 lands on it or just beside it."""
    odd = float(g.pick(3, 7, 10, 41, 49, 255, 595))
    steps = g.pick(
        [("Mul", odd), ("Div", odd)],
        [("Div", odd), ("Mul", odd)],
        [("Mul", 1000.0), ("Div", odd), ("Mul", odd)],
        [("Mul", 1 / odd), ("Mul", odd)],
        [("Mul", 0.7), ("Div", 0.7)],
        [("Add", 0.1), ("Sub", 0.1)],
        [("Add", 0.3), ("Mul", 10.0)],
        [("Mul", 0.1), ("Add", 0.3), ("Mul", 10.0)],
        [("Mul", 0.2), ("Sub", 1.0)],
        [("Div", odd)],
    )
    for op, amount in steps:
        x = g.apply(op, x, amount)
    return x


def unchanged(g: Draft, x: Tensor) -> Tensor:
    """The same values, through operators at which an analysis might lose track of them."""
    kind = g.pick("nothing", "scatter", "mask", "where", "concat", "pad", "view", "maximum")
    if kind == "scatter":
        rows = g.reshape(x, [1, *x.shape])
        blank = g.expand(g.constant(0.0), rows.shape)
        return g.reshape(g.node("ScatterND", [blank, g.integers([[0]]), rows], rows.shape), x.shape)
    if kind in ("mask", "where"):
        keep = g.input([x.shape[-1]], BOOL)
        for feed in g.feeds:
            feed[keep.name][:] = True
        if kind == "mask":
            return g.apply("Mul", x, g.cast(keep, g.float))
        return g.apply("Where", keep, x, 0.0)
    if kind == "concat":
        return g.concat([g.slice(x, 0, 0, 1), g.slice(x, 0, 1, 2**62)], 0)
    if kind == "pad":
        pads = g.integers([1] + [0] * (2 * x.rank - 1))
        return g.slice(g.move("Pad", [x, pads], x.resized(0, x.shape[0] + 1)), 0, 1, 2**62)
    if kind == "view":
        return g.reshape(
            g.transpose(g.reshape(x, [*x.shape, 1]), [x.rank, *range(x.rank)]), x.shape
        )
    return g.apply("Max", x, -1e4) if kind == "maximum" else x


def _looked_up(g: Draft, whole: Tensor) -> Tensor:
    rows = g.apply("Mod", whole if whole.dtype == I64 else g.cast(whole, I64), 7)
    return g.node("Gather", [g.weights([7]), rows], whole.shape)


def on_an_edge(g: Draft) -> Tensor:
    require(g.float.itemsize > 2)
    with g.hidden():
        x = _whole_numbers(g)
        y = unchanged(g, _there_and_back(g, x))
        kind = g.pick("Floor", "Ceil", "Round", "Cast", "Cast", "Equal", "Less", "GreaterOrEqual")
        if kind == "Cast":
            whole = g.cast(y, g.pick(np.int32, np.int64))
        elif kind in ("Floor", "Ceil", "Round"):
            whole = g.apply(kind, g.apply("Add", y, 0.5) if kind == "Round" else y)
        else:
            whole = g.apply(kind, y, g.pick(x, x, 7.0))
    return _looked_up(g, g.promise_as_written(whole))


def position_buckets(g: Draft) -> Tensor:
    """T5's buckets, whose edges lie exactly on the powers of two."""
    require(g.float.itemsize > 2)
    near, far = g.pick((8, 128), (4, 64), (16, 256))
    x = g.input([_long_length(g)])
    with g.hidden():
        distance = g.cast(g.apply("Max", g.range(x.shape[0]), near), g.float)
        logarithm = g.apply("Log", g.apply("Div", distance, float(near)))
        share = unchanged(g, g.apply("Div", logarithm, math.log(far / near)))
        bucket = g.cast(g.apply("Mul", share, float(near)), I64)
    return g.apply("Add", x, _looked_up(g, g.promise_as_written(bucket)))


def resize_by_a_fraction(g: Draft) -> Tensor:
    """One sample of each frame, whose number is the output's position over an inexact scale."""
    hop, frames = g.pick(3, 5, 10, 12, 120, 300), g.pick(8, 40)
    scale = np.float32(1 / hop)
    # A length at which fp32 and exact arithmetic agree on the size of the result.
    x = g.input([g.batch, 1, hop * frames + 1])
    inputs = [x, None, g.constant([1, 1, scale], np.dtype(np.float32))]
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.promise_as_written(g.node("Resize", inputs, x.resized(2, frames), **options))


def sign_of_zero(g: Draft) -> Tensor:
    """A reciprocal shows it, as the sign of an infinity."""
    with g.hidden():
        x = g.input([g.batch, 70])
        zero = g.pick(
            lambda: g.apply("Mul", x, 0.0),
            lambda: g.apply("Add", g.apply("Neg", x), 0.0),
            lambda: g.apply("Sub", 0.0, x),
            lambda: g.apply("Neg", g.apply("Sub", x, x)),
        )()
        positive = g.apply("Greater", g.apply("Div", 1.0, zero), 0.0)
    return g.apply("Where", g.promise_as_written(positive), x, 0.5)


def labels_of_pixels(g: Draft) -> Tensor:
    """Whole numbers past what a half holds, which are floats only so that they can be pooled."""
    require(g.float.itemsize > 2)
    shape = [1, 1, 4, g.pick(16, 40)]
    with g.hidden():
        first = g.pick(300, 3000, 70_000)
        numbers = g.apply("Add", g.range(Dim.of(math.prod(shape))), first)
        mask = g.cast(g.input(shape, BOOL), g.float)
        labels = g.apply("Mul", g.reshape(g.cast(numbers, g.float), shape), mask)
        for _ in range(g.pick(1, 2)):
            spread = g.node("MaxPool", [labels], shape, kernel_shape=[3, 3], pads=[1] * 4)
            labels = g.apply("Mul", unchanged(g, spread), mask)
    return _looked_up(g, g.promise_as_written(g.cast(labels, I64)))


def _selection(g: Draft, y: Tensor, axis: int) -> tuple[Tensor, str]:
    """Some of y's own elements, and the comparison that each of those passes."""
    kind = g.pick("ReduceMax", "ReduceMax", "ReduceMin", "TopK", "ArgMax")
    one = y.resized(axis, 1)
    if kind == "TopK":
        results = [(one, g.float), (one, I64)]
        return g.outputs("TopK", [y, g.integers([1])], results, axis=axis)[0], "GreaterOrEqual"
    if kind == "ArgMax":
        at = g.node("ArgMax", [y], one, I64, axis=axis)
        return g.node("GatherElements", [y, at], one, axis=axis), "Equal"
    reaches = "GreaterOrEqual" if kind == "ReduceMax" else "LessOrEqual"
    return g.reduce(kind, y, [axis]), g.pick("Equal", "Equal", reaches)


def equals_its_selection(g: Draft) -> Tensor:
    """However a row is rounded, one of its elements equals its maximum."""
    # In a long row, the maximum is a kernel of its own, and what is compared with it is not stored.
    is_long = g.chance(0.7 if g.float.itemsize == 2 else 0.2)
    if is_long:
        x = g.input(g.pick([1, 40_000], [1, 40_000], [1, 2, 9, 33]))
    else:
        x = g.operand(lambda y: y.rank and all(dim.least for dim in y.shape), [3, g.pick(9, 70)])
    y = g.apply("Div", x, 0.7)
    y = g.private(y) if is_long else g.pick(activate, rescale)(g, y)
    with g.hidden():
        if y.rank in (3, 4) and g.chance(0.5):
            axes = list(range(2, y.rank))
            window = {"kernel_shape": [3] * len(axes), "pads": [1] * 2 * len(axes)}
            chosen, test = g.node("MaxPool", [y], y.shape, **window), "Equal"
        else:
            axes = [g.axis(y)]
            chosen, test = _selection(g, y, axes[0])
        hits = g.apply(test, y, chosen)
        found = g.promise_all_ones(g.reduce("ReduceMax", g.cast(hits, np.int32), axes))
    if not is_long and g.chance(0.5):
        return g.apply("Where", hits, y, 0.0)
    return g.apply("Mul", x if x.rank == y.rank else y, g.cast(found, g.float))


def jump_after_arithmetic(g: Draft) -> Tensor:
    """Rounding may flip these, and the verdict then has to see a tie."""
    x = rescale(g, g.operand())
    kind = g.pick("Floor", "Round", "Sign", "Greater", "Cast")
    if kind == "Greater":
        return g.apply("Where", g.apply("Greater", x, 0.3), x, -1.0)
    with g.hidden():
        scaled = g.apply("Mul", g.apply("Tanh", x), 3.3)
    return g.cast(g.cast(scaled, I64), g.float) if kind == "Cast" else g.apply(kind, scaled)


def _grid(g: Draft, height: int, width: int) -> Tensor:
    """Where each pixel is sampled from, between -1 and 1: by a flow, or by an affine map."""
    columns, rows = np.meshgrid(np.arange(width), np.arange(height))
    halves = np.array([width - 1, height - 1]) / 2
    shape = [ONE, *map(Dim.of, (height, width, 2))]
    if g.chance(0.6):
        pixels = g.apply("Add", g.constant(np.stack([columns, rows], -1)[None]), g.input(shape))
        return g.apply("Sub", g.apply("Div", unchanged(g, pixels), g.constant(halves)), 1.0)
    points = np.stack([columns / halves[0] - 1, rows / halves[1] - 1, np.ones_like(rows)], -1)
    change = g.apply("Mul", g.input([3, 2]), 1 / 64)
    theta = g.apply("Add", change, g.constant(np.eye(3, 2)))
    return g.reshape(g.matmul(g.constant(points.reshape(-1, 3)), theta), shape)


def sampling_coordinates(g: Draft) -> Tensor:
    """In a half, a coordinate across this many pixels is off by a good part of one."""
    require(g.float.itemsize > 2)
    height, width = 2, g.pick(640, 1024)
    with g.hidden():
        image, grid = g.input([1, 1, height, width]), unchanged(g, _grid(g, height, width))
    return g.promise_precise(g.node("GridSample", [image, grid], image.shape, align_corners=1))


def angles(g: Draft) -> Tensor:
    """A rotary table or a time embedding, whose angles run to thousands of radians."""
    require(g.float.itemsize > 2)
    with g.hidden():
        steps = g.apply("Add", _whole_numbers(g), g.pick(0.0, 1000.0))
        column = g.reshape(unchanged(g, steps), [steps.shape[0], 1])
        rates = g.constant(0.9 * 100 ** -np.linspace(0, 1, 4)[None])
        angle = g.matmul(column, rates) if g.chance(0.5) else g.apply("Mul", column, rates)
        angle = unchanged(g, angle)
    return g.promise_precise(g.apply(g.pick("Sin", "Cos"), angle))


MOTIFS = {
    on_an_edge: 3,
    position_buckets: 0.5,
    resize_by_a_fraction: 0.5,
    sign_of_zero: 0.5,
    labels_of_pixels: 0.5,
    equals_its_selection: 2,
    jump_after_arithmetic: 1.5,
    sampling_coordinates: 1,
    angles: 0.5,
}
