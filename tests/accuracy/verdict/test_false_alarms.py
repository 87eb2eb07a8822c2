"""Right results whose rounding a simple model of it would underestimate."""

import numpy as np
import pytest
from accuracy_graphs import Net, all_tensors, noise

import plumb


def assert_passes(model, feed, device, precision="fp32"):
    report = plumb.check(model, feed, device=device, precision=precision)
    assert report.verdict == "passed", report
    if precision == "fp32":
        report = plumb.check(model, feed, against={"y": all_tensors(model, feed)["y"]})
        assert report.verdict == "passed", report


def terms(kind, *shape, seed=1):
    values = noise(*shape, seed=seed)
    return {"signed": values, "positive": np.abs(values), "equal": values * 0 + np.float32(0.1)}[
        kind
    ]


each_kind = pytest.mark.parametrize("kind", ["signed", "positive", "equal"])


@each_kind
@pytest.mark.parametrize("operator", ["Sum", "Mean"])
def test_a_sum_of_many_operands(operator, kind, device):
    net = Net(**{f"x{k}": [64] for k in range(100)})
    model = net.model(net.add(operator, "y", *net.inputs))
    feed = {name: terms(kind, 64, seed=k) for k, name in enumerate(net.inputs)}
    assert_passes(model, feed, device)


@each_kind
def test_a_long_chain_of_additions(kind, device):
    net = Net(x=[64], step=[64])
    total = "x"
    for k in range(200):
        total = net.add("Add", "y" if k == 199 else f"sum{k}", total, "step" if k % 2 else 0.1)
    assert_passes(net.model("y"), {"x": noise(64), "step": terms(kind, 64, seed=2)}, device)


@each_kind
@pytest.mark.parametrize(
    ("operator", "operand"),
    [("CumSum", np.int64(0)), ("ReduceSum", [0]), ("ReduceMean", [0]), ("ReduceL2", [0])],
)
def test_a_sum_along_a_long_axis(operator, operand, kind, device):
    net = Net(x=[20000, 2])
    model = net.model(net.add(operator, "y", "x", operand))
    assert_passes(model, {"x": terms(kind, 20000, 2)}, device)


@each_kind
def test_a_product_of_many_terms(kind, device):
    net = Net(x=[2, 16384])
    model = net.model(net.add("MatMul", "y", "x", terms(kind, 16384, 4)))
    assert_passes(model, {"x": terms(kind, 2, 16384)}, device)


@each_kind
def test_a_scatter_that_adds_many_updates_to_one_place(kind, device):
    net = Net(x=[5000, 2])
    rows = np.zeros((5000, 2), np.int64)
    net.add("ScatterElements", "y", np.zeros((1, 2)), rows, "x", reduction="add")
    assert_passes(net.model("y"), {"x": terms(kind, 5000, 2)}, device)


def test_a_long_sum_that_is_wrong_still_fails():
    net = Net(x=[20000])
    model, x = net.model(net.add("CumSum", "y", "x", np.int64(0))), terms("positive", 20000)
    assert plumb.check(model, {"x": x}, against={"y": np.cumsum(x) * 1.0002}).verdict == "failed"


def decomposed_norm(net, x):
    centred = net.add("Sub", "centred", x, net.add("ReduceMean", "mean", x, [2, 3]))
    variance = net.add("ReduceMean", "variance", net.add("Mul", "square", centred, centred), [2, 3])
    net.add("Div", "y", centred, net.add("Sqrt", "root", net.add("Add", "guard", variance, 1e-5)))


