import numpy as np
import pytest

import plumb
from small_models import parse

RANDOM = np.random.default_rng(0)
PLANS = ["cpu:gpu-plan", pytest.param("cuda", marks=pytest.mark.gpu)]


def normal(*shape, scale=1.0):
    return RANDOM.normal(0, scale, shape).astype(np.float32)


def dense(weights):
    rows, columns = weights.shape
    text = f"f (float[N, {rows}] x) => (float[N, {columns}] y) {{ y = MatMul(x, w) }}"
    return parse(text, w=weights)


def error_of(model, inputs, **options):
    engine = plumb.build(model, **options)
    exact = plumb.build(model, device="reference").run(inputs)["y"]
    split = [r for r in engine.inspect().rewrites if r.rule == "split-product"]
    return np.abs(engine.run(inputs)["y"] - exact).max() / np.abs(exact).max(), len(split)


CASES = {
    "constant weights": (dense(normal(200, 72, scale=0.05)), {"x": normal(70, 200)}),
    "two inputs": (
        parse("f (float[2,40,75] x, float[2,75,48] z) => (float[2,40,48] y) { y = MatMul(x, z) }"),
        {"x": normal(2, 40, 75), "z": normal(2, 75, 48)},
    ),
    "convolution": (
        parse(
            """f (float[N, 24, 9, 11] x) => (float[N, 40, 9, 11] y) {
                a = Tanh(x)
                c = Conv <pads = [1, 1, 1, 1]> (a, w, b)
                y = Relu(c)
            }""",
            w=normal(40, 24, 3, 3, scale=0.05),
            b=normal(40),
        ),
        {"x": normal(2, 24, 9, 11)},
    ),
}


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("precision", "bound"), [("fp16x3", 5e-6), ("bf16x3", 3e-5)])
def test_three_products_of_halves_are_nearly_as_right_as_fp32(plan, case, precision, bound):
    model, inputs = CASES[case]
    assert error_of(model, inputs, device=plan, precision=precision[:4])[0] > 1e-4
    error, split = error_of(model, inputs, device=plan, precision=precision)
    assert (split, error < bound) == (1, True), error
    assert plumb.check(model, inputs, device=plan, precision=precision).passed


@pytest.mark.parametrize("plan", PLANS)
def test_a_long_sum_keeps_to_its_floor(plan):
    model = dense(normal(8192, 64, scale=0.02))
    for precision in "fp16x3", "bf16x3":
        for x in normal(64, 8192), np.abs(normal(64, 8192)):
            assert plumb.check(model, {"x": x}, device=plan, precision=precision).passed


@pytest.mark.parametrize("plan", PLANS)
def test_weights_beyond_fp16_stay_fp32_but_fit_bf16(plan):
    model, inputs = dense(normal(64, 64, scale=1e6)), {"x": normal(64, 64)}
    for precision, expected in ("fp16x3", 0), ("bf16x3", 1):
        error, split = error_of(model, inputs, device=plan, precision=precision)
        assert (split, error < 3e-5) == (expected, True)


@pytest.mark.parametrize(
    "options",
    [{"device": "cpu"}, {"device": "cpu:gpu-plan", "disable": "split-product"}],
    ids=["on the CPU", "switched off"],
)
def test_otherwise_it_is_fp32(options):
    model, inputs = CASES["constant weights"]
    plain = plumb.build(model, device=options["device"]).run(inputs)["y"]
    assert np.array_equal(plumb.build(model, precision="bf16x3", **options).run(inputs)["y"], plain)


@pytest.mark.parametrize("plan", PLANS)
def test_small_weights_stay_fp32(plan):
    model, inputs = dense(normal(64, 64, scale=1e-3)), {"x": normal(64, 64)}
    error, split = error_of(model, inputs, device=plan, precision="fp16x3")
    assert (split, error < 1e-6) == (0, True)
