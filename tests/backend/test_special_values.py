"""Zeros keep their signs, infinities follow IEEE 754, and a masked NaN stays masked."""

import numpy as np
import pytest

import plumb
from small_models import parse

SPECIAL = np.float32([-np.inf, -2, -0.4, -0.0, 0.0, 0.4, 1, np.inf, np.nan] * 5)
FORMULAS = {
    "y = Add(x, c)": (np.add, [0.0, -0.0]),
    "y = Sub(x, c)": (np.subtract, [0.0, -0.0]),
    "y = Sub(c, x)": (lambda x, c: c - x, [0.0]),
    "y = Mul(x, c)": (np.multiply, [0.0, -1]),
    "s = Add(x, c) y = Reciprocal(s)": (lambda x, c: 1 / (x + c), [0.0]),
    "y = Pow(x, c)": (np.float_power, [0.5, -0.5, -1, 0, 1, 2, 3, np.inf, -np.inf]),
    "y = Max(x, c)": (lambda x, c: np.maximum(x, c) + 0.0, [0.0]),
    "y = Min(x, c)": (lambda x, c: np.where(x == 0, x, np.minimum(x, c)), [0.0]),
    "n = Neg(x) y = Mul(n, c)": (lambda x, c: -x, [1]),
    "n = Ceil(x) y = Mul(n, c)": (lambda x, c: np.ceil(x), [1]),
    "n = Floor(x) y = Mul(n, c)": (lambda x, c: np.floor(x), [1]),
    "n = Round(x) y = Mul(n, c)": (lambda x, c: np.rint(x), [1]),
    "n = Sqrt(x) y = Mul(n, c)": (lambda x, c: np.sqrt(x), [1]),
    "n = Tanh(x) y = Mul(n, c)": (lambda x, c: np.tanh(x), [1]),
}


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize(
    ("body", "c"), [(body, c) for body, (_, amounts) in FORMULAS.items() for c in amounts]
)
def test_special_values_give_what_ieee_754_says(device, body, c, folded):
    signature, feed, constants = (
        ("", {}, {"x": SPECIAL}) if folded else ("float[N] x", {"x": SPECIAL}, {})
    )
    model = parse(f"f ({signature}) => (float[] y) {{ {body} }}", c=np.float32(c), **constants)
    with np.errstate(all="ignore"):
        # A vector exponent, since NumPy too takes a square root for a scalar half.
        wanted = FORMULAS[body][0](np.float64(SPECIAL), np.full(SPECIAL.shape, float(c)))
    for where in (device, "reference"):
        got = plumb.run(model, feed, device=where)["y"]
        np.testing.assert_allclose(got, wanted, rtol=1e-6)
        numbers = ~np.isnan(wanted)
        np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(wanted[numbers]))


def test_a_relu_of_halves_keeps_nan_and_gives_no_negative_zero(device):
    x = np.float16(SPECIAL[:40])
    got = plumb.run(
        parse("f (float16[40] x) => (float16[] y) { y = Relu(x) }"), {"x": x}, device=device
    )["y"]
    np.testing.assert_array_equal(got, np.maximum(x, 0))
    assert not np.signbit(got[x <= 0]).any()


def attention(between, precision, device, feed, **constants):
    model = parse(
        f"""f (float[1, 2, 40, 64] q, float[1, 2, 72, 64] k, float[1, 2, 72, 64] v, bool[72] keep)
              => (float[] y) {{
            kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) {between} y = MatMul(p, v)
        }}""",
        **constants,
    )
    engine = plumb.build(model, device=device, precision=precision)
    assert "attention" in {kernel.kind for kernel in engine.inspect().kernels}
    return engine.run(feed)["y"]


def attended(q, k, v):
    weights = np.exp(np.float64(q) @ k.swapaxes(-1, -2))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.fixture
def feed():
    random = np.random.default_rng(0)
    lengths = {"q": 40, "k": 72, "v": 72}
    heads = {name: np.float32(random.normal(0, 0.3, (1, 2, n, 64))) for name, n in lengths.items()}
    return {**heads, "keep": np.arange(72) < 50}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_a_key_that_where_hides_may_hold_anything(device, precision, fill, feed):
    feed["k"][:, :, 50:60], feed["k"][:, :, 60:] = np.nan, np.inf
    between = "m = Where(keep, s, fill) p = Softmax(m)"
    y = attention(between, precision, device, feed, fill=np.float32(fill))
    wanted = attended(feed["q"], feed["k"][:, :, :50], feed["v"][:, :, :50])
    np.testing.assert_allclose(y, wanted, atol=5e-4)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_added_mask_hides_no_nan(device, precision, feed):
    feed["k"][:, :, 60] = np.nan
    between = "b = Where(keep, zero, fill) m = Add(s, b) p = Softmax(m)"
    y = attention(between, precision, device, feed, zero=np.float32(0), fill=np.float32(-np.inf))
    assert np.isnan(y).all()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_exported_guard_turns_a_row_of_nan_into_zeros(device, precision, feed):
    wanted = attended(feed["q"], feed["k"], feed["v"])
    feed["q"][:, :, 3], wanted[:, :, 3] = np.nan, 0
    between = "w = Softmax(s) bad = IsNaN(w) p = Where(bad, zero, w)"
    y = attention(between, precision, device, feed, zero=np.float32(0))
    np.testing.assert_allclose(y, wanted, atol=5e-4)


def test_a_nan_that_is_masked_after_a_convolution_spoils_only_its_own_windows(any_plan):
    model = parse(
        """f (float[1, 3, 64, 64] x, bool[62, 62] valid) => (float[] y) {
            c = Conv(x, w) y = Where(valid, c, zero)
        }""",
        w=np.full((3, 3, 3, 3), 0.5, np.float32),
        zero=np.float32(0),
    )
    x, valid = np.ones((1, 3, 64, 64), np.float32), np.ones((62, 62), bool)
    x[..., 20, 20], valid[18:21, 18:21] = np.nan, False
    y = plumb.run(model, {"x": x, "valid": valid}, device=any_plan)["y"]
    np.testing.assert_array_equal(y[0, 0], 13.5 * valid)
