"""A value that reaches a jump or a position is computed as written, and little else is."""

import numpy as np
import pytest

import plumb
from small_models import parse

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "w": RANDOM.normal(size=(32, 32)).astype(np.float32) / 6,
    "u": RANDOM.normal(size=(32, 32)).astype(np.float32) / 6,
    "slopes": RANDOM.uniform(0, 1, 32).astype(np.float32),
    "gain": np.ones(32, np.float32),
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "twenty": np.float32(20),
    "last": np.array([-1]),
}


def model_of(signature, body, **constants):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    used = {name: value for name, value in CONSTANTS.items() if name in words}
    return parse(f"f {signature} {{ {body} }}", **used, **constants)


def inspected(body, signature="(float[8, 32] x) => (float[] y)", **options):
    options = {"precision": "fp16", **options}
    return plumb.build(model_of(signature, body), device="cpu:gpu-plan", **options).inspect()


def product_precisions(inspection):
    return [k.precision for k in inspection.kernels if k.kind in ("matmul", "conv", "attention")]


@pytest.mark.parametrize(
    "activation",
    [
        "a = LeakyRelu(s)",
        "a = PRelu(s, slopes)",
        "a = Elu(s)",
        "a = Selu(s)",
        "big = Greater(s, twenty) soft = Softplus(s) a = Where(big, s, soft)",
        "more = Greater(s, x) a = Where(more, s, x)",
    ],
)
def test_a_comparison_that_makes_no_step_leaves_rewrites_free(activation):
    inspection = inspected(f"p = MatMul(x, w) s = Mul(p, slopes) {activation} y = MatMul(a, u)")
    assert "fold-scale" in {rewrite.rule for rewrite in inspection.rewrites}


def test_a_step_keeps_rewrites_off_its_way_but_leaves_the_layers_narrow():
    inspection = inspected(
        "p = MatMul(x, w) s = Mul(p, slopes) a = ThresholdedRelu(s) y = MatMul(a, u)"
    )
    assert "fold-scale" not in {rewrite.rule for rewrite in inspection.rewrites}
    assert product_precisions(inspection) == ["fp16", "fp16"]


def test_an_integer_mask_does_not_widen_the_layers_that_it_gates():
    inspection = inspected(
        "p = MatMul(x, w) m = Cast<to = 1>(mask) a = Mul(p, m) y = MatMul(a, u)",
        "(float[8, 32] x, int64[8, 1] mask) => (float[] y)",
    )
    assert product_precisions(inspection) == ["fp16", "fp16"]


def test_a_deep_fp32_network_that_takes_halves_is_still_narrowed():
    layers = " ".join(f"p{k} = MatMul(a{k}, w) a{k + 1} = Tanh(p{k})" for k in range(20))
    inspection = inspected(
        f"a0 = Cast<to = 1>(x) {layers} y = Cast<to = 10>(a20)",
        "(float16[8, 32] x) => (float16[] y)",
    )
    assert product_precisions(inspection) == ["fp16"] * 20


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
@pytest.mark.parametrize("length", ["N", 4000])
def test_each_step_before_a_floor_is_rounded_as_numpy_rounds_it(any_plan, precision, length):
    """A fused multiply-add, or one merged factor, lands on the other side of some edges."""
    a, b, c = np.float32(0.1), np.float32(-0.3), np.float32(10)
    model = model_of(
        f"(float[{length}] x) => (float[] y)",
        "p = Mul(x, a) s = Add(p, b) t = Mul(s, c) y = Floor(t)",
        a=a, b=b, c=c,
    )  # fmt: skip
    x = np.arange(4000, dtype=np.float32)
    y = plumb.run(model, {"x": x}, device=any_plan, precision=precision)["y"]
    np.testing.assert_array_equal(y, np.floor((x * a + b) * c))


def test_a_half_model_rounds_each_step_before_a_jump_to_a_half(any_plan):
    a, b = np.float16(0.1), np.float16(10)
    model = model_of(
        "(float16[N] x) => (int32[] y)", "p = Mul(x, a) t = Mul(p, b) y = Cast<to = 6>(t)", a=a, b=b
    )
    x = np.arange(2000, dtype=np.float16)
    y = plumb.run(model, {"x": x}, device=any_plan)["y"]
    np.testing.assert_array_equal(y, (x * a * b).astype(np.int32))


