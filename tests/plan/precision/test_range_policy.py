"""What fp16 cannot hold, where the graph shows it, is kept wide."""

import numpy as np
import pytest

import plumb
from small_models import parse

RANDOM = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min
RATES = (10000.0 ** (-np.arange(8) / 8)).astype(np.float32)[None]
PLACES = 6001 + np.arange(16)
KEEP = np.tri(8, dtype=np.float32) * (np.arange(8) >= 3)
CONSTANTS = {
    "last": np.array([-1]),
    "rates": RATES,
    "table": (np.arange(8192)[:, None] * RATES).astype(np.float32),
    "mean": np.full((64, 1), 1 / 64, np.float32),
    "tiny": np.float32(1e-12),
    "one": np.float32(1),
    "fill": np.float32(-1e4),
    "w": RANDOM.normal(size=(8, 8)).astype(np.float32) / 4,
}


def normal(*shape, scale=1.0):
    return RANDOM.normal(0, scale, shape).astype(np.float32)


CASES = {
    "angles from float positions": (
        "a = MatMul(p, rates) b = Concat<axis = 1>(a, a) y = Cos(b)",
        {"p": PLACES[:, None].astype(np.float32)},
    ),
    "angles from a table": ("a = Gather(table, p) y = Sin(a)", {"p": PLACES}),
    "angles from an offset": (
        "f = Cast<to = 1>(p) q = Add(f, offset) a = MatMul(q, rates) y = Cos(a)",
        {"p": np.arange(16)[:, None], "offset": np.array([6001], np.float32)},
    ),
    "angles in a branch": (
        """a = If(go) <then_branch = t () => (float[] b) { b = MatMul(p, rates) },
                       else_branch = e () => (float[] c) { c = Mul(p, rates) }>
           y = Cos(a)""",
        {"p": PLACES[:, None].astype(np.float32), "go": np.array(True)},
    ),
    "squares that a product sums": (
        "s = Mul(x, x) e = MatMul(s, mean) r = Sqrt(e) y = Div(x, r)",
        {"x": normal(9, 64, scale=400)},
    ),
    "exponentials that a product sums": (
        "e = Exp(x) s = MatMul(e, mean) y = Log(s)",
        {"x": normal(9, 64, scale=8)},
    ),
    "the reciprocal of a guarded length": (
        """e = Einsum<equation = "ij,ij->i">(x, x) u = Unsqueeze(e, last) g = Add(u, tiny)
           r = Sqrt(g) i = Reciprocal(r) y = Mul(x, i)""",
        {"x": normal(3, 64) * np.float32([[1], [0], [1]])},
    ),
    "a sum that waits for its count": (
        "s = MatMul(k, x) n = ReduceSum(k) y = Div(s, n)",
        {"x": np.abs(normal(30000, 8, scale=4)), "k": np.ones((1, 30000), np.float32)},
    ),
    "scores with a given mask": (
        "s = MatMul(x, w) z = Add(s, mask) y = Softmax(z)",
        {"x": normal(8, 8), "mask": (1 - KEEP) * LOWEST},
    ),
    "scores with a moderate mask": (
        "s = MatMul(x, w) d = Sub(one, keep) b = Mul(d, fill) z = Add(s, b) y = Softmax(z)",
        {"x": normal(8, 8), "keep": KEEP},
    ),
}


def model_of(body, inputs):
    types = {"float32": "float", "int64": "int64", "bool": "bool"}
    declared = ", ".join(
        f"{types[x.dtype.name]}{list(x.shape) if x.shape else ''} {name}"
        for name, x in inputs.items()
    )
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    return parse(f"f ({declared}) => (float[] y) {{ {body} }}", **used)


@pytest.mark.parametrize("case", CASES)
def test_fp16_stays_near_the_exact_result(any_plan, case):
    body, inputs = CASES[case]
    report = plumb.check(
        model_of(body, inputs), inputs, device=any_plan, precision="fp16", tolerance=4e-3
    )
    assert report.passed, report


@pytest.mark.parametrize("activation", ["r = Relu(x) a = Mul(r, r)", "a = Softmax(x)"])
def test_a_product_after_an_activation_stays_narrow(activation):
    model = model_of(f"{activation} y = MatMul(a, w)", {"x": normal(8, 8)})
    kernels = plumb.build(model, device="cpu:gpu-plan", precision="fp16").inspect().kernels
    assert [kernel.precision for kernel in kernels if kernel.kind == "matmul"] == ["fp16"]


def test_boxes_that_classes_keep_apart_keep_their_size(any_plan):
    model = parse(
        """f (float[1, 3, 4] boxes, int64[1, 3, 1] labels, float[1, 1, 3] scores)
            => (int64[K, 3] y) {
            classes = Cast<to = 1>(labels) shifts = Mul(classes, width) apart = Add(boxes, shifts)
            y = NonMaxSuppression(apart, scores, most, overlap)
        }""",
        width=np.float32(1001),
        most=np.array([10]),
        overlap=np.float32([0.5]),
    )
    inputs = {
        "boxes": np.float32([[[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]]]),
        "labels": np.full((1, 3, 1), 80),
        "scores": np.float32([[[0.9, 0.8, 0.7]]]),
    }
    kept = plumb.build(model, device=any_plan, precision="fp16").run(inputs)["y"]
    assert kept[:, 2].tolist() == [0, 2]


def test_a_dynamic_scale_times_the_weights_scales_does_not_underflow(any_plan):
    model = parse(
        """f (float[1, 8, 6, 6] x) => (y) {
            codes, scale, zero = DynamicQuantizeLinear(x) sums = ConvInteger(codes, w, zero)
            both = Mul(scale, scales) real = Cast<to = 1>(sums) y = Mul(real, both)
        }""",
        w=RANDOM.integers(-127, 128, (16, 8, 3, 3)).astype(np.int8),
        scales=RANDOM.uniform(2e-4, 3e-4, (16, 1, 1)).astype(np.float32),
    )
    feed = {"x": normal(1, 8, 6, 6, scale=0.05)}
    exact = plumb.run(model, feed, device="reference")["y"]
    for fusion in (True, False):
        got = plumb.run(model, feed, precision="fp16", device=any_plan, fusion=fusion)["y"]
        assert np.abs(got - exact).max() < 2e-3 * np.abs(exact).max()
