"""Operators with kernels or plans of their own: recurrence, transforms, detection, dense blocks."""

from typing import Any

import numpy as np

from generator.arithmetic import activate, partner
from generator.draft import I64, Dim, Draft, Tensor, require
from generator.layers import epilogue, image, slid, window_of

F32, I32 = np.dtype(np.float32), np.dtype(np.int32)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _filled(x: Tensor) -> bool:
    return all(dim.least for dim in x.shape)


def _fed(g: Draft, x: Tensor, values: list[np.ndarray]) -> Tensor:
    """The input x, with these values in place of those that it was given."""
    for feed, value in zip(g.feeds, values, strict=True):
        feed[x.name] = value.astype(x.dtype)
    return x


def _indices(g: Draft, count: Dim, end: Dim, first: int = 0, dtype: np.dtype = I64) -> Tensor:
    values = np.random.default_rng(g.random.getrandbits(32))
    drawn = [values.integers(first, e, n) for n, e in zip(count.values, end.values, strict=True)]
    return _fed(g, g.input([count], dtype, below=1), drawn)


def recurrent(g: Draft) -> Tensor:
    x = g.operand(
        lambda y: y.rank == 3 and y.shape[2].static and _filled(y), [g.length(), g.batch, g.width()]
    )
    op, direction = (
        g.pick("LSTM", "LSTM", "GRU", "GRU", "RNN"),
        g.pick(*["forward"] * 2, "reverse", "bidirectional"),
    )
    ways, hidden, layout = 1 + (direction == "bidirectional"), g.width(), int(g.chance(0.2))
    steps, batch, depth = x.shape[layout], x.shape[1 - layout], x.shape[2].least
    state = [Dim.of(ways), batch][:: 1 - 2 * layout] + [Dim.of(hidden)]
    width, states = GATES[op] * hidden, 1 + (op == "LSTM")
    inputs: list[Tensor | None] = [x, g.weights([ways, width, depth], depth)]
    inputs.append(g.weights([ways, width, hidden], 2 * hidden))
    inputs.append(g.weights([ways, 2 * width]) if g.chance(0.7) else None)
    inputs.append(_indices(g, batch, steps + 1, 1, I32) if g.chance(0.4) else None)
    for _ in range(states):
        start = g.operand(lambda y: list(y.shape) == state, state) if g.chance(0.5) else None
        inputs.append(start)
    options: dict[str, Any] = g.pick(*[{}] * 7, {"clip": 1.5})
    if op == "GRU":
        options = options | {"linear_before_reset": g.pick(1, 1, 0)}
    shape = [batch, steps, ways, hidden] if layout else [steps, ways, batch, hidden]
    results = [(shape, g.float)] + [(state, g.float)] * states
    y, *last = g.outputs(
        op, inputs, results, direction=direction, hidden_size=hidden, layout=layout, **options
    )
    if g.chance(0.3):
        return g.pick(*last)
    y = y if layout else g.transpose(y, [0, 2, 1, 3])
    return epilogue(g, g.reshape(y, [*y.shape[:2], ways * hidden]), 2)


def _tamed(g: Draft, spectrum: Tensor, length: Dim) -> Tensor:
    y = g.apply("Mul", g.private(spectrum), max(length.values) ** -0.5)
    if g.chance(0.5):
        return y
    power = g.private(g.reduce("ReduceSumSquare", y, [y.rank - 1], keep=False))
    return g.apply(g.pick("Sqrt", "Log"), g.private(g.apply("Add", power, 0.125)))


