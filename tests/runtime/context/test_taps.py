import numpy as np
import pytest

import plumb
from small_models import parse

RANDOM = np.random.default_rng(0)
TENSORS = ["x", "conv", "normal", "active", "flat", "pooled", "dims", "product", "bent", "y", "w"]


def uniform(*shape):
    return RANDOM.uniform(0.2, 1, shape).astype(np.float32)


MODEL = parse(
    """net (float[N, 8, 6, 6] x) => (float[N, 4] y) {
        conv = Conv <pads = [1, 1, 1, 1]> (x, w)
        normal = BatchNormalization(conv, scale, bias, mean, variance)
        active = Relu(normal)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
        dims = Shape(pooled)
        flat = Flatten(pooled)
        product = MatMul(flat, v)
        bent = Tanh(product)
        y = Softmax(bent)
    }""",
    w=uniform(8, 8, 3, 3) - 0.6,
    v=(uniform(72, 4) - 0.6) / 4,
    **{name: uniform(8) for name in ("scale", "bias", "mean", "variance")},
)
INPUTS = {"x": RANDOM.normal(size=(3, 8, 6, 6)).astype(np.float32)}


@pytest.fixture(scope="module")
def exact():
    return plumb.build(MODEL, device="reference").run(INPUTS, taps=TENSORS)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
def test_every_tensor_can_be_tapped_and_no_output_bit_changes(
    any_plan, exact, precision, tolerance
):
    engine = plumb.build(MODEL, device=any_plan, precision=precision)
    plain = engine.run(INPUTS)["y"]
    tapped = engine.run(INPUTS, taps=TENSORS)
    assert tapped["y"].tobytes() == plain.tobytes()
    for name in TENSORS:
        assert tapped[name].shape == exact[name].shape, name
        assert np.abs(tapped[name] - exact[name]).max() <= tolerance * np.abs(exact[name]).max(), (
            name
        )


def test_a_tap_says_how_it_is_obtained(any_plan):
    context = plumb.build(MODEL, device=any_plan).create_context()
    origins = [context.tap(name) for name in ("active", "product", "conv")]
    assert origins == ["stored", "fused", "recomputed"]


@pytest.mark.parametrize("name", ["active", "product", "conv", "flat"])
def test_statistics_are_those_of_the_tensor(any_plan, exact, name):
    context = plumb.build(MODEL, device=any_plan).create_context()
    context.tap(name, statistics_only=True)
    context.run(INPUTS)
    found, tensor = context.tap_statistics(name), exact[name]
    assert found[:3] == (tensor.size, 0, 0)
    expected = [tensor.min(), tensor.max(), tensor.mean(), np.sqrt((tensor**2).mean())]
    np.testing.assert_allclose(found[3:], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("x", "expected"),
    [([-1, 0, 1, np.e**2], (4, 1, 1, 0, 2, 1, np.sqrt(2))), ([np.e], (1, 0, 0, 1, 1, 1, 1))],
)
def test_statistics_count_what_is_not_finite_and_leave_it_out(any_plan, x, expected):
    model = parse(f"f (float[{len(x)}] x) => (float[{len(x)}] y) {{ l = Log(x) y = Neg(l) }}")
    context = plumb.build(model, device=any_plan).create_context()
    context.tap("l", statistics_only=True)
    context.run({"x": np.array(x, np.float32)})
    np.testing.assert_allclose(context.tap_statistics("l"), expected, atol=1e-6)


def test_an_unknown_tensor_is_refused_with_a_suggestion():
    with pytest.raises(plumb.UsageError, match="did you mean 'pooled'"):
        plumb.build(MODEL, device="cpu").create_context().tap("poled")


def test_taps_follow_new_inputs_and_new_requests_in_a_warm_context(any_plan):
    """On a GPU, the third run and later ones replay a graph that holds the taps."""
    engine = plumb.build(MODEL, device=any_plan)
    reference = plumb.build(MODEL, device="reference")
    context = engine.create_context()
    for names in (["active"], ["pooled"], ["active", "pooled", "product"], []):
        context.clear_taps()
        for name in names:
            context.tap(name, statistics_only=True)
        for scale in range(1, 5):
            inputs = {"x": INPUTS["x"] * np.float32(scale)}
            assert context.run(inputs)["y"].tobytes() == engine.run(inputs)["y"].tobytes()
            exact = reference.run(inputs, taps=names)
            for name in names:
                assert context.tap_statistics(name).max == pytest.approx(exact[name].max(), 1e-4)


def test_statistics_of_a_large_fp16_tensor_keep_their_digits(any_plan):
    model = parse(
        """f (float[4096, 256] x) => (float[4096, 8] y) {
            m = MatMul(x, same) a = Abs(m) y = MatMul(a, w)
        }""",
        same=np.eye(256, dtype=np.float32),
        w=uniform(256, 8),
    )
    x = RANDOM.uniform(-6e4, 6e4, (4096, 256)).astype(np.float16).astype(np.float32)
    x[0] = np.nan
    context = plumb.build(model, device=any_plan, precision="fp16").create_context()
    assert context.tap("a", statistics_only=True) == "stored"
    context.run({"x": x})
    a = np.abs(x[np.isfinite(x)]).astype(np.float64)
    expected = [x.size, 256, 0, a.min(), a.max(), a.mean(), np.sqrt((a**2).mean())]
    np.testing.assert_allclose(context.tap_statistics("a"), expected, rtol=1e-6)


def test_a_half_models_tensor_is_recomputed_from_one_that_is_kept_wide(any_plan):
    model = parse(
        """f (int64[3] steps) => (float16[3] y) {
            real = Cast <to = 10> (steps)
            wave = Sin(real)
            doubled = Mul(wave, two)
            y = Mul(doubled, three)
        }""",
        two=np.float16(2),
        three=np.float16(3),
    )
    engine = plumb.build(model, device=any_plan, precision="fp32")
    found = engine.run({"steps": np.arange(3)}, taps=["doubled"])["doubled"]
    np.testing.assert_allclose(found, 2 * np.sin(np.arange(3)), rtol=1e-3)