NORMS = {
    "instance": lambda net, x: net.add("InstanceNormalization", "y", x, np.ones(8), net.normal(8)),
    "no_bias": lambda net, x: net.add("InstanceNormalization", "y", x, np.ones(8), np.zeros(8)),
    "layer": lambda net, x: net.add("LayerNormalization", "y", x, net.gain(126), net.normal(126)),
    "decomposed": decomposed_norm,
}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_of_a_blank_image(norm, precision, device):
    net = Net(x=[1, 8, 128, 128])
    NORMS[norm](net, net.add("Conv", "features", "x", net.normal(8, 8, 3, 3), net.normal(8)))
    assert_passes(net.model("y"), {"x": np.ones((1, 8, 128, 128), np.float32)}, device, precision)


@pytest.mark.parametrize("limit", [{}, {"tolerance": 1e-3}], ids=["floor", "tolerance"])
def test_an_output_that_cancels_to_zero(limit):
    net = Net(a=[64], b=[64])
    left, right = net.add("Mul", "left", "a", "b"), net.add("Mul", "right", "b", "a")
    model, feed = (
        net.model(net.add("Sub", "y", left, right)),
        {"a": noise(64), "b": noise(64, seed=2)},
    )
    with_fma = np.float32(np.float64(feed["a"]) * feed["b"] - feed["a"] * feed["b"])
    assert with_fma.any()
    assert plumb.check(model, feed, against={"y": with_fma}, **limit).verdict == "passed"
    assert plumb.check(model, feed, against={"y": with_fma + 1e-4}, **limit).verdict == "failed"


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_mean_of_centred_values(precision, device):
    net = Net(x=[16, 300])
    centred = net.add("Sub", "centred", "x", net.add("ReduceMean", "mean", "x", [1]))
    model = net.model(net.add("ReduceMean", "y", centred, [1]))
    assert_passes(model, {"x": noise(16, 300)}, device, precision)


def test_a_large_bias_on_attention_scores_does_not_raise_the_floor(device):
    net = Net(q=[4, 8, 32], k=[4, 32, 300], v=[4, 300, 32])
    bias = np.arange(300) * np.array([8, 4, 2, 1.1])[:, None, None] * np.ones((8, 1))
    scores = net.add("Mul", "scaled", net.add("MatMul", "dots", "q", "k"), 0.2)
    weights = net.add("Softmax", "weights", net.add("Add", "biased", scores, bias))
    report = plumb.check(
        net.model(net.add("MatMul", "y", weights, "v")), precision="fp16", device=device
    )
    assert report.passed, report
    assert report.outputs["y"].floor < 5e-3