def test_a_logarithm_before_a_floor_is_correctly_rounded(any_plan):
    ln2 = np.float32(np.log(2))
    model = model_of(
        "(float[N] x) => (float[] y)", "l = Log(x) q = Div(l, ln2) y = Floor(q)", ln2=ln2
    )
    x = np.float32(2.0 ** np.arange(-60, 60))
    y = plumb.run(model, {"x": x}, device=any_plan)["y"]
    np.testing.assert_array_equal(y, np.floor(np.float32(np.log(np.float64(x))) / ln2))


@pytest.mark.parametrize("options", [{}, {"fusion": False}, {"disable": ["keep-wide"]}])
def test_every_row_of_a_layer_holds_its_own_maximum(any_plan, options):
    model = model_of(
        "(float[64, 32] x) => (bool[] y)",
        "p = MatMul(x, w) s = Sigmoid(p) top = ReduceMax<axes = [0]>(s) y = Equal(s, top)",
    )
    x = RANDOM.normal(size=(64, 32)).astype(np.float32)
    y = plumb.run(model, {"x": x}, device=any_plan, precision="fp16", **options)["y"]
    assert y.any(axis=0).all()


SELECTIONS = {
    "maximum": "top = ReduceMax<axes = [1]>(s)",
    "top k": "top, at = TopK<axis = 1>(s, one)",
    "pool": "t = Transpose<perm = [0, 2, 1]>(s) p = GlobalMaxPool(t)"
    " top = Transpose<perm = [0, 2, 1]>(p)",
    "gather": "at = ArgMax<axis = 1>(s) top = GatherElements<axis = 1>(s, at)",
}


@pytest.mark.parametrize("widened", ["to_s", "to_z"])
@pytest.mark.parametrize("selection", SELECTIONS)
def test_a_widened_value_of_a_half_model_holds_its_own_maximum(any_plan, selection, widened):
    model = model_of(
        "(float16[8, 16, 4] x) => (bool[] y, float16[] z)",
        f"s = Div(x, c) z = Exp(s) {SELECTIONS[selection]} y = Equal(s, top)",
        c=np.float16(0.7),
        one=np.array([1]),
    )
    x = RANDOM.normal(size=(8, 16, 4)).astype(np.float16)
    y = plumb.run(model, {"x": x}, device=any_plan, node_precisions={widened: "fp32"})["y"]
    assert y.any(axis=1).all()


@pytest.mark.parametrize("operator", ["ReduceL2", "ReduceLogSum", "ReduceLogSumExp"])
def test_fp32_leaves_no_rounding_inside_a_half_model(any_plan, operator):
    model = model_of(
        "(float16[64, 8] x) => (float16[] y)",
        f"r = {operator}<axes = [1]>(x) f = Sub(r, c) y = Sin(f)",
        c=np.float16(2),
    )
    x = RANDOM.uniform(0.5, 1, size=(64, 8)).astype(np.float16)
    y = plumb.run(model, {"x": x}, device=any_plan, precision="fp32")["y"]
    exact = plumb.run(model, {"x": x}, device="reference")["y"]
    np.testing.assert_allclose(y, exact, rtol=2.0**-10.9, atol=1e-6)


def test_a_position_that_a_loop_carries_keeps_its_digits(any_plan):
    model = model_of(
        "(float[4] x, int64 trips) => (float[] y)",
        """end = Loop(trips, "", x) <
               body = b (int64 i, bool go, float[4] at) => (bool on, float[4] to) {
               on = Identity(go)
               moved = CumSum(at, axis)
               top = ReduceMin(moved)
               to = Add(at, top)
           }>
           y = Sin(end)""",
        axis=np.array(0),
    )
    x = np.float32([1001.3, 1002.7, 1003.1, 1004.9])
    y = plumb.run(model, {"x": x, "trips": np.array(2)}, device=any_plan, precision="fp16")["y"]
    np.testing.assert_allclose(y, np.sin(np.float64(x) + 3 * np.float64(x[0])), atol=1e-3)


