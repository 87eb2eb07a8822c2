"""Whole models of float8, dynamic int8 and packed weights. Kernels are tested in cuda/."""

import ml_dtypes
import numpy as np
import pytest

import plumb
from quantized_models import distance, f32, model_of, node, run_in_onnxruntime

RNG = np.random.default_rng(14)
E4M3 = ml_dtypes.float8_e4m3fn
GPU_PLANS = ["cpu:gpu-plan", pytest.param("cuda", marks=pytest.mark.gpu)]


def product_of_codes(x, w, op="MatMul", **attributes):
    feed = {"x": f32(x)}
    nodes = [
        node("QuantizeLinear", "x one zero", "q"),
        node("DequantizeLinear", "q one zero", "a"),
        node("DequantizeLinear", "w one zero", "b"),
        node(op, "a b", **attributes),
    ]
    return model_of(nodes, feed, {"w": w, "one": f32(1), "zero": w.dtype.type(0)}), feed


def packed_product(depth, width, size=1.0):
    """x [rows, depth] times int4 weights of about this size, and those weights as floats."""
    codes = RNG.integers(-8, 8, (depth, width))
    zero = RNG.integers(-2, 2, (depth // 32, width))
    scale = f32(RNG.uniform(0.1, 0.3, zero.shape) * size)
    nodes = [node("DequantizeLinear", "q s z", "w", axis=0, block_size=32), node("MatMul", "x w")]
    constants = {"q": codes.astype(ml_dtypes.int4), "s": scale, "z": zero.astype(ml_dtypes.int4)}
    model = model_of(nodes, {"x": f32(np.zeros((1, depth)))}, constants, open_sizes=True)
    return model, (codes - zero.repeat(32, 0)) * scale.repeat(32, 0).astype(np.float64)


@pytest.mark.parametrize("device", GPU_PLANS)
@pytest.mark.parametrize(("signs", "allowed"), [(np.positive, 5e-4), (np.abs, 4e-3)])
def test_a_long_sum_of_float8_is_as_good_as_a_short_one(signs, allowed, device):
    x, w = (signs(RNG.normal(0, 60, shape)).astype(E4M3) for shape in [(70, 8208), (8208, 72)])
    model, feed = product_of_codes(x, w)
    engine = plumb.build(model, device=device)
    assert distance(engine.run(feed)["y"], x.astype(float) @ w.astype(float)) < allowed
    assert plumb.check(engine, feed).passed


@pytest.mark.parametrize(("dtype", "least", "most"), [(E4M3, 5e-4, 3e-3), (np.int8, 0, 1e-5)])
def test_only_float8_sums_have_a_floor_of_their_own(dtype, least, most):
    x, w = (RNG.normal(0, 20, shape).astype(dtype) for shape in [(9, 256), (256, 24)])
    model, feed = product_of_codes(x, w)
    assert least <= plumb.check(model, feed, device="cpu").outputs["y"].l2_floor < most


@pytest.mark.parametrize("device", GPU_PLANS)
@pytest.mark.parametrize("off", ["tactic:packed-*", "tactic:expand*"])
@pytest.mark.parametrize(("precision", "allowed"), [("fp32", 1e-6), ("fp16", 1e-3), ("bf16", 8e-3)])
def test_packed_weights_serve_few_rows_and_many(precision, allowed, off, device):
    model, weights = packed_product(160, 72)
    disable = [off, "tactic:tiled"] if device == "cuda" else []
    engine = plumb.build(model, device=device, precision=precision, disable=disable)
    for rows in (1, 43):
        x = f32(RNG.normal(size=(rows, 160)))
        assert distance(engine.run({"x": x})["y"], x @ weights) < allowed


@pytest.mark.parametrize("size", [1e-8, 1e6])
def test_weights_that_fp16_cannot_hold_are_not_expanded_to_it(size):
    model, _ = packed_product(64, 40, size)
    kernels = plumb.inspect(model, device="cpu:gpu-plan", precision="fp16").kernels
    assert len(kernels) == 1, "the input is multiplied as fp32, and so needs no conversion"


@pytest.mark.parametrize("device", GPU_PLANS)
def test_float8_patches_are_multiplied_without_padding_their_channels(device):
    x, w = (RNG.integers(-2, 3, shape) for shape in [(2, 3, 32, 48), (24, 3, 16, 16)])
    model, feed = product_of_codes(x, w.astype(E4M3), "Conv", strides=[16, 16])
    engine = plumb.build(model, device=device)
    expected = np.einsum("ncyixj,kcij->nkyx", x.reshape(2, 3, 2, 16, 3, 16), w)
    np.testing.assert_array_equal(engine.run(feed)["y"], expected)
    assert sum(k.flops for k in engine.inspect().kernels) == 2 * expected.size * w[0].size


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("size", "kernels"), [(0.01, 0), (30, 1)])
def test_a_factor_joins_attention_only_if_quantised_queries_fit_fp16(size, kernels, dynamic):
    nodes = [
        node("Tanh", "x", "bounded"),
        node("DynamicQuantizeLinear", "bounded", "q s z")
        if dynamic
        else node("QuantizeLinear", "bounded s z", "q"),
        node("DequantizeLinear", "q s z", "a"),
        node("DequantizeLinear", "w size", "b"),
        node("MatMul", "a b", "projected"),
        node("Split", "projected", "queries k v", axis=-1, num_outputs=3),
        node("Mul", "queries factor", "scaled"),
        node("Attention", "scaled k v"),
    ]
    constants = {"w": RNG.integers(-127, 128, (64, 96), np.int8), "size": f32(size)}
    constants |= {"factor": f32(0.01)} | ({} if dynamic else {"s": f32(1 / 127), "z": np.int8(0)})
    model = model_of(nodes, {"x": f32(np.zeros((1, 2, 9, 64)))}, constants, opset=23)
    plan = plumb.inspect(model, device="cpu:gpu-plan", precision="fp16")
    assert sum(k.sources == ["to_queries", "to_scaled"] for k in plan.kernels) == kernels


@pytest.mark.parametrize("device", GPU_PLANS)
def test_one_kernel_quantises_a_large_tensor_to_its_own_range(device):
    nodes = [node("DynamicQuantizeLinear", "x", "q s z")]
    model = model_of(nodes, {"x": f32(np.zeros((1, 1)))}, outputs="q s z", open_sizes=True)
    engine = plumb.build(model, device=device, opt_shapes={"x": (128, 768)})
    assert len(engine.inspect().kernels) == 1
    for shape in [(3, 5), (127, 769), (1001, 403)]:
        feed = {"x": f32(RNG.normal(1, 2, shape))}
        got = engine.run(feed)
        for name, expected in run_in_onnxruntime(model, feed).items():
            np.testing.assert_array_equal(got[name], expected)
