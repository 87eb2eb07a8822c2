"""Results that must not pass though they look as if they do, and ones that must pass."""

import logging

import numpy as np
import pytest

import plumb
from small_models import parse

RANDOM = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return RANDOM.normal(0, scale, shape).astype(np.float32)


X, W = normal(64, 16), normal(16, 32)


def masked(ending, result, fill):
    mask = np.zeros(32, np.float32)
    mask[0] = fill
    text = f"f (float[64, 16] x) => ({result} y) {{ m = MatMul(x, w) s = Add(m, k) y = {ending} }}"
    return parse(text, w=W, k=mask), mask


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_mask_does_not_hide_the_values_beside_it(fill):
    model, mask = masked("Identity(s)", "float[64, 32]", fill)
    assert plumb.check(model, {"x": X}, against={"y": X @ W + mask}).passed
    assert not plumb.check(model, {"x": X}, against={"y": X @ W * 1.0001 + mask}).passed


def test_a_mask_does_not_make_every_choice_a_tie():
    model, _ = masked("ArgMax<axis = 1, keepdims = 0>(s)", "int64[64]", -1e9)
    scores = (X @ W)[:, 1:]
    assert plumb.check(model, {"x": X}, against={"y": scores.argmax(1) + 1}).passed
    assert not plumb.check(model, {"x": X}, against={"y": scores.argmin(1) + 1}).passed


def test_a_fault_beside_a_mask_is_not_blamed_on_its_reader():
    model, mask = masked("Softmax(s)", "float[64, 32]", -1e9)
    s = X @ W * np.float32(0.5) + mask
    y = np.exp(s - s.max(1, keepdims=True))
    saved = {"m": X @ W, "s": s, "y": y / y.sum(1, keepdims=True)}
    assert plumb.explain(model, {"x": X}, against=saved).first_fault == "to_s"


BRANCHES = parse(
    """f (float[64, 16] x) => (float[64, 16] y, float[64, 16] z) {
        a = Tanh(x) y = Exp(a) b = Abs(x) z = Neg(b)
    }"""
)


def test_a_saved_tensor_that_leads_to_no_saved_output_is_explained(caplog):
    report = plumb.explain(BRANCHES, {"x": X}, against={"a": X * 0 + 99, "z": -np.abs(X)})
    assert report.first_fault == "to_a"
    assert "lacks them: the outputs y" in caplog.text


def test_an_exact_zero_does_not_excuse_any_result():
    text = "f (float[64, 16] x) => (float[64, 16] y) { m = Mul(x, c) d = Div(m, c) y = Sub(d, x) }"
    model = parse(text, c=np.float32(3))
    assert plumb.check(model, {"x": X}, against={"y": X * np.float32(3) / np.float32(3) - X}).passed
    assert not plumb.check(model, {"x": X}, against={"y": X * 0 + 1}).passed


@pytest.mark.parametrize("limit", [{"atol": np.nan}, {"tolerance": -1}, {"rtol": -1.0}])
def test_a_limit_that_is_no_size_is_refused(limit):
    with pytest.raises(plumb.UsageError, match="not negative"):
        plumb.check(BRANCHES, {"x": X}, device="cpu", **limit)


def test_a_corner_of_the_profile_that_cannot_run_is_named(caplog):
    text = "f (float[N, 4] x) => (float[1, 2, 2] y) { y = Reshape(x, one) }"
    model = parse(text, one=np.array([1, 2, 2]))
    with caplog.at_level(logging.WARNING):
        plumb.check(model, device="cpu", min_shapes="x:1x4", opt_shapes="x:1x4", max_shapes="x:8x4")
    assert "allows x:8x4, but the model cannot run there" in caplog.text


def test_what_a_narrow_node_reads_may_be_stored_narrow(any_plan):
    text = (
        "f (float[64, 16] x) => (float[64, 16] y) { m = MatMul(x, w) r = Relu(m) y = MatMul(r, w) }"
    )
    model = parse(text, w=W[:, :16].copy())
    pins = {"to_y": "fp16"}
    assert plumb.explain(model, {"x": X}, device=any_plan, node_precisions=pins).first_fault is None


def test_another_runtime_may_add_in_turn():
    model = parse("f (float[4096, 8] x) => (float[1, 8] y) { y = ReduceMean<axes = [0]>(x) }")
    x = np.abs(normal(4096, 8))
    in_turn = np.cumsum(x, axis=0)[-1:] / np.float32(4096)
    assert plumb.check(model, {"x": x}, against={"y": in_turn}).passed
    assert not plumb.check(model, {"x": x}, against={"y": in_turn * np.float32(1.0001)}).passed


def test_a_cure_holds_for_every_input(device):
    model = parse(
        """f (float[4, 16] x, float[4, 16] z) => (float[4, 16] y, float[4, 16] v) {
            a = MatMul(x, up) y = MatMul(a, down) b = MatMul(z, up2) v = MatMul(b, down)
        }""",
        up=normal(16, 16, scale=100),
        up2=normal(16, 16, scale=100),
        down=normal(16, 16, scale=0.01),
    )
    small, large = normal(4, 16), normal(4, 16, scale=500)
    inputs = [{"x": large, "z": small}, {"x": small, "z": large}]
    report = plumb.explain(model, inputs, device=device, precision="fp16")
    flags = report.trials[-1].flags
    assert report.trials[-1].cured
    assert flags[0] == "--precision"


OVERFLOWS_INSIDE = parse(
    """f (float[4, 16] x, bool go) => (float[4, 16] y) {
        y = If(go) <
            then_branch = a () => (float[4, 16] q) { p = MatMul(x, up) q = MatMul(p, down) },
            else_branch = b () => (float[4, 16] r) { r = Neg(x) }>
    }""",
    up=normal(16, 16, scale=1e4),
    down=normal(16, 16, scale=1e-3),
)


def test_an_overflow_inside_a_branch_is_named_and_a_precision_reaches_it(device):
    inputs = {"x": normal(4, 16, scale=10), "go": np.array(True)}
    half = {"device": device, "precision": "fp16"}
    report = plumb.explain(OVERFLOWS_INSIDE, inputs, **half)
    assert (report.cause, report.trials[-1].cured) == ("overflow", True)
    assert plumb.check(OVERFLOWS_INSIDE, inputs, node_precisions={"to_y": "fp32"}, **half).passed


def test_a_search_on_seeded_data_takes_the_largest_shapes(device):
    """Only a sum over many rows overflows."""
    model = parse(
        """f (float[N, 16] x) => (float[16, 16] y) {
            a = Abs(x) t = Transpose(a) b = Mul(a, k) s = MatMul(t, b) y = MatMul(s, w)
        }""",
        k=np.float32(500),
        w=normal(16, 16, scale=1e-3),
    )
    shapes = {"opt_shapes": "x:4x16", "max_shapes": "x:2048x16"}
    engine = plumb.build(model, device=device, precision="fp16", tolerance=1e-2, **shapes)
    assert plumb.check(engine, shapes="x:2048x16", tolerance=1e-2).passed