def test_labels_from_a_folded_range_stay_apart_without_a_cast(any_plan):
    ids = np.arange(3001, 3065, dtype=np.float32).reshape(1, 1, 8, 8)
    model = model_of(
        "(float[1, 1, 8, 8] mask) => (float[] y)",
        """labels = Mul(ids, mask) wider = MaxPool<kernel_shape = [1, 2]>(labels)
           y = MaxPool<kernel_shape = [2, 1]>(wider)""",
        ids=ids,
    )
    feed = {"mask": np.ones_like(ids)}
    y = plumb.run(model, feed, device=any_plan, precision="fp16", fusion=False)["y"]
    np.testing.assert_array_equal(y, ids[..., 1:, 1:])


def test_a_fourier_transform_written_as_a_convolution_keeps_its_quiet_bands(any_plan):
    window = np.hanning(65)[:-1]
    angles = 2 * np.pi * np.arange(33)[:, None] * np.arange(64) / 64
    model = model_of(
        "(float[1, 1, 256] x) => (float[] y)",
        """re = Conv<strides = [32]>(x, cosines) im = Conv<strides = [32]>(x, sines)
           re2 = Mul(re, re) im2 = Mul(im, im) power = Add(re2, im2) y = Log(power)""",
        cosines=np.float32(np.cos(angles) * window)[:, None],
        sines=np.float32(np.sin(angles) * window)[:, None],
    )
    x = np.float32(np.sin(0.3 * np.arange(256)) + RANDOM.normal(0, 1e-3, 256))
    frames = np.lib.stride_tricks.sliding_window_view(np.float64(x), 64)[::32]
    y = plumb.run(model, {"x": x[None, None]}, device=any_plan, precision="fp16")["y"]
    np.testing.assert_allclose(y[0], np.log(np.abs(np.fft.rfft(frames * window)) ** 2).T, atol=0.02)


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_scatter_adds_in_fp32(any_plan, kind, dtype):
    model = model_of(
        f"({kind}[N, 1] x, int64[N, 1] rows) => ({kind}[] y)",
        'y = ScatterElements<reduction = "add">(start, rows, x)',
        start=np.zeros((1, 1), dtype),
    )
    feed = {"x": np.ones((5000, 1), dtype), "rows": np.zeros((5000, 1), np.int64)}
    assert plumb.run(model, feed, device=any_plan, precision="fp16")["y"] == 5000


def attention_of(query):
    return f"""{query} k = MatMul(x, u) kt = Transpose(k) s = MatMul(q, kt) p = Softmax(s)
               y = MatMul(p, k)"""


@pytest.mark.parametrize(
    ("query", "moved"),
    [
        ("n = LayerNormalization(x, gain) r = MatMul(n, w) q = Mul(r, half)", True),
        ("r = MatMul(x, w) q = Mul(r, half)", False),
    ],
)
def test_a_factor_moves_into_attention_only_where_the_unscaled_operand_provably_fits(query, moved):
    rules = {rewrite.rule for rewrite in inspected(attention_of(query)).rewrites}
    assert "raise-attention" in rules
    assert ("attention-scale" in rules) == moved


def test_a_spline_with_its_points_on_the_left_is_no_layer(any_plan):
    basis = RANDOM.normal(size=(23, 400)).astype(np.float32)
    signature = "(float[2, 23] points) => (float[] y)"
    model = model_of(signature, "g = MatMul(points, basis) y = Sin(g)", basis=basis)
    points = RANDOM.normal(0, 50, (2, 23)).astype(np.float32)
    y = plumb.run(model, {"points": points}, device=any_plan, precision="fp16")["y"]
    np.testing.assert_allclose(y, np.sin(np.float64(points) @ basis), atol=1e-3)


