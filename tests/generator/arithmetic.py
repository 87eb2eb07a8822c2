"""Elementwise work and reductions: what fuses, what is raised, and what only looks like it.

A motif takes a draft and gives its result. Values stay near 1. Whatever jumps here (comparing,
sorting, truncating) reads exact tensors alone; jumps.py has the jumps that rounding can flip.
"""

import math

import numpy as np

from generator.draft import BOOL, I64, ONE, Draft, Tensor, Unfit, broadcast, product, require


def _broadcasts(a: Tensor, b: Tensor) -> bool:
    try:
        return max(product(broadcast(a.shape, b.shape)).values) <= 4 * max(product(a.shape).values)
    except Unfit:
        return False


def thinned(g: Draft, x: Tensor) -> list:
    """A shape that broadcasts to x's."""
    return [dim if g.chance(0.5) else ONE for dim in x.shape][g.pick(0, 0, 1, 2) :]


def partner(g: Draft, x: Tensor) -> Tensor:
    if g.chance(0.25):
        return g.weights(thinned(g, x))
    return g.operand(lambda y: y != x and _broadcasts(x, y), g.pick(x.shape, thinned(g, x)))


def activate(g: Draft, x: Tensor) -> Tensor:
    plain = "Relu Relu Sigmoid Tanh Neg Abs Erf Softplus Gelu HardSwish LeakyRelu Elu Sin Identity"
    kind = g.pick(*plain.split(), "clip", "root", "exp", "power", "max", "ratio")
    if kind == "clip":
        return g.apply("Clip", x, g.pick(0.0, -1.0), g.pick(6.0, 0.5))
    if kind == "root":
        return g.apply(g.pick("Sqrt", "Log", "Reciprocal"), g.apply("Add", g.apply("Abs", x), 0.5))
    if kind == "exp":
        return g.apply("Exp", g.apply("Tanh", x))
    if kind == "power":
        return g.apply(
            "Pow", g.apply("Add", g.apply("Sigmoid", x), 0.5), g.pick(-1, -0.5, 0.5, 1, 1.5, 2, 3)
        )
    if kind == "max":
        return g.apply(g.pick("Max", "Min"), x, g.pick(0.0, 0.25))
    if kind == "ratio":
        return g.apply("Div", x, g.apply("Add", g.apply("Mul", x, x), 1.0))
    return g.apply(kind, x)


def rescale(g: Draft, x: Tensor, channel: int | None = None) -> Tensor:
    for _ in range(g.pick(1, 1, 2, 3, 4)):
        shape = thinned(g, x)
        if channel is not None and g.chance(0.8):
            shape = [x.shape[channel]] + [1] * (x.rank - channel - 1)
        op = g.pick("Mul", "Mul", "Add", "Add", "Sub", "Div")
        amount = g.positive(shape) if op == "Div" else g.weights(shape)
        if g.chance(0.15):
            amount = g.apply(g.pick("Mul", "Add"), g.positive(shape), 0.75)
        elif g.chance(0.1):
            amount = g.constant(float(op in ("Mul", "Div")))
        x = g.apply(op, amount, x) if op == "Sub" and g.chance(0.3) else g.apply(op, x, amount)
    return x


def unary(g: Draft) -> Tensor:
    return activate(g, g.operand())


def affine(g: Draft) -> Tensor:
    return rescale(g, g.operand())


def binary(g: Draft) -> Tensor:
    x = g.operand()
    return g.apply(g.pick("Add", "Add", "Sub", "Mul", "Max", "Min"), x, partner(g, x))


def twice(g: Draft) -> Tensor:
    x, op = g.operand(), g.pick("Tanh", "Sigmoid")
    return g.apply(
        "Add",
        g.apply(op, g.apply("Mul", x, 0.5)),
        g.apply(op, g.apply("Mul", x, g.pick(0.5, 0.25))),
    )


def where(g: Draft) -> Tensor:
    x = g.operand()
    kind = g.pick("input", "compare", "position", "position")
    if kind == "input":
        condition = g.input(thinned(g, x), BOOL)
    elif kind == "compare":
        tested = g.operand(lambda y: y.exact and _broadcasts(x, y), thinned(g, x))
        condition = g.apply(g.pick("Less", "GreaterOrEqual", "Equal"), tested, g.pick(0.0, 0.5))
    else:
        require(x.rank)
        condition = g.apply(
            g.pick("Less", "GreaterOrEqual", "Equal"), g.range(x.shape[-1]), g.pick(-1, 0, 2)
        )
    if g.chance(0.3):
        condition = g.apply("Not", condition)
    if g.chance(0.3):
        condition = g.apply(g.pick("And", "Or", "Xor"), condition, g.input(thinned(g, x), BOOL))
    if g.chance(0.3):
        return g.apply("Mul", x, g.cast(condition, g.float))
    return g.apply("Where", condition, x, g.pick(partner(g, x), 0.0))


def casts(g: Draft) -> Tensor:
    x = g.operand(lambda y: y.exact)
    if g.chance(0.3):
        return g.apply(g.pick("Floor", "Ceil", "Round", "Sign"), x)
    y = g.private(g.apply("Mul", x, 4.0))
    for _ in range(g.pick(1, 2, 3)):
        y = g.cast(y, g.pick(np.float16, np.float32, np.float64, np.int8, np.int32, np.int64, bool))
        if y.dtype in (np.int32, np.int64) and g.chance(0.5):
            y = g.apply(g.pick("Add", "Mul", "Div", "Mod", "Max"), y, g.pick(2, -2))
    return g.apply("Mul", g.cast(y, g.float), 0.125)


