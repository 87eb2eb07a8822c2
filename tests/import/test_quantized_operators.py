"""Quantised operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import plumb
from quantized_models import distance, f32, model_of, node, run_in_onnxruntime

RNG = np.random.default_rng(14)
U8, I8 = np.uint8, np.int8


@pytest.fixture(
    params=["reference", "cpu", "cpu:gpu-plan", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def target(request):
    return request.param


def codes(*shape, dtype=U8):
    """Signed ones are small, since ONNX Runtime's sums of pairs saturate on some processors."""
    return RNG.integers(*((0, 256) if dtype == U8 else (-60, 61)), shape).astype(dtype)


def scales(*shape):
    return f32(RNG.uniform(0.01, 0.03, shape))


def normal(*shape):
    return f32(RNG.normal(size=shape))


def encodings(**sizes):
    """sa and za for a=0.02, and so on."""
    result = {f"s{name}": f32(size * 1.0137) for name, size in sizes.items()}
    return result | {f"z{name}": U8(RNG.integers(100, 150)) for name in sizes}


def on_codes(op, inputs, shapes, output_scale, **attributes):
    feed = {name: codes(*shape) for name, shape in zip("ab", shapes, strict=False)}
    constants = encodings(a=0.02, b=0.031, y=output_scale) | {"c": RNG.random(shapes[0]) < 0.5}
    return node(f"ms.QLinear{op}", inputs, **attributes), feed, constants


def convolution(op, shape, **attributes):
    constants = encodings(a=0.02, y=0.3) | {"w": codes(6, 2, 3, 3, dtype=I8), "sw": scales(6)}
    constants |= {"zw": np.zeros(6, I8), "bias": RNG.integers(-9000, 9000, 6).astype(np.int32)}
    one = node(op, "a sa za w sw zw sy zy bias", group=2, pads=[1, 0, 1, 2], **attributes)
    return one, {"a": codes(*shape)}, constants


def gemm(inputs, a, b, **attributes):
    constants = encodings(a=0.02, y=0.5) | {"b": codes(*b), "sb": scales(7), "zb": codes(7)}
    constants["c"] = RNG.integers(-9000, 9000, 7).astype(np.int32)
    return node("ms.QGemm", inputs, **attributes), {"a": codes(*a)}, constants


def by_columns(op, inputs, a):
    constants = encodings(a=0.02) | {"b": codes(19, 7), "sb": scales(7), "zb": codes(7)}
    return node(op, inputs), {"a": a}, constants | {"bias": normal(7)}


