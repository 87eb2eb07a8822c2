"""Convolutions, products and attention, with what surrounds them in real networks."""

import math

import numpy as np

from generator.arithmetic import activate, normalize, partner, rescale
from generator.draft import BOOL, ONE, Dim, Draft, Tensor, product, require
from generator.movement import padded


def image(g: Draft) -> Tensor:
    def fits(x: Tensor) -> object:
        return 3 <= x.rank <= 5 and x.shape[1].static and product(x.shape[1:]).least

    spatial = [g.length() for _ in range(g.pick(1, 2, 2, 2, 2, 3))]
    return g.operand(fits, [g.batch, g.pick(1, 3, 3, g.width()), *spatial])


def _upsample(g: Draft, x: Tensor, mode: str = "nearest") -> Tensor:
    scales = [1, 1] + [g.pick(2, 2, 2, 3)] * (x.rank - 2)
    shape = [dim * scale for dim, scale in zip(x.shape, scales, strict=True)]
    options = g.pick({"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}, {})
    return g.node(
        "Resize", [x, None, g.constant(scales, np.dtype(np.float32))], shape, mode=mode, **options
    )


def window_of(g: Draft, rank: int) -> dict[str, list[int]]:
    def per_axis(*options: int) -> list[int]:
        return (
            [g.pick(*options)] * rank if g.chance(0.7) else [g.pick(*options) for _ in range(rank)]
        )

    kernel = per_axis(1, 2, 3, 3, 3, 5, 7) if rank < 3 else per_axis(1, 2, 3)
    if g.chance(0.1):
        return {
            "kernel_shape": kernel,
            "strides": kernel,
            "dilations": [1] * rank,
            "pads": [0] * 2 * rank,
        }
    pads = g.pick(
        [k // 2 for k in kernel] * 2, [0] * 2 * rank, [g.random.randrange(k) for k in kernel * 2]
    )
    return {
        "kernel_shape": kernel,
        "strides": per_axis(1, 1, 1, 2, 2, 3),
        "dilations": per_axis(1, 1, 1, 1, 2),
        "pads": pads,
    }


def slid(x: Tensor, window: dict[str, list[int]], transposed: bool = False) -> list[Dim]:
    shape = []
    for axis, dim in enumerate(x.shape[2:]):
        reach = (window["kernel_shape"][axis] - 1) * window["dilations"][axis] + 1
        slack = sum(window["pads"][axis :: x.rank - 2]) - reach
        stride = window["strides"][axis]
        extents = (
            (n - 1) * stride - slack if transposed else (n + slack) // stride + 1
            for n in dim.values
        )
        shape.append(Dim(tuple(extents)))
    require(all(dim.least > 0 for dim in shape))
    return shape


def _per_channel_norm(g: Draft, x: Tensor) -> Tensor:
    channels = [x.shape[1]]
    gain, shift = g.weights(channels), g.weights(channels)
    if g.chance(0.6):
        return g.node(
            "BatchNormalization",
            [x, gain, shift, g.weights(channels), g.positive(channels)],
            x.shape,
        )
    if g.chance(0.3) and (x.shape[1].static or 1) % 2 == 0:
        groups = g.reshape(
            x, [x.shape[0], 2, product([x.shape[1].map(lambda n: n // 2), *x.shape[2:]])]
        )
        y = g.node(
            "InstanceNormalization",
            [groups, g.constant([1, 1]), g.constant([0, 0])],
            groups.shape,
            epsilon=0.125,
        )
        return g.reshape(y, x.shape)
    return g.node("InstanceNormalization", [x, gain, shift], x.shape, epsilon=0.125)


def epilogue(g: Draft, y: Tensor, channel: int) -> Tensor:
    if g.chance(0.3):
        y = rescale(g, y, channel)
    if g.chance(0.3):
        y = g.apply("Add", y, partner(g, y))
    return activate(g, y) if g.chance(0.5) else y


def conv(g: Draft) -> Tensor:
    x = image(g)
    rank, channels = x.rank - 2, x.shape[1].values[0]
    window = window_of(g, rank)
    if g.chance(0.15):
        x = _upsample(g, x)
    if g.chance(0.3):
        pads = window["pads"]
        x = padded(g, x, {axis + 2: (pads[axis], pads[axis + rank]) for axis in range(rank)})
        window["pads"] = [0] * 2 * rank
    groups = g.pick(1, 1, 1, channels, math.gcd(channels, 2))
    width = groups * (g.pick(1, 1, 2) if groups > 2 else g.pick(3, g.width()))
    taps = math.prod(window["kernel_shape"]) * channels // groups
    transposed = g.chance(0.15)
    filters = [channels, width // groups] if transposed else [width, channels // groups]
    filters += window["kernel_shape"]
    w = g.weights(filters, taps) if g.chance(0.93) else g.apply("Mul", g.input(filters), taps**-0.5)
    inputs = [x, w] + [g.weights([width])] * g.chance(0.6)
    shape = [x.shape[0], width, *slid(x, window, transposed)]
    y = g.node("ConvTranspose" if transposed else "Conv", inputs, shape, group=groups, **window)
    return epilogue(g, _per_channel_norm(g, y) if g.chance(0.5) else y, channel=1)


def pool(g: Draft) -> Tensor:
    x = image(g)
    window = window_of(g, x.rank - 2)
    window["dilations"] = [1] * (x.rank - 2)
    options = g.pick({}, {"count_include_pad": 0}, {"count_include_pad": 1})
    return g.node(
        "AveragePool" if options else "MaxPool",
        [x],
        [*x.shape[:2], *slid(x, window)],
        **window,
        **options,
    )


def squeeze_excite(g: Draft) -> Tensor:
    x = image(g) if g.chance(0.5) else g.input([g.batch, g.pick(8, 16), g.length(), 9])
    ones = [1] * (x.rank - 2)
    summary = g.node("GlobalAveragePool", [x], [*x.shape[:2], *ones])
    w = g.weights([x.shape[1], x.shape[1], *ones], x.shape[1].values[0])
    gate = g.apply(g.pick("Sigmoid", "HardSigmoid"), g.node("Conv", [summary, w], summary.shape))
    y, width = g.apply("Mul", x, gate), g.pick(1, 3, 8)
    w = g.weights([width, x.shape[1], *ones], x.shape[1].values[0])
    return epilogue(g, g.node("Conv", [y, w], y.resized(1, width)), channel=1)


def resample(g: Draft) -> Tensor:
    x = image(g)
    if x.rank == 4 and x.shape[1].values[0] % 4 == 0 and g.chance(0.5):
        shape = [x.shape[0], x.shape[1].values[0] // 4, x.shape[2] * 2, x.shape[3] * 2]
        return g.move("DepthToSpace", [x], shape, blocksize=2, mode=g.pick("DCR", "CRD"))
    return _upsample(g, x, g.pick("nearest", "linear") if x.rank > 3 else "nearest")


def decoder(g: Draft) -> Tensor:
    """The wide kernels, few channels and upsampling of image-to-image networks."""
    side = g.pick(8, 16, 18, g.length() + 8)
    x = g.input([g.batch, g.pick(1, 3, 8), g.pick(4, 9, side), side])
    if g.chance(0.5):
        x = _upsample(g, x)
    kernel, width = g.pick(3, 3, 5, 7), g.pick(1, 3, 8, 16)
    x = padded(g, x, dict.fromkeys((2, 3), (kernel // 2, kernel // 2)))
    w = g.weights([width, x.shape[1], kernel, kernel], x.shape[1].values[0] * kernel**2)
    shape = [x.shape[0], width, *(dim + (1 - kernel) for dim in x.shape[2:])]
    return activate(g, _per_channel_norm(g, g.node("Conv", [x, w, g.weights([width])], shape)))


def _project(g: Draft, x: Tensor, width: int) -> Tensor:
    y = g.matmul(x, g.weights([x.shape[-1], width], x.shape[-1].values[0]))
    return g.apply("Add", y, g.weights([width])) if g.chance(0.7) else y


def linear(g: Draft) -> Tensor:
    x = g.operand(lambda y: y.rank > 1 and y.shape[-1].static, [g.batch, g.length(), g.width()])
    width = g.pick(g.width(), g.width(), 130)
    if x.rank == 2 and g.chance(0.6):
        w = g.weights([width, x.shape[1]], x.shape[1].values[0])
        y = g.node(
            "Gemm",
            [x, w, g.weights([width])],
            [x.shape[0], width],
            transB=1,
            alpha=g.pick(1.0, 0.5),
            beta=g.pick(1.0, 2.0),
        )
    else:
        y = _project(g, x, width)
    y = epilogue(g, y, y.rank - 1)
    return normalize(g, y) if g.chance(0.2) else y


def products(g: Draft) -> Tensor:
    a = g.operand(lambda y: y.rank > 1)
    if g.chance(0.4):
        b = g.transpose(a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])
    else:
        batch = [dim if g.chance(0.7) else ONE for dim in a.shape[g.pick(0, 0, 1) : -2]]
        b = g.input([*batch, a.shape[-1], g.length()])
    if a.shape[-2].static and g.chance(0.2):
        a, b = g.weights([g.width(), a.shape[-2]]), a
    return g.apply("Div", g.private(g.matmul(a, b)), float(max(1, *a.shape[-1].values)))


def _visible(g: Draft, scores: Tensor) -> Tensor:
    queries, keys = scores.shape[-2:]
    if g.chance(0.5):
        lead = [dim if g.chance(0.5) else ONE for dim in scores.shape[:-1]]
        mask = g.input([*lead, keys], BOOL)
        return g.expand(mask, [*lead[:-1], queries, keys]) if g.chance(0.4) else mask
    rows = g.apply("Add", g.reshape(g.range(queries), [queries, 1]), g.pick(0, 0, 0, 1, -1))
    if g.chance(0.7):
        rows = g.apply("Add", rows, g.apply("Sub", g.size(keys), g.size(queries)))
    return g.apply("LessOrEqual", g.range(keys), rows)


def _weigh(g: Draft, scores: Tensor) -> Tensor:
    """Softmax of masked scores. Some rows are wholly masked."""
    if g.chance(0.3):
        scores = g.apply(
            "Add", scores, g.weights([d if g.chance(0.7) else 1 for d in scores.shape[1:]])
        )
    first = len(g.pool)
    guarded = g.chance(0.4)
    # fp16's lowest value does not swallow a score, so a wholly masked row would be mere rounding.
    lowest = (
        -np.inf if guarded else float(np.finfo(np.float32).min) if g.float.itemsize > 2 else -8.0
    )
    fill = g.pick(lowest, lowest, lowest, -4.0)
    kind = g.pick("none", "add", "add", "where")
    if kind == "add":
        scores = g.apply("Add", scores, g.apply("Where", _visible(g, scores), 0.0, fill))
    elif kind == "where":
        scores = g.apply("Where", _visible(g, scores), scores, fill)
    p = g.apply("Softmax", scores, axis=-1 if guarded or g.chance(0.9) else -2)
    del g.pool[first:]
    return g.apply("Where", g.apply("IsNaN", p), 0.0, p) if guarded else p


def attention(g: Draft) -> Tensor:
    def tokens(y: Tensor) -> object:
        return y.rank == 3 and y.shape[2].static and y.shape[1].least

    x = g.operand(tokens, [g.batch, g.length(), g.width()])
    memory = x if g.chance(0.8) else g.input([x.shape[0], g.length(), g.width()])
    batch, depth, shared, group = (
        x.shape[0],
        g.pick(2, 4, 8, 8, 16),
        g.pick(1, 2, 3),
        g.pick(1, 1, 2),
    )

    def heads(source: Tensor, count: int) -> Tensor:
        y = g.reshape(_project(g, source, count * depth), [batch, source.shape[1], count, depth])
        return g.transpose(y, [0, 2, 1, 3])

    q, k, v = heads(x, shared * group), heads(memory, shared), heads(memory, shared)
    if g.chance(0.2):
        past = [batch, shared, g.pick(Dim((0, 3, 6)), 2), depth]
        k, v = (g.concat([g.input(past), y], 2) for y in (k, v))
    if group > 1:
        axis, rest = g.pick(2, 2, 2, 1), k.shape[2:]
        lead = [batch, shared]
        k, v = (
            g.reshape(
                g.expand(
                    g.reshape(y, [*lead[:axis], 1, *lead[axis:], *rest]),
                    [*lead[:axis], group, *lead[axis:], *rest],
                ),
                [*q.shape[:2], *rest],
            )
            for y in (k, v)
        )
    split = q.shape
    if g.chance(0.25):
        q, k, v = (g.reshape(y, [batch * y.shape[1], *y.shape[2:]]) for y in (q, k, v))
    k = g.transpose(k, [*range(k.rank - 2), k.rank - 1, k.rank - 2])
    place = g.pick("both", "query", "scores")
    if place == "both":
        q, k = (g.apply("Mul", y, depth**-0.25) for y in (q, k))
    scores = g.matmul(g.apply("Mul", q, 1 / depth) if place == "query" else q, k)
    if place == "scores":
        scores = g.apply("Div", scores, depth**0.5)
    y = g.transpose(g.reshape(g.matmul(_weigh(g, scores), v), split), [0, 2, 1, 3])
    return g.reshape(y, [batch, x.shape[1], shared * group * depth])


def kept_token(g: Draft) -> Tensor:
    """A transformer's last layer, of which a classifier reads one position."""
    x = g.input([g.batch, g.length() + 2, g.width()])
    with g.hidden():
        y = _project(g, x, 20)
        y = normalize(g, y) if g.chance(0.5) else y
        y = g.apply("Add", y, _project(g, activate(g, _project(g, y, 24)), 20))
        y = normalize(g, y) if g.chance(0.5) else y
    return g.move("Gather", [y, g.integers(g.pick(0, 1, -1))], [y.shape[0], y.shape[2]], axis=1)


def gated_projection(g: Draft) -> Tensor:
    """GEGLU and its like, from one product."""
    x = g.input([g.batch, g.length(), g.width()])
    with g.hidden():
        y = _project(g, x, 24)
        half = (y.resized(2, 12), g.float)
        parts = g.outputs("Split", [y], [half, half], axis=2, num_outputs=2)
        values, gates = parts if g.chance(0.5) else reversed(parts)
        gate = g.apply(g.pick("Sigmoid", "Tanh", "Relu"), gates)
    return g.apply("Mul", values, gate)


def grid_attention(g: Draft) -> Tensor:
    """SAM's attention, whose bias is a term for a key's row plus one for its column."""
    height, width = g.pick((8, 8), (8, 8), (13, 8), (3, 5))
    lead, keys = [g.batch, Dim.of(g.pick(1, 3))], height * width
    q, k, v = g.input([*lead, 4]), g.input([g.batch, 4, keys]), g.input([g.batch, keys, 4])
    with g.hidden():
        scores = g.apply("Mul", g.matmul(q, k), g.pick(0.5, 0.3))
        rows = g.reshape(g.matmul(q, g.weights([4, height], 4)), [*lead, height, 1])
        columns = g.reshape(g.matmul(q, g.weights([4, width], 4)), [*lead, 1, width])
        if g.chance(0.5):
            scores = g.apply("Add", scores, g.reshape(g.apply("Add", rows, columns), scores.shape))
        else:
            grid = g.reshape(scores, [*lead, height, width])
            scores = g.reshape(g.apply("Add", g.apply("Add", grid, rows), columns), scores.shape)
        weights = g.node("Softmax", [scores], scores.shape, axis=-1)
    return g.matmul(weights, v)


def _pointwise(g: Draft, x: Tensor, filters: int) -> Tensor:
    channels = x.shape[1].values[0]
    operands = [x, g.weights([filters, channels, 1, 1], channels), g.weights([filters])]
    return g.node("Conv", operands[: g.pick(2, 3)], x.resized(1, filters))


def transition(g: Draft) -> Tensor:
    """A DenseNet's: a 1x1 convolution, and an average pool."""
    x = g.input([g.batch, g.pick(8, 12, 16), g.length() + 2, g.length() + 2])
    window = {
        "kernel_shape": [g.pick(2, 3)] * 2,
        "strides": [2, 2],
        "dilations": [1, 1],
        "pads": [g.pick(0, 0, 1)] * 4,
    }
    with g.hidden():
        y = _pointwise(g, x, 8)
    shape = [*y.shape[:2], *slid(y, window)]
    return g.node("AveragePool", [y], shape, count_include_pad=g.pick(0, 1), **window)


def neck(g: Draft) -> Tensor:
    """A detector's: a coarse image is upsampled, and mixed with a fine one."""
    with g.hidden():
        coarse = _upsample(g, g.input([g.batch, 16, g.length(), g.length()]))
        parts = [coarse, g.input(coarse.resized(1, 8))][:: g.pick(1, -1)]
        both = g.node("Concat", parts, coarse.resized(1, 24), axis=1)
    return epilogue(g, _pointwise(g, both, g.pick(5, 8)), 1)


BY_NAME = {kept_token: 1, gated_projection: 1, grid_attention: 1, transition: 1, neck: 1}
"""Only made when asked for, so that each seed keeps its model."""
MOTIFS = {
    conv: 14,
    decoder: 2,
    pool: 3,
    squeeze_excite: 2,
    resample: 1,
    linear: 7,
    products: 3,
    attention: 6,
}