def test_the_smallest_results_of_a_product_whose_operands_a_half_holds_exactly(any_plan):
    net = Net(x=[1, 16, 32, 32])
    weights = np.float32(np.float16(net.normal(16, 16, 3, 3, scale=0.1)))
    model = net.model(net.add("ConvTranspose", "y", "x", weights, strides=[2, 2]))
    assert_passes(model, {"x": np.float32(np.float16(noise(1, 16, 32, 32)))}, any_plan, "fp16")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_logarithm_of_a_probability_near_one(precision, device):
    net = Net(x=[400, 32])
    model = net.model(net.add("LogSoftmax", "y", net.add("MatMul", "h", "x", net.normal(32, 3))))
    assert_passes(model, {"x": 2 * noise(400, 32)}, device, precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_smallest_results_of_exact_arithmetic_whose_constants_are_merged(precision, device):
    net = Net(x=[64, 32])
    h = net.add("MatMul", "h", "x", np.round(net.normal(32, 32) * 4) / 8)
    net.add("Div", "y", net.add("Add", "shifted", net.add("Mul", "scaled", h, 0.75), 1.0), 7.0)
    assert_passes(net.model("y"), {"x": np.round(noise(64, 32) * 4) / 8}, device, precision)


def test_single_numbers_whose_first_draws_are_small_by_luck():
    net = Net(x=[1])
    scaled = net.add("Div", "t48", net.add("Div", "t42", "x", [0.875]), 1.0625)
    model = net.model(net.add("Add", "t55", scaled, 2.4375))
    feeds = [{"x": np.float32([k / 256])} for k in range(-1024, 0)]
    report = plumb.check(model, feeds, device="cpu")
    assert report.verdict == "passed", report


@pytest.mark.parametrize("precision", ["bf16", "bf16x3"])
def test_weights_that_are_exact_until_a_scale_is_folded_into_them(precision):
    net = Net(x=[64, 2])
    product = net.add("MatMul", "p", "x", np.round(net.normal(2, 130) * 8) / 8)
    scaled = net.add("Div", "q", product, np.round(net.gain(130) * 32) / 32)
    model = net.model(net.add("Clip", "y", scaled, 0.0, 0.5))
    feed = {"x": np.round(noise(64, 2) * 16) / 16}
    report = plumb.check(model, feed, device="cpu:gpu-plan", precision=precision)
    assert report.verdict == "passed", report


@pytest.mark.parametrize("operator", ["HardSigmoid", "HardSwish"])
def test_a_line_that_cancels_near_its_foot(operator, device):
    net = Net(x=[1024])
    feed = {"x": np.round(noise(1024) * 24).astype(np.float32) / 16}
    assert_passes(net.model(net.add(operator, "y", "x")), feed, device)


@pytest.mark.parametrize("margin", [10, 14])
@pytest.mark.parametrize("operator", ["LogSoftmax", "ReduceLogSumExp"])
def test_an_output_of_nothing_but_such_logarithms(operator, margin):
    net = Net(x=[64, 10])
    if operator == "LogSoftmax":
        net.add("ReduceMax", "y", net.add(operator, "all", "x"), [1])
    else:
        net.add(operator, "y", "x", [1])
    x = noise(64, 10) - margin
    x[:, 3] = 0
    assert_passes(net.model("y"), {"x": x}, "cpu")
    zeroed = {"y": np.zeros((64, 1), np.float32)}
    assert plumb.check(net.model("y"), {"x": x}, against=zeroed).verdict == "failed"


def test_equal_terms_of_which_the_engine_rounds_one():
    net = Net(x=[7])
    copy = net.add("Neg", "copy", net.add("Neg", "negative", net.add("Tanh", "h", "x")))
    model, feed = net.model(net.add("Sub", "y", copy, "h")), {"x": noise(7)}
    h = np.tanh(feed["x"])
    rest = np.float32(np.float16(h)) - h
    assert plumb.check(model, feed, against={"y": rest}, precision="fp16").verdict == "passed"
    assert plumb.check(model, feed, against={"y": h / 50}, precision="fp16").verdict == "failed"


def test_the_last_bin_of_a_real_signal_has_no_phase():
    net = Net(x=[16, 20, 1])
    spectrum = net.add("DFT", "spectrum", "x", onesided=1)
    model, feed = net.model(net.add("Sign", "y", spectrum)), {"x": noise(16, 20, 1)}
    assert not plumb.run(model, feed, device="reference")["y"][:, -1, 1].any()
    assert plumb.check(model, feed).verdict == "passed"


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_recurrent_state_that_is_slow_to_forget(precision):
    net = Net(x=[1500, 1, 32])
    weights = net.normal(1, 96, 32, scale=0.05), net.normal(1, 96, 32, scale=0.01)
    biases = np.repeat([[8.0, 0, 1, 0, 0, 0]], 32, axis=1)
    model = net.model(net.add("GRU", "y", "x", *weights, biases, hidden_size=32))
    assert_passes(model, {"x": noise(1500, 1, 32) / 10}, "cpu", precision)


def test_samples_far_down_a_narrow_image(device):
    net = Net(x=[1, 8, 1000, 2], boxes=[16, 4])
    net.add(
        "RoiAlign", "y", "x", "boxes", np.zeros(16, np.int64), output_height=7, sampling_ratio=1
    )
    boxes = np.float32([[0, 900 + k, 1, 905 + k] for k in range(16)])
    assert_passes(net.model("y"), {"x": noise(1, 8, 1000, 2), "boxes": boxes}, device)