def n_bits(bits, zero_points, extra="", depth=40):
    constants = {"b": codes(5, 3, 2 * bits), "s": scales(5, 3), "bias": normal(5)}
    constants |= {"packed": codes(5, (3 * bits + 7) // 8), "real": normal(5, 3) + 7}
    constants["groups"] = RNG.permutation(np.arange(depth, dtype=np.int32) // 16)
    inputs = f"a b s {zero_points} {extra}"
    one = node("ms.MatMulNBits", inputs, K=depth, N=5, bits=bits, block_size=16)
    return one, {"a": normal(2, 3, depth)}, constants


def block_gather(data, scale_shape, zero_points=None, **attributes):
    constants = {"data": data, "s": scales(*scale_shape)}
    constants |= {} if zero_points is None else {"z": zero_points}
    one = node("ms.GatherBlockQuantized", " ".join(["data i", *list(constants)[1:]]), **attributes)
    return one, {"i": np.array([[0, -1, 17], [3, 3, 16]])}, constants


def nibbles(*shape):
    return RNG.integers(-8, 8, shape).astype(ml_dtypes.int4)


def attention(**attributes):
    constants = encodings(a=0.02) | {"w": codes(8, 24), "sw": scales(24) / 9, "zw": codes(24)}
    constants |= {"bias": normal(24), "lengths": np.int32([5, 3])}
    one = node("ms.QAttention", "a w bias sa sw lengths za zw", num_heads=2, **attributes)
    return one, {"a": codes(2, 5, 8)}, constants


def embedding():
    tables = {"w": codes(11, 8), "p": codes(6, 8), "t": codes(2, 8), "g": codes(8), "b": codes(8)}
    constants = tables | encodings(w=0.02, p=0.01, t=0.03, g=0.01, b=0.004)
    inputs = "ids kinds w p t g b - sw sp st sg sb zw zp zt zg zb"
    feed = {name: RNG.integers(0, n, (2, 5), np.int32) for name, n in [("ids", 11), ("kinds", 2)]}
    return node("ms.QEmbedLayerNormalization", inputs, "y lengths", epsilon=1e-5), feed, constants


UNARY, BINARY = "a sa za sy zy", "a sa za b sb zb sy zy"
IMAGE = [(2, 3, 7, 6)]
CASES = {
    "add": on_codes("Add", BINARY, [(4, 1, 9), (5, 9)], 0.0413),
    "add_without_a_zero_point": on_codes("Add", "a sa za b sb zb sy", [(90,), (90,)], 0.0171),
    "mul": on_codes("Mul", BINARY, [(4, 9), (9,)], 0.05),
    "sigmoid": on_codes("Sigmoid", UNARY, IMAGE, 0.009),
    "leaky_relu": on_codes("LeakyRelu", UNARY, IMAGE, 0.017, alpha=0.3),
    "average_pool": on_codes(
        "AveragePool", UNARY, IMAGE, 0.013, kernel_shape=[3, 2], pads=[1, 0, 1, 1], strides=[2, 1]
    ),
    "average_pool_channels_last": on_codes(
        "AveragePool", UNARY, IMAGE, 0.013, kernel_shape=[2, 2], channels_last=1
    ),
    "global_pool": on_codes("GlobalAveragePool", UNARY, IMAGE, 0.0057),
    "global_pool_channels_last": on_codes(
        "GlobalAveragePool", UNARY, IMAGE, 0.0057, channels_last=1
    ),
    "concat": on_codes("Concat", "sy zy a sa za b sb zb", [(3, 4), (3, 9)], 0.027, axis=-1),
    "where": on_codes("Where", f"c {BINARY}", [(6, 9), (6, 9)], 0.027),
    "conv": convolution("QLinearConv", (2, 4, 7, 6), strides=[2, 1]),
    "conv_channels_last": convolution("ms.QLinearConv", (2, 7, 6, 4), channels_last=1),
    "gemm": gemm("a sa za b sb zb c sy zy", (5, 19), (19, 7)),
    "gemm_to_floats": gemm("a sa za b sb zb c", (19, 5), (7, 19), transA=1, transB=1, alpha=0.7),
    "matmul_integer": by_columns("MatMulInteger", "a b za zb", codes(2, 5, 19)),
    "matmul_to_float": by_columns(
        "ms.MatMulIntegerToFloat", "a b sa sb za zb bias", codes(2, 5, 19)
    ),
    "dynamic_matmul": by_columns("ms.DynamicQuantizeMatMul", "a b sb zb bias", normal(2, 5, 19)),
    "2_bits": n_bits(2, "packed"),
    "4_bits": n_bits(4, "-", "- bias"),
    "4_bits_with_zero_points": n_bits(4, "packed"),
    "4_bits_with_float_zero_points": n_bits(4, "real"),
    "4_bits_in_shuffled_groups": n_bits(4, "-", "groups", depth=48),
    "8_bits": n_bits(8, "-"),
    "gather_int4": block_gather(nibbles(20, 40), (20, 3), block_size=16),
    "gather_int4_along_blocks": block_gather(
        nibbles(3, 40, 4), (3, 3, 4), nibbles(3, 3, 4), block_size=16, gather_axis=1
    ),
    "gather_packed": block_gather(codes(20, 24), (20, 3), block_size=16),
    "gather_packed_with_zero_points": block_gather(
        codes(20, 24), (20, 3), codes(20, 2), block_size=16
    ),
    "gather_bytes": block_gather(codes(20, 32), (20, 2), block_size=16, bits=8),
    "attention": attention(),
    "causal_attention": attention(unidirectional=1, scale=0.3),
    "embedding": embedding(),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_gives_what_onnxruntime_gives(name, target):
    one, feed, constants = CASES[name]
    model = model_of([one], feed, {k: v for k, v in constants.items() if k in one.input})
    expected = run_in_onnxruntime(model, feed)["y"]
    got = plumb.build(model, device=target).run(feed)["y"]
    assert len(np.unique(expected)) > 4
    if expected.dtype.kind == "f":
        assert distance(got, expected) < 1e-6
    else:
        assert got.dtype == expected.dtype
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(("opset", "axes"), [(13, (1,)), (11, (1, 2))])
def test_a_quantised_softmax_follows_the_opset_that_it_names(opset, axes, target):
    feed, constants = {"a": codes(2, 3, 5)}, encodings(a=0.02, y=1 / 256) | {"zy": U8(0)}
    model = model_of([node("ms.QLinearSoftmax", UNARY, axis=1, opset=opset)], feed, constants)
    powers = np.exp(feed["a"] * np.float64(constants["sa"]))
    expected = np.rint(powers / powers.sum(axes, keepdims=True) / constants["sy"])
    np.testing.assert_array_equal(plumb.build(model, device=target).run(feed)["y"], expected)


def test_a_quantised_mean_drops_its_axes(target):
    feed, constants = {"a": codes(4, 7, 5)}, encodings(a=0.02, y=0.0171)
    model = model_of([node("ms.QLinearReduceMean", UNARY, axes=[1], keepdims=0)], feed, constants)
    mean = (feed["a"].mean(1) - constants["za"]) * constants["sa"]
    expected = np.rint(mean / constants["sy"]) + constants["zy"]
    np.testing.assert_array_equal(plumb.build(model, device=target).run(feed)["y"], expected)


def test_a_quantised_lstm_is_the_lstm_of_its_dequantised_weights(target):
    feed = {"x": normal(5, 2, 6)}
    given = {"w": codes(2, 6, 12, dtype=I8), "sw": scales(2, 12), "zw": np.zeros((2, 12), I8)}
    given |= {
        "r": codes(2, 3, 12, dtype=I8),
        "sr": scales(2),
        "zr": I8([3, -2]),
        "b": normal(2, 24),
    }
    attributes = {"hidden_size": 3, "direction": "bidirectional"}
    lstm = node("ms.DynamicQuantizeLSTM", "x w r b - - - - sw zw sr zr", **attributes)
    w = given["w"] * given["sw"][:, None]
    r = (given["r"] - given["zr"][:, None, None]) * given["sr"][:, None, None]
    floats = {"w": w.swapaxes(1, 2), "r": r.swapaxes(1, 2), "b": given["b"]}
    expected = run_in_onnxruntime(
        model_of([node("LSTM", "x w r b", **attributes)], feed, floats), feed
    )
    got = plumb.build(model_of([lstm], feed, given), device=target).run(feed)["y"]
    assert distance(got, expected["y"]) < 2e-6
    assert distance(got, run_in_onnxruntime(model_of([lstm], feed, given), feed)["y"]) < 0.03


@pytest.mark.parametrize("fusion", [True, False])
def test_weights_that_the_graph_quantises_are_quantised_once(fusion, any_plan):
    feed = {"x": normal(3, 40)}
    constants = {"w": normal(40, 9), "sw": scales(9), "zw": np.zeros(9, I8)} | encodings(x=0.02)
    nodes = [
        node("QuantizeLinear", "x sx zx", "xq"),
        node("DequantizeLinear", "xq sx zx", "xd"),
        node("QuantizeLinear", "w sw zw", "wq"),
        node("DequantizeLinear", "wq sw zw", "wd"),
        node("MatMul", "xd wd"),
    ]
    model = model_of(nodes, feed, constants)
    engine = plumb.build(model, device=any_plan, fusion=fusion)
    assert distance(engine.run(feed)["y"], run_in_onnxruntime(model, feed)["y"]) < 1e-6
    assert not [kernel for kernel in engine.inspect().kernels if "to_wq" in kernel.sources]


@pytest.mark.parametrize("axis", [0, 1])
def test_blocks_of_activations_may_be_ragged(axis, target):
    shape = (3, 10) if axis == 0 else (11, 3)
    feed, constants = {"x": normal(11, 10) / 8}, {"s": scales(*shape), "z": nibbles(*shape)}
    nodes = [
        node("QuantizeLinear", "x s z", "q", axis=axis, block_size=4),
        node("DequantizeLinear", "q s z", axis=axis, block_size=4),
    ]
    model = model_of(nodes, feed, constants)
    got = plumb.build(model, device=target).run(feed)["y"]
    assert distance(got, run_in_onnxruntime(model, feed)["y"]) < 1e-7


def test_packed_weights_of_the_wrong_size_are_refused_by_name():
    one, feed, constants = n_bits(4, "-")
    model = model_of([one], feed, {"b": codes(5, 2, 8), "s": constants["s"]})
    with pytest.raises(plumb.ModelError, match=r"to_y.*MatMulNBits.*'b' is uint8\[5, 2, 8\]"):
        plumb.build(model, device="cpu")