def fourier(g: Draft) -> Tensor:
    x = g.operand(lambda y: 2 <= y.rank <= 4 and _filled(y))
    is_complex = x.rank > 2 and x.shape[-1].static == 2
    if not is_complex:
        x = g.reshape(x, [*x.shape, 1])
        if is_complex := g.chance(0.3):
            x = g.concat([x, activate(g, x)], x.rank - 1)
    axis = g.random.randrange(1, x.rank - 1)
    given = g.pick(None, None, None, 1, 6, 16, 30, 64, 97)
    length = Dim.of(given or x.shape[axis])
    require(max(length.values) <= 2048)
    onesided = not is_complex and g.chance(0.5)
    shape = [*x.resized(axis, length.map(lambda n: n // 2 + 1) if onesided else length)[:-1], 2]
    inputs = [x, g.integers(given) if given else None, g.integers(axis)]
    inverse = not onesided and g.chance(0.3)
    y = g.node("DFT", inputs, shape, onesided=int(onesided), inverse=int(inverse))
    return y if inverse else _tamed(g, y, length)


def short_time_fourier(g: Draft) -> Tensor:
    frame, hop = g.pick(4, 7, 16, 20, 64, 100), g.pick(1, 3, 8, 25)
    x = g.operand(
        lambda y: y.rank == 2 and y.shape[1].least >= frame, [g.batch, g.length() * 5 + frame]
    )
    frames, onesided = x.shape[1].map(lambda n: (n - frame) // hop + 1), g.pick(0, 1, 1)
    window = g.positive([frame]) if g.chance(0.7) else None
    inputs = [g.reshape(x, [*x.shape, 1]), g.integers(hop), window, g.integers(frame)]
    shape = [x.shape[0], frames, frame // 2 + 1 if onesided else frame, 2]
    return _tamed(g, g.node("STFT", inputs, shape, onesided=onesided), Dim.of(frame))


def _boxes(g: Draft, shape: list[Dim], reach: float) -> Tensor:
    """Corners in order, some of them outside an image of about that many pixels."""
    # The odd offset keeps samples off the edge where RoiAlign jumps to zero, a known false alarm.
    with g.hidden():
        corner = g.apply("Mul", g.apply("Add", g.input([*shape, 2]), 1.013), reach / 4)
        size = g.apply("Mul", g.apply("Add", g.apply("Abs", g.input([*shape, 2])), 0.25), reach / 4)
        return g.concat([corner, g.apply("Add", corner, size)], len(shape))


def _plane(g: Draft) -> Tensor:
    return g.operand(
        lambda y: y.rank == 4 and y.shape[1].static and _filled(y),
        [g.batch, g.width(), g.length(), g.length()],
    )


def _aligned(g: Draft, x: Tensor, boxes: Tensor, images: Tensor) -> Tensor:
    height, width = g.pick(1, 2, 3, 7), g.pick(1, 2, 7)
    return g.node(
        "RoiAlign",
        [x, boxes, images],
        [boxes.shape[0], x.shape[1], height, width],
        output_height=height,
        output_width=width,
        sampling_ratio=g.pick(0, 1, 2),
        spatial_scale=g.pick(1.0, 0.5),
        coordinate_transformation_mode=g.pick("half_pixel", "output_half_pixel"),
    )


def regions_of_interest(g: Draft) -> Tensor:
    x, count = _plane(g), g.length()
    require(max(count.values) <= 64 and max(x.shape[3].values) <= 64)
    y = _aligned(g, x, _boxes(g, [count], 8), _indices(g, count, x.shape[0]))
    return epilogue(g, y, 1)


def detections(g: Draft) -> Tensor:
    """How many boxes survive is known only at run time, so no other motif reads the result."""
    require(g.float == F32)
    scores = g.operand(
        lambda y: y.rank == 3 and _filled(y) and max(y.shape[2].values) <= 300,
        [g.batch, g.pick(1, 3), g.length()],
    )
    boxes = _boxes(g, [scores.shape[0], scores.shape[2]], 8)
    limits = [g.integers([g.pick(1, 3, 100)]), g.constant([g.pick(0.1, 0.3, 0.55)])]
    limits += [g.constant([0.01])] * g.chance(0.5)
    x = _plane(g) if g.chance(0.4) else None
    require(not x or (x.shape[0] == scores.shape[0] and max(x.shape[3].values) <= 64))
    with g.hidden():
        found = g.node("NonMaxSuppression", [boxes, scores, *limits], [1, 3], I64)
        places = g.node("Gather", [found, g.integers([0, 2])], [1, 2], I64, axis=1)
        kept = g.node("GatherND", [boxes, places], [1, 4])
        if x:
            images = g.node("Gather", [found, g.integers(0)], [1], I64, axis=1)
            return _aligned(g, x, kept, images)
        best = g.node("GatherND", [scores, found], [1])
        columns = [g.node("Unsqueeze", [best, g.integers([1])], [1, 1]), g.cast(found, F32)]
        return g.concat([kept, *columns], 1)


def _same_size_conv(g: Draft, x: Tensor) -> Tensor:
    rank, channels = x.rank - 2, x.shape[1].least
    size, width = g.pick(1, 3), g.pick(4, 8, 8, 16, 32, g.width())
    w = g.weights([width, channels, *[size] * rank], channels * size**rank)
    y = g.node("Conv", [x, w], x.resized(1, width), pads=[size // 2] * 2 * rank)
    result = epilogue(g, y, 1)
    require(result.shape == y.shape)
    return result


def dense_block(g: Draft) -> Tensor:
    """Convolutions whose results are joined, as in DenseNet, Inception and YOLO."""
    x = image(g)
    parts = [x if g.chance(0.3) else _same_size_conv(g, x)]
    for _ in range(g.pick(1, 2, 3)):
        source = g.pick(x, parts[-1], g.concat(parts, 1) if len(parts) > 1 else x)
        if source.shape[1].least % 2 == 0 and g.chance(0.2):
            source = g.slice(source, 1, source.shape[1].least // 2, 2**62)
        again = g.pick(*parts, source)
        parts.append(
            g.pick(again, activate(g, again)) if g.chance(0.25) else _same_size_conv(g, source)
        )
        g.random.shuffle(parts)
    joined = g.concat(parts, 1)
    return _same_size_conv(g, activate(g, joined) if g.chance(0.3) else joined)


def remainder(g: Draft) -> Tensor:
    x = g.operand()
    periods = g.apply("Add", g.apply("Abs", partner(g, x)), 0.5)
    return g.apply("Mod", x, periods, fmod=1)


def rare_activation(g: Draft) -> Tensor:
    x = g.operand()
    kind = g.pick("Selu", "Mish", "Softsign", "Atan", "Asinh", "PRelu", "ThresholdedRelu", "Mean")
    if kind == "PRelu":
        return g.apply(kind, x, g.weights(x.shape[-1:]))
    return g.apply(kind, x, partner(g, x), x) if kind == "Mean" else g.apply(kind, x)


def rare_norm(g: Draft) -> Tensor:
    x = _plane(g)
    kind = g.pick("LRN", "LpNormalization", "LpPool", "GlobalMaxPool", "LogSoftmax")
    if kind == "LpPool":
        window = window_of(g, 2) | {"dilations": [1, 1]}
        return g.node(kind, [x], [*x.shape[:2], *slid(x, window)], p=g.pick(1, 2), **window)
    if kind == "GlobalMaxPool":
        return g.node(kind, [x], [*x.shape[:2], 1, 1])
    if kind == "LRN":
        return g.apply(kind, x, size=g.pick(3, 5), alpha=0.5)
    return g.apply(kind, g.apply("Add", g.apply("Abs", x), 0.25), axis=g.axis(x))


def einsum(g: Draft) -> Tensor:
    a = g.operand(lambda y: 1 < y.rank < 5 and _filled(y))
    left = "abcd"[: a.rank]
    extents = dict(zip(left, a.shape, strict=True)) | {"e": Dim.of(g.width())}
    right = g.random.sample(sorted(extents), g.pick(1, 2, 2, 3))
    b = g.input([extents[letter] for letter in right])
    kept = [letter for letter in sorted({*left, *right}) if g.chance(0.7)]
    g.random.shuffle(kept)
    terms = np.prod([max(extents[k].values) for k in {*left, *right} - {*kept}])
    equation = f"{left},{''.join(right)}->{''.join(kept)}"
    require(kept)
    y = g.node("Einsum", [a, b], [extents[letter] for letter in kept], equation=equation)
    return g.apply("Mul", g.private(y), float(terms) ** -0.5)


def reversed_sequences(g: Draft) -> Tensor:
    x = g.operand(lambda y: y.rank > 1 and _filled(y))
    time = g.pick(0, 1)
    lengths = _indices(g, x.shape[1 - time], x.shape[time] + 1, 1)
    return g.move("ReverseSequence", [x, lengths], x.shape, time_axis=time, batch_axis=1 - time)


MOTIFS = {
    recurrent: 25,
    fourier: 12,
    short_time_fourier: 6,
    regions_of_interest: 8,
    detections: 8,
    dense_block: 25,
    remainder: 3,
    rare_activation: 5,
    rare_norm: 6,
    einsum: 8,
    reversed_sequences: 3,
}
