"""Products that read 8-bit codes, or packed weights, give exact sums at ragged sizes."""

import platform

import ml_dtypes
import numpy as np
import pytest

import plumb
from quantized_models import distance, f32, model_of, node, run_in_onnxruntime

RNG = np.random.default_rng(41)
U8, I8 = np.uint8, np.int8
SIGNS = [(U8, I8), (U8, U8), (I8, I8), (I8, U8)]


def codes(dtype, *shape):
    """Half of them are extremes, whose sums of pairs do not fit 16 bits."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = RNG.integers(low, high + 1, shape)
    return np.where(RNG.random(shape) < 0.5, RNG.choice([low, high], shape), values).astype(dtype)


def centred(x, zero):
    return x.astype(np.int64) - zero


def products(engine):
    return [k for k in engine.inspect().kernels if k.name.startswith(("matmul", "conv"))]


def convolve(x, w, groups=1, strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1)):
    x = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    span = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, span, axis=(2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    y = np.einsum("ngcyxij,gkcij->ngkyx", windows, w.reshape(groups, -1, *w.shape[1:]))
    return y.reshape(len(x), len(w), *y.shape[3:])


@pytest.mark.parametrize(("left", "right"), SIGNS)
@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 1, 1), (1, 203, 3), (7, 64, 65), (29, 1539, 81), (131, 37, 270)]
)
def test_a_product_with_zero_points_is_exact(m, k, n, left, right, any_plan):
    feed = {"a": codes(left, m, k), "za": codes(left)}
    constants = {"b": codes(right, k, n), "zb": codes(right, n)}
    model = model_of([node("MatMulInteger", "a b za zb")], feed, constants)
    expected = centred(feed["a"], feed["za"]) @ centred(constants["b"], constants["zb"])
    np.testing.assert_array_equal(plumb.run(model, feed, device=any_plan)["y"], expected)


@pytest.mark.parametrize(("left", "right"), SIGNS)
@pytest.mark.parametrize("batch", [(2, 3), (3,), (2, 1), ()])
def test_a_product_of_two_inputs_broadcasts_its_batches(batch, left, right, any_plan):
    feed = {"a": codes(left, 2, 3, 9, 21), "b": codes(right, *batch, 21, 18)}
    feed |= {"za": codes(left), "zb": codes(right)}
    model = model_of([node("MatMulInteger", "a b za zb")], feed)
    expected = centred(feed["a"], feed["za"]) @ centred(feed["b"], feed["zb"])
    np.testing.assert_array_equal(plumb.run(model, feed, device=any_plan)["y"], expected)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("left", "right"), [(U8, I8), (I8, U8)])
@pytest.mark.parametrize(
    ("channels", "filters", "groups", "kernel", "window"),
    [
        (3, 17, 1, 7, {"strides": (2, 2), "pads": (3, 3, 3, 3)}),
        (1, 5, 1, 3, {"strides": (2, 2), "pads": (0, 1, 1, 0)}),
        (21, 70, 1, 1, {}),
        (16, 3, 1, 1, {"strides": (2, 1)}),
        (260, 33, 1, 3, {"pads": (1, 1, 1, 1)}),
        (8, 9, 1, 3, {"dilations": (2, 3), "pads": (2, 0, 1, 3)}),
        (24, 15, 3, 3, {"pads": (1, 1, 1, 1)}),
        (6, 4, 2, 2, {"pads": (1, 0, 0, 1)}),
        (37, 37, 37, 3, {"strides": (1, 2), "pads": (1, 1, 1, 1)}),
    ],
)
def test_a_convolution_is_exact(
    channels, filters, groups, kernel, window, left, right, has_zero_points, any_plan
):
    feed = {"x": codes(left, 2, channels, 9, 11)}
    constants = {"w": codes(right, filters, channels // groups, kernel, kernel)}
    constants |= {"zx": codes(left) * has_zero_points, "zw": codes(right) * has_zero_points}
    model = model_of([node("ConvInteger", "x w zx zw", group=groups, **window)], feed, constants)
    x, w = centred(feed["x"], constants["zx"]), centred(constants["w"], constants["zw"])
    got = plumb.run(model, feed, device=any_plan)["y"]
    np.testing.assert_array_equal(got, convolve(x, w, groups, **window))


def packed_model(dtype, depth, width, block, has_zero_points):
    """x [rows, depth] times weights in blocks, and the weights as floats."""
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    w = RNG.integers(low, high + 1, (depth, width))
    zero = RNG.integers(low, high + 1, (depth // block, width)) * has_zero_points
    scale = f32(2.0 ** RNG.integers(-2, 2, zero.shape))
    nodes = [
        node("DequantizeLinear", "q s z", "w", axis=0, block_size=block),
        node("MatMul", "x w"),
    ]
    constants = {"q": w.astype(dtype), "s": scale, "z": zero.astype(dtype)}
    model = model_of(nodes, {"x": f32(np.zeros((1, depth)))}, constants, open_sizes=True)
    return model, (w - zero.repeat(block, 0)) * scale.repeat(block, 0).astype(np.float64)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, I8, U8])
@pytest.mark.parametrize(
    ("depth", "width", "block"), [(16, 1, 16), (96, 67, 32), (800, 131, 800), (1152, 20, 128)]
)
def test_packed_weights_serve_any_number_of_rows(depth, width, block, dtype, has_zero_points):
    model, weights = packed_model(dtype, depth, width, block, has_zero_points)
    engine = plumb.build(model, device="cpu")
    for rows in (1, 2, 5, 9, 10, 41):
        # With these, and scales that are powers of two, fp32 rounds nothing.
        x = f32(RNG.integers(-4, 5, (rows, depth)))
        np.testing.assert_array_equal(engine.run({"x": x})["y"], x @ weights)
    assert engine.run({"x": f32(np.zeros((0, depth)))})["y"].shape == (0, width)


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]},
        {"kernel_shape": [2, 3], "pads": [0, 2, 1, 0], "dilations": [2, 1]},
        {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
    ],
)
def test_pooling_codes_takes_the_largest_of_each_window(dtype, channels_last, window, any_plan):
    feed = {"x": RNG.integers(0, 256, (2, 21, 19, 37)).astype(dtype)}
    order, back = ([0, 3, 1, 2], [0, 2, 3, 1]) if channels_last else ([0, 1, 2, 3],) * 2
    nodes = [
        node("Transpose", "x", "image", perm=order),
        node("MaxPool", "image", "pooled", **window),
        node("Transpose", "pooled", perm=back),
    ]
    model = model_of(nodes, feed)
    got = plumb.run(model, feed, device=any_plan)["y"]
    np.testing.assert_array_equal(got, run_in_onnxruntime(model, feed)["y"])


def test_an_image_is_padded_with_its_zero_point(any_plan):
    feed = {"x": f32(RNG.integers(-100, 100, (2, 3, 45, 61)))}
    constants = {"one": f32(1), "zero": U8(117), "w": RNG.integers(-60, 61, (8, 3, 5, 5), I8)}
    nodes = [
        node("QuantizeLinear", "x one zero", "q"),
        node("DequantizeLinear", "q one zero", "image"),
        node("DequantizeLinear", "w one", "filters"),
        node("Conv", "image filters", pads=[2, 1, 0, 3]),
    ]
    model = model_of(nodes, feed, constants)
    got = plumb.run(model, feed, device=any_plan)["y"]
    np.testing.assert_array_equal(got, run_in_onnxruntime(model, feed)["y"])


def residual_block():
    """Convolutions, a pool and a sum between Q/DQ pairs. Scales are powers of two, so that every
    runtime computes the same codes."""
    nodes, constants = [], {}

    def pair(x, scale, zero):
        constants.update({f"{x}_s": f32(scale), f"{x}_z": I8(zero)})
        nodes.append(node("QuantizeLinear", f"{x} {x}_s {x}_z", f"{x}_q"))
        nodes.append(node("DequantizeLinear", f"{x}_q {x}_s {x}_z", f"{x}_d"))
        return f"{x}_d"

    def conv(x, y, groups=1):
        constants[f"{y}_w"] = RNG.integers(-60, 61, (32, 32 // groups, 3, 3)).astype(I8)
        constants[f"{y}_ws"] = f32(2.0 ** RNG.integers(-10, -8, 32) * groups**0.6 // 2**-10 / 1024)
        nodes.append(node("DequantizeLinear", f"{y}_w {y}_ws", f"{y}_f", axis=0))
        nodes.append(node("Conv", f"{x} {y}_f", y, pads=[1] * 4, group=groups))
        return y

    first = pair(conv(pair("x", 2**-5, 3), "first"), 2**-5, -128)
    nodes.append(node("MaxPool", first, "pooled", kernel_shape=[3, 3], pads=[1] * 4))
    pooled = pair("pooled", 2**-5, -128)
    branch = pair(conv(pair(conv(pooled, "wise", 32), 2**-4, -9), "second"), 2**-3, 5)
    nodes.append(node("Add", f"{branch} {pooled}", "sum"))
    conv(pair("sum", 2**-3, -128), "y")
    feed = {"x": f32(RNG.normal(size=(2, 32, 9, 10)))}
    return model_of(nodes, feed, constants), feed


@pytest.mark.parametrize("fusion", [True, False])
def test_a_block_of_layers_gives_what_onnxruntime_gives(fusion, any_plan):
    model, feed = residual_block()
    got = plumb.run(model, feed, device=any_plan, fusion=fusion)["y"]
    assert distance(got, run_in_onnxruntime(model, feed)["y"]) < 1e-6


@pytest.mark.skipif(platform.machine() != "x86_64", reason="codes are multiplied as floats")
def test_only_codes_pass_between_the_layers_of_a_block():
    model, _ = residual_block()
    engine = plumb.build(model, device="cpu")
    kernels = engine.inspect().kernels
    assert [k.precision for k in products(engine)] == ["int8"] * 4
    # Between the first and the last, no kernel moves as much as a tensor of floats and its weights.
    activations, filters = 2 * 32 * 9 * 10, 32 * 32 * 9
    assert all(k.bytes < 4 * activations + filters for k in kernels[2:-1])


def projections(count, scales=None):
    """Dynamically quantised products of one input, each cut into heads."""
    feed, constants = {"x": f32(RNG.normal(size=(2, 5, 48)))}, {"heads": np.array([2, 5, 4, 8])}
    nodes = [node("DynamicQuantizeLinear", "x", "q s z")]
    for k in range(count):
        constants |= {f"w{k}": RNG.integers(-60, 61, (48, 32)).astype(I8), f"z{k}": I8(k)}
        constants |= {f"s{k}": f32(RNG.uniform(0.01, 0.02, scales or [32][: k % 2]))}
        nodes += [
            node("MatMulInteger", f"q w{k} z z{k}", f"sums{k}"),
            node("Cast", f"sums{k}", f"floats{k}", to=1),
            node("Mul", f"s s{k}", f"scale{k}"),
            node("Mul", f"floats{k} scale{k}", f"scaled{k}"),
            node("Reshape", f"scaled{k} heads", f"y{k}"),
        ]
    return model_of(nodes, feed, constants, outputs=" ".join(f"y{k}" for k in range(count))), feed


@pytest.mark.parametrize(("scales", "kernels"), [(None, 1), ((5, 1), 3)])
def test_projections_of_one_input_merge_unless_their_scales_run_along_rows(
    scales, kernels, any_plan
):
    model, feed = projections(3, scales)
    engine = plumb.build(model, device=any_plan)
    assert len(products(engine)) == kernels
    got = engine.run(feed)
    for name, expected in run_in_onnxruntime(model, feed).items():
        assert distance(got[name], expected) < 2e-7


@pytest.mark.parametrize(
    "options", [{"precision": "fp16"}, {"node_precisions": {"to_q": "fp16"}}, {"fusion": False}]
)
def test_a_scale_found_at_run_time_is_not_rounded_to_a_half(options, any_plan):
    feed = {"x": f32(RNG.normal(size=(7, 40)) * 1e-4)}
    nodes = [node("DynamicQuantizeLinear", "x", "q s z"), node("Mul", "s big")]
    model = model_of(nodes, feed, {"big": f32(1e6)}, outputs="y q")
    got = plumb.run(model, feed, device=any_plan, **{"precision": "fp16"} | options)
    expected = run_in_onnxruntime(model, feed)
    np.testing.assert_array_equal(got["q"], expected["q"])
    assert distance(got["y"], expected["y"]) < 1e-3


def test_a_model_of_halves_built_in_fp32_does_not_round_what_it_dequantises(any_plan):
    feed, scale = {"a": codes(U8, 6, 32)}, np.float16(0.0123)
    constants = {"w": codes(I8, 32, 8), "s": scale}
    nodes = [
        node("DequantizeLinear", "a s", "x"),
        node("DequantizeLinear", "w s", "weights"),
        node("MatMul", "x weights"),
    ]
    engine = plumb.build(model_of(nodes, feed, constants), device=any_plan, precision="fp32")
    assert plumb.check(engine, feed).passed
    nodes = [nodes[0], node("Sub", "x near")]
    near = (feed["a"] * np.float64(scale)).astype(np.float16)
    model = model_of(nodes, feed, {"s": scale, "near": near})
    got = plumb.run(model, feed, device=any_plan, precision="fp32")["y"]
    assert distance(got, feed["a"] * np.float64(scale) - near) < 0.02
