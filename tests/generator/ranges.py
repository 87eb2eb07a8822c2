"""Motifs whose results are ordinary, though values inside them are too large for fp16, or NaN."""

import numpy as np

from generator.arithmetic import activate, normalize
from generator.draft import BOOL, I64, Draft, Tensor, require


def _rows(g: Draft) -> Tensor:
    """Values under 1, with a last axis that a product can take."""
    x = g.operand(lambda y: y.rank > 1 and (y.shape[-1].static or 0) > 1, [g.batch, g.length(), 16])
    return g.apply("Tanh", x)


def _large_product(g: Draft, x: Tensor, width: int) -> Tensor:
    """Of operands that fp16 holds. It reaches a few hundred thousand."""
    w = g.apply("Mul", g.weights([x.shape[-1], width], x.shape[-1].values[0]), 512.0)
    return g.matmul(g.apply("Mul", x, 512.0), w)


def _layer_norm(g: Draft, x: Tensor) -> Tensor:
    return g.node("LayerNormalization", [x, g.positive(x.shape[-1:])], x.shape, epsilon=0.125)


def past_half_and_back(g: Draft) -> Tensor:
    require(g.float.itemsize > 2)
    x = _rows(g)
    with g.hidden():
        large = _large_product(g, x, 16)
        if g.chance(0.5):
            large = g.pick(
                lambda: g.apply("Relu", large),
                lambda: g.matmul(large, g.weights([16, 8], 16)),
                lambda: g.concat([large, g.apply("Neg", large)], large.rank - 1),
            )()
        if g.chance(0.5):
            y = _layer_norm(g, large)
        else:
            y = g.apply("Div", g.matmul(large, g.weights([large.shape[-1], 8], 16)), 512.0**2)
    return g.apply("Identity", y)


def prescaled_attention(g: Draft) -> Tensor:
    """The queries or the keys fit in fp16 only after the model has scaled them down."""
    require(g.float.itemsize > 2)
    shape = [g.batch, 2, g.length(), 16]
    with g.hidden():
        raw = _large_product(g, g.input(shape), 16)
        scaled = g.apply(*g.pick(("Mul", raw, 1 / 1024), ("Div", raw, 1024.0)))
        q, k = g.random.sample([scaled, g.apply("Mul", g.input(shape), 1 / 1024)], 2)
        weights = g.apply("Softmax", g.matmul(q, g.transpose(k, [0, 1, 3, 2])), axis=-1)
    return g.matmul(weights, g.input(shape))


def sums_over_tokens(g: Draft) -> Tensor:
    """Linear attention, whose sums pass 65504 before one divides the other."""
    require(g.float.itemsize > 2)
    with g.hidden():
        q, k, v = (g.apply("Add", g.apply("Abs", g.input([1, 300, 4])), 8.0) for _ in range(3))
        keys = g.transpose(k, [0, 2, 1])
        if g.chance(0.5):
            top, total = (
                g.matmul(q, g.matmul(keys, v)),
                g.matmul(q, g.reduce("ReduceSum", keys, [2])),
            )
        else:  # A column of ones beside the values gives the total in the same products.
            inputs = [v, g.integers([0, 0, 0, 0, 0, 1]), g.constant(1.0)]
            both = g.matmul(q, g.matmul(keys, g.move("Pad", inputs, v.resized(2, 5))))
            top, total = g.slice(both, 2, 0, 4), g.slice(both, 2, 4, 5)
        mean = g.apply("Div", top, total)
    return g.apply("Div", mean, 8.0)


def scatter_of_many(g: Draft) -> Tensor:
    """A half stops counting at 2048, or at 256."""
    count = 3000
    with g.hidden():
        updates = g.apply("Sigmoid", g.input([count, 2]))
        inputs = [g.constant(np.zeros((1, 2))), g.input([count, 2], I64, below=1), updates]
        total = g.node("ScatterElements", inputs, [1, 2], axis=0, reduction="add")
        mixed = g.matmul(total, g.positive([2, 2]))
    return g.promise_precise(g.apply("Div", mixed, 4096.0))


def fp32_stretch(g: Draft) -> Tensor:
    """A half model casts up for the part that needs fp32's range, or its digits."""
    require(g.float.itemsize == 2)
    half = g.float
    x = g.input([g.batch, g.length(), 16])
    with g.hidden(), g.computing_in(np.float32):
        wide = g.cast(x, np.float32)
        if g.chance(0.5):
            y = _layer_norm(g, _large_product(g, wide, 16))
        else:
            # Columns that sum to 1 carry the offset through, and the norm takes it out again.
            mixing = g.constant((np.eye(16) * 3 + np.roll(np.eye(16), 1, 0)) / 4)
            y = _layer_norm(g, g.matmul(g.apply("Add", wide, 300.3), mixing))
    return g.apply("Identity", g.promise_precise(g.cast(y, half)))


def _stale_input(g: Draft, shape: list, axis: int) -> tuple[Tensor, Tensor]:
    """A tensor, and which slots along an axis are written. The others hold NaN or an infinity."""
    x = g.input(shape)
    written, filler = g.input([x.shape[axis]], BOOL), g.pick(np.nan, np.nan, np.inf, -np.inf)
    for feed in g.feeds:
        feed[written.name][0] = True
        np.moveaxis(feed[x.name], axis, 0)[~feed[written.name]] = filler
    return x, written


def stale_keys(g: Draft) -> Tensor:
    shape = [g.batch, 2, g.length(), g.pick(8, 16)]
    with g.hidden():
        k, written = _stale_input(g, shape, 2)
        q = g.input([*shape[:2], g.pick(1, 3), shape[3]])
        scores = g.apply("Mul", g.matmul(q, g.transpose(k, [0, 1, 3, 2])), 0.25)
        fill = g.pick(-np.inf, -1e4, float(np.finfo(g.float).min))
        if g.chance(0.5):
            masked = g.apply("Where", written, scores, fill)
        else:
            masked = g.apply("Where", g.apply("Not", written), fill, scores)
        weights = g.apply("Softmax", masked, axis=-1)
    return g.matmul(weights, g.input(shape))


def nan_behind_where(g: Draft) -> Tensor:
    """NaN that comes with the data, or that the branch not taken makes."""
    with g.hidden():
        if g.chance(0.5):
            x, valid = _stale_input(g, [g.batch, g.length(), g.width()], 2)
            risky = g.apply("Add", g.apply("Mul", x, 0.5), g.weights(x.shape[-1:]))
        else:
            x = g.input([g.batch, g.length(), g.width()])
            valid = g.apply("Greater", x, 0.25)
            risky = g.apply(*g.pick(("Sqrt", x), ("Log", x), ("Div", 0.25, x)))
    y = g.apply("Where", valid, risky, g.pick(0.0, 0.0, -1.0))
    return g.pick(activate, normalize)(g, y) if g.chance(0.5) else g.reduce("ReduceMean", y, [2])


MOTIFS = {
    past_half_and_back: 1.5,
    prescaled_attention: 0.5,
    sums_over_tokens: 0.5,
    scatter_of_many: 0.3,
    fp32_stretch: 6,
    stale_keys: 1,
    nan_behind_where: 1,
}