@pytest.mark.parametrize(
    "magnitude",
    [
        "a = Abs(p) m = Add(a, tiny)",
        "q = MatMul(x, u) a = Mul(p, p) b = Mul(q, q) c = Add(a, tiny) m = Add(c, b)",
    ],
)
def test_a_product_whose_magnitude_is_taken_to_a_logarithm_is_a_transform(magnitude):
    body = f"p = MatMul(x, w) {magnitude} y = Log(m)"
    model = model_of("(float[8, 32] x) => (float[] y)", body, tiny=np.float32(1e-5))
    inspection = plumb.build(model, device="cpu:gpu-plan", precision="fp16").inspect()
    assert set(product_precisions(inspection)) == {"fp32"}


def test_arithmetic_on_an_input_is_quantised_as_written(any_plan):
    a, b, step = np.float32(0.7), np.float32(1 / 0.7), np.float32(1)
    model = model_of(
        "(float[N] x) => (uint8[] y)",
        "p = Mul(x, a) q = Mul(p, b) y = QuantizeLinear(q, step)",
        a=a,
        b=b,
        step=step,
    )
    x = np.arange(255, dtype=np.float32) + 0.5
    y = plumb.run(model, {"x": x}, device=any_plan)["y"]
    np.testing.assert_array_equal(y, np.rint(x * a * b))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_flat_image_is_normalised_to_zero(any_plan, precision):
    model = model_of(
        "(float[1, 32, 200, 200] x) => (float[] y)",
        "c = Conv(x, filters) y = InstanceNormalization(c, gain, shift)",
        filters=CONSTANTS["w"][..., None, None],
        shift=np.zeros(32, np.float32),
    )
    feed = {"x": np.ones((1, 32, 200, 200), np.float32)}
    assert np.abs(plumb.run(model, feed, device=any_plan, precision=precision)["y"]).max() < 1e-3


def test_a_nearly_closed_gate_loses_no_weights(any_plan):
    model = model_of(
        "(float[1, 32, 16, 16] x, float[1, 32, 1, 1] g) => (float[] y)",
        "s = Sigmoid(g) gated = Mul(x, s) y = Conv(gated, filters)",
        filters=CONSTANTS["w"][..., None, None],
    )
    x = RANDOM.normal(0, 1000, (1, 32, 16, 16)).astype(np.float32)
    feed = {"x": x, "g": np.full((1, 32, 1, 1), -11, np.float32)}
    y = plumb.run(model, feed, device=any_plan, precision="fp16")["y"]
    wanted = np.einsum("oc,nchw->nohw", CONSTANTS["w"], np.float64(x)) / (1 + np.exp(11))
    np.testing.assert_allclose(y, wanted, atol=2e-3 * np.abs(wanted).max())


def test_the_steps_inside_one_operator_are_not_folded_in_halves(device):
    gain, shift, mean, variance = RANDOM.uniform(0.5, 2, (4, 32)).astype(np.float16)
    model = model_of(
        "(float16[8, 32] x) => (float16[] y)",
        "n = BatchNormalization(x, g, s, m, v) y = Sin(n)",
        g=gain,
        s=shift,
        m=mean,
        v=variance,
    )
    x = RANDOM.normal(0, 100, (8, 32)).astype(np.float16)
    y = plumb.run(model, {"x": x}, device=device, precision="fp32")["y"]
    angles = (np.float64(x) - mean) / np.sqrt(np.float64(variance) + 1e-5) * gain + shift
    np.testing.assert_allclose(y, np.sin(angles), atol=1e-3)


@pytest.mark.parametrize("fusion", [True, False])
def test_keeping_wide_can_be_switched_off(fusion):
    model = model_of(
        "(float[64, 32] x) => (float[] y, int64[] bins)",
        "p = MatMul(x, w) s = Softmax(p) d = Mul(s, twenty) bins = Cast<to = 7>(d)"
        " y = MatMul(s, u)",
    )

    def rules(*disable):
        shown = plumb.inspect(model, device="cpu", precision="fp16", fusion=fusion, disable=disable)
        return {rewrite.rule for rewrite in shown.rewrites}

    assert "keep-wide" in rules()
    assert "keep-wide" not in rules("keep-wide")
