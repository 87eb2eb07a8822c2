"""Data movement, control flow and sizes that depend on data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from generator.arithmetic import activate, normalize, rescale
from generator.draft import BOOL, I64, ONE, Dim, Draft, Tensor, loose_info, product, require

END = 2**62


def transpose(g: Draft) -> Tensor:
    x = g.operand(lambda y: y.rank > 1)
    return g.transpose(x, g.random.sample(range(x.rank), x.rank))


def reshape(g: Draft) -> Tensor:
    x = g.operand()
    factors = []
    for dim in x.shape:
        divisors = [d for d in (2, 3, 4) if dim.static and dim.static % d == 0 and g.chance(0.4)]
        factors += (
            [Dim.of(divisors[0]), dim.map(lambda n, d=divisors[0]: n // d)] if divisors else [dim]
        )
    if g.chance(0.2):
        g.random.shuffle(factors)
    shape: list[Dim] = []
    for factor in factors:
        if shape and g.chance(0.35):
            shape[-1] *= factor
        else:
            shape += [ONE, factor] if g.chance(0.1) else [factor]
    return g.reshape(x, shape)


def cut(g: Draft) -> Tensor:
    x = g.operand()
    for _ in range(g.pick(1, 1, 2)):
        bounds = g.pick(
            (1, END, 1),
            (0, -1, 1),
            (0, 3, 1),
            (-2, END, 1),
            (0, END, 2),
            (1, END, 3),
            (-1, -END, -1),
            (-1, 0, -2),
            (0, END, 1),
        )
        x = g.slice(x, g.axis(x, least=g.pick(2, 2, 2, 1)), *bounds)
    return x


def halves(g: Draft) -> Tensor:
    """Gating, or the rotation of a rotary embedding."""
    x = g.operand()
    axis = g.axis(x, least=2)
    require((x.shape[axis].static or 1) % 2 == 0)
    half = (x.resized(axis, x.shape[axis].map(lambda n: n // 2)), g.float)
    a, b = g.outputs("Split", [x], [half, half], x.exact, axis=axis, num_outputs=2)
    if g.chance(0.5):
        return g.apply("Mul", a, activate(g, b))
    return g.apply("Add", x, g.concat([g.apply("Neg", b), a], axis))


def concat(g: Draft) -> Tensor:
    x = g.operand()
    axis = g.axis(x, least=0)
    parts = [x]
    for _ in range(g.pick(1, 1, 2, 4)):
        shape = x.resized(axis, g.pick(g.length(), 1, 3, 0))
        if g.chance(0.2):
            parts.append(
                g.expand(g.weights([d if g.chance(0.5) and d.least else 1 for d in shape]), shape)
            )
        else:
            parts.append(
                g.operand(
                    lambda y: y.rank == x.rank and y.resized(axis, 1) == x.resized(axis, 1), shape
                )
            )
    g.random.shuffle(parts)
    return g.concat(parts, axis)


def padded(g: Draft, x: Tensor, amounts: dict[int, tuple[int, int]]) -> Tensor:
    mode = g.pick("constant", "constant", "reflect", "edge", "wrap")
    require(product(x.shape).least > 0 or mode == "constant")
    require(mode == "constant" or all(max(amounts[k]) < x.shape[k].least for k in amounts))
    pads = [amounts.get(axis, (0, 0)) for axis in range(x.rank)]
    inputs = [x, g.integers([pad[side] for side in (0, 1) for pad in pads])]
    if mode == "constant" and g.chance(0.4):
        inputs.append(g.constant(g.pick(0.0, 0.5)))
    return g.move(
        "Pad", inputs, [dim + sum(pad) for dim, pad in zip(x.shape, pads, strict=True)], mode=mode
    )


def pad(g: Draft) -> Tensor:
    x = g.operand()
    return padded(g, x, {g.axis(x): (g.pick(0, 1, 2), g.pick(0, 1, 3)) for _ in range(2)})


def repeat(g: Draft) -> Tensor:
    x = g.operand(lambda y: y.rank)
    if g.chance(0.3):
        times = [g.pick(1, 1, 2, 3) for _ in x.shape]
        return g.move(
            "Tile", [x, g.integers(times)], [d * t for d, t in zip(x.shape, times, strict=True)]
        )
    shape = list(x.shape)
    shape.insert(g.random.randint(0, x.rank), ONE)
    return g.expand(
        g.reshape(x, shape), [g.pick(2, 3, g.batch) if dim == ONE else dim for dim in shape]
    )


def gather(g: Draft) -> Tensor:
    x = g.operand()
    axis = g.axis(x)
    extent = x.shape[axis].least
    at = g.pick(
        lambda: g.integers(g.random.randrange(-extent, extent)),
        lambda: g.integers(list(range(extent))[:: g.pick(2, -1)]),
        lambda: g.integers([g.random.randrange(-extent, extent) for _ in range(3)]),
        lambda: g.input(g.pick([g.length()], [g.batch, 2]), I64, below=extent),
    )()
    return g.move("Gather", [x, at], x.shape[:axis] + at.shape + x.shape[axis + 1 :], axis=axis)


def scatter(g: Draft) -> Tensor:
    x = g.operand()
    axis = g.axis(x)
    shape = x.resized(axis, 2)
    inputs = [x, g.input(shape, I64, below=x.shape[axis].least), g.input(shape)]
    return g.node(
        "ScatterElements", inputs, x.shape, axis=axis, reduction=g.pick("add", "max", "min")
    )


def triangle(g: Draft) -> Tensor:
    x = g.operand(lambda y: y.rank > 1)
    return g.move("Trilu", [x, g.integers(g.pick(-1, 0, 2))], x.shape, upper=g.pick(0, 1))


def select_rows(g: Draft) -> Tensor:
    """How many rows are kept is known only at run time, and may be 0."""
    x = g.operand()
    axis = g.axis(x)
    keep = g.input([x.shape[axis]], BOOL)
    count = Dim(tuple(int(feed[keep.name].sum()) for feed in g.feeds))
    rows = g.move("Compress", [x, keep], x.resized(axis, count), axis=axis)
    total = g.private(g.reduce("ReduceSum", activate(g, rows), [axis]))
    return g.apply("Add", x, g.apply("Div", total, float(max(x.shape[axis].values))))


def _region(
    g: Draft, parameters: list[Tensor], body: Callable[[], list[Tensor]]
) -> onnx.GraphProto:
    outer = g.nodes, g.pool
    g.nodes, g.pool = [], list(g.pool)
    try:
        results = [g.apply("Identity", x) for x in body()]
        return helper.make_graph(
            g.nodes,
            g.name("region"),
            list(map(loose_info, parameters)),
            list(map(loose_info, results)),
        )
    finally:
        g.nodes, g.pool = outer


def branch(g: Draft) -> Tensor:
    x = g.operand()
    arms = {
        arm: _region(g, [], lambda: [g.pick(activate, rescale, normalize)(g, x)])
        for arm in ("then_branch", "else_branch")
    }
    return g.node("If", [g.input([], BOOL)], x.shape, **arms)


def loop(g: Draft) -> Tensor:
    x = g.operand()
    trips = g.pick(1, 2, 3)
    counter, going = Tensor(g.name("i"), (), I64), Tensor(g.name("go"), (), BOOL)
    state = replace(x, name=g.name("state"), exact=False)

    def body() -> list[Tensor]:
        y = g.apply("Tanh", g.apply("Add", g.pick(activate, rescale, normalize)(g, state), x))
        return [going, g.pick(y, y, x), g.apply("Add", state, g.cast(counter, g.float))]

    inputs = [g.integers(trips), g.constant(True, np.dtype(bool)), x]
    results = [(x.shape, g.float), ([trips, *x.shape], g.float)]
    return g.pick(
        *g.outputs("Loop", inputs, results, body=_region(g, [counter, going, state], body))
    )


MOTIFS = {
    transpose: 7,
    reshape: 7,
    cut: 4,
    halves: 2,
    concat: 4,
    pad: 2,
    repeat: 3,
    gather: 3,
    scatter: 1,
    triangle: 1,
    select_rows: 1,
    branch: 1,
    loop: 1,
}