def _axes(g: Draft, x: Tensor, least: int = 1) -> list[int]:
    return sorted({g.axis(x, least) for _ in range(g.pick(1, 1, 2, 3))})


def reduction(g: Draft) -> Tensor:
    x = g.operand()
    op = g.pick(
        "ReduceSum",
        "ReduceMean",
        "ReduceMean",
        "ReduceMax",
        "ReduceMin",
        "ReduceL2",
        "ReduceLogSumExp",
    )
    axes = _axes(g, x, least=int(op != "ReduceSum"))
    keep = g.chance(0.7)
    y = g.reduce(op, x, axes, keep)
    if op in ("ReduceSum", "ReduceL2"):
        y = g.apply("Div", g.private(y), float(max(1, *product([x.shape[k] for k in axes]).values)))
    if keep and g.chance(0.3):
        y = g.apply(
            "Add",
            y,
            g.reduce(
                "ReduceMax", x, g.pick(axes, _axes(g, x)) if op != "ReduceSum" else _axes(g, x)
            ),
        )
    return g.apply(g.pick("Sub", "Mul"), x, y) if g.chance(0.5) and _broadcasts(x, y) else y


def ordering(g: Draft) -> Tensor:
    x = g.operand(lambda y: y.exact)
    axis = g.axis(x)
    if g.chance(0.5):
        shape = x.resized(axis, 1)
        at = g.node(
            g.pick("ArgMax", "ArgMin"), [x], shape, I64, axis=axis, select_last_index=g.pick(0, 1)
        )
    else:
        k = g.random.randint(1, x.shape[axis].least)
        results = [(x.resized(axis, k), g.float), (x.resized(axis, k), I64)]
        at = g.outputs(
            "TopK", [x, g.integers([k])], results, True, axis=axis, largest=g.pick(0, 1)
        )[1]
    source = g.operand(lambda y: y.shape == x.shape, x.shape)
    return g.move("GatherElements", [source, at], at.shape, axis=axis)


def running_sum(g: Draft) -> Tensor:
    x = g.operand()
    axis = g.axis(x)
    y = g.node(
        "CumSum", [x, g.integers(axis)], x.shape, exclusive=g.pick(0, 1), reverse=g.pick(0, 1)
    )
    return g.apply("Div", g.private(y), float(max(x.shape[axis].values)))


def gelu(g: Draft) -> Tensor:
    x = g.operand()
    wrong = g.pick(1, 1, 1, 1.02)
    kind = g.pick("erf", "tanh", "silu")
    if kind == "silu":
        return g.apply("Mul", x, g.apply("Sigmoid", x if wrong == 1 else g.apply("Mul", x, 1.702)))
    if kind == "erf":
        gate = g.apply("Erf", g.apply("Div", x, math.sqrt(2) * wrong))
    else:
        cubic = g.private(g.apply("Mul", g.private(g.apply("Pow", x, 3.0)), 0.044715))
        gate = g.apply(
            "Tanh", g.apply("Mul", g.apply("Add", x, cubic), math.sqrt(2 / math.pi) * wrong)
        )
    factors = [x, g.apply("Add", gate, 1.0), g.constant(0.5)]
    g.random.shuffle(factors)
    return g.apply("Mul", g.apply("Mul", *factors[:2]), factors[2])


def softmax(g: Draft) -> Tensor:
    x = g.operand()
    axis = g.axis(x)
    if g.chance(0.5):
        return g.apply(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)
    x = g.apply("Tanh", x)
    powers = g.apply(
        "Exp", g.apply("Sub", x, g.reduce("ReduceMax", x, [g.pick(axis, axis, g.axis(x))]))
    )
    return g.apply("Div", powers, g.private(g.reduce("ReduceSum", powers, [axis])))


def normalize(g: Draft, x: Tensor) -> Tensor:
    """Epsilon is large enough that a flat row does not magnify rounding."""
    epsilon = g.pick(1 / 16, 1 / 4)
    if x.rank >= 2 and g.chance(0.4):
        axis = x.rank - g.pick(1, 1, 2)
        require(all(dim.static for dim in x.shape[axis:]))
        gain, shift = g.weights(x.shape[axis:]), g.weights(x.shape[axis:])
        return g.node("LayerNormalization", [x, gain, shift], x.shape, axis=axis, epsilon=epsilon)
    axes = _axes(g, x)
    if g.chance(0.7):
        x = g.apply("Sub", x, g.reduce("ReduceMean", x, g.pick(axes, axes, axes, _axes(g, x))))
    squares = g.private(g.apply("Pow", x, 2.0) if g.chance(0.6) else g.apply("Mul", x, x))
    spread = g.private(g.reduce("ReduceMean", squares, axes))
    root = g.apply("Sqrt", g.private(g.apply("Add", spread, epsilon)))
    return (
        g.apply("Div", x, root) if g.chance(0.5) else g.apply("Mul", x, g.apply("Reciprocal", root))
    )


def norm(g: Draft) -> Tensor:
    return normalize(g, g.operand())


MOTIFS = {
    unary: 6,
    affine: 4,
    binary: 8,
    twice: 1,
    where: 3,
    casts: 2,
    reduction: 6,
    ordering: 1,
    running_sum: 1,
    gelu: 2,
    softmax: 2,
    norm: 3,
}
