"""Products of integer codes are exact, and run in the matrix kernels."""

import numpy as np
import pytest

import plumb
from quantized_models import distance, f32, model_of, node

RNG = np.random.default_rng(24)


def large(*shape):
    """Codes whose products, all of one sign, soon add up to more than fp32 can count."""
    return RNG.integers(200, 256, shape).astype(np.uint8)


def matrix_kernels(engine, shapes=None):
    kernels = engine.inspect(shapes).kernels
    assert "fp64" not in [kernel.precision for kernel in kernels]
    return sum(kernel.name.startswith(("matmul", "conv")) for kernel in kernels)


def correlate(x, w, groups):
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.int64), w.shape[2], axis=2)
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    filters = w.astype(np.int64).reshape(groups, -1, *w.shape[1:])
    return np.einsum("ngcpt,gkct->ngkp", windows, filters).reshape(len(x), len(w), -1)


@pytest.mark.parametrize("precision", ["declared", "fp16", "bf16", "tf32", "fp16x3"])
@pytest.mark.parametrize("depth", [257, 1003, 9001])
def test_a_product_with_weights_is_exact_past_what_fp32_counts(depth, precision, any_plan):
    a, b = large(2, 33, depth), large(depth, 35)
    model = model_of([node("MatMulInteger", "a b z")], {"a": a}, {"b": b, "z": np.uint8(3)})
    engine = plumb.build(model, device=any_plan, precision=precision)
    np.testing.assert_array_equal(engine.run({"a": a})["y"], (a.astype(np.int64) - 3) @ b)
    assert matrix_kernels(engine) >= 1


def test_a_product_of_two_inputs_is_exact_at_any_length(any_plan):
    feeds = [{"a": large(2, 3, k), "b": large(k, 5)} for k in (1, 256, 257, 2000, 0)]
    model = model_of([node("MatMulInteger", "a b")], feeds[0], open_sizes=True)
    engine = plumb.build(model, device=any_plan)
    for feed in feeds:
        np.testing.assert_array_equal(engine.run(feed)["y"], feed["a"].astype(np.int64) @ feed["b"])
    assert matrix_kernels(engine) == 1


@pytest.mark.parametrize(
    ("channels", "groups", "taps"), [(3, 1, 7), (301, 1, 3), (400, 2, 5), (4, 4, 9), (2, 2, 700)]
)
def test_a_convolution_is_exact_past_what_fp32_counts(channels, groups, taps, any_plan):
    x, w = large(2, channels, taps + 6), large(4, channels // groups, taps)
    model = model_of([node("ConvInteger", "x w", group=groups)], {"x": x}, {"w": w})
    engine = plumb.build(model, device=any_plan, precision="fp16")
    np.testing.assert_array_equal(engine.run({"x": x})["y"], correlate(x, w, groups))
    # A few filters that each stand alone may be reduced as a pool is.
    assert matrix_kernels(engine) >= (channels > groups)


def test_weights_of_ordinary_sizes_need_only_one_kernel(any_plan):
    a, b = large(4, 3072), RNG.normal(0, 25, (3072, 16)).clip(-127, 127).astype(np.int8)
    model = model_of([node("MatMulInteger", "a b")], {"a": a}, {"b": b})
    engine = plumb.build(model, device=any_plan)
    np.testing.assert_array_equal(engine.run({"a": a})["y"], a.astype(np.int64) @ b)
    assert matrix_kernels(engine) == 1


def test_large_terms_that_cancel_between_dequantised_operands_leave_the_exact_rest(any_plan):
    half = RNG.integers(100, 128, (8, 2000))
    a, w = np.tile(large(3, 2000), 2), np.hstack([half, -half]).astype(np.int8)
    w[:, -1] += 1
    constants = {"w": w, "sa": f32(0.013), "sw": f32(RNG.uniform(0.01, 0.02, 8))}
    nodes = [
        node("DequantizeLinear", "a sa", "x"),
        node("DequantizeLinear", "w sw", "weights", axis=0),
        node("Gemm", "x weights", transB=1),
    ]
    engine = plumb.build(model_of(nodes, {"a": a}, constants), device=any_plan)
    expected = a[:, -1:] * np.float64(constants["sa"]) * constants["sw"]
    assert distance(engine.run({"a": a})["y"], expected) < 2e-7


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scale_may_vary_along_either_axis_of_either_operand(axis, any_plan):
    feed = {"a": large(6, 6)}
    constants = {"b": large(6, 6), "s": f32(RNG.uniform(0.01, 1, 6)), "z": large(6)}
    nodes = [
        node("DequantizeLinear", "a s z", "x", axis=axis),
        node("DequantizeLinear", "b s z", "w", axis=axis),
        node("Transpose", "w", "turned"),
        node("MatMul", "x turned"),
    ]
    scale, zero = (np.expand_dims(constants[k].astype(np.float64), 1 - axis) for k in "sz")
    expected = ((feed["a"] - zero) * scale) @ ((constants["b"] - zero) * scale).T
    got = plumb.build(model_of(nodes, feed, constants), device=any_plan).run(feed)["y"]
    assert distance(got, expected) < 3e-7


@pytest.mark.parametrize("fusion", [True, False])
def test_sums_are_not_stored_as_halves_before_they_are_scaled(fusion, any_plan):
    feed, constants = {"a": large(4, 200)}, {"b": large(200, 8), "s": f32(2**-10)}
    nodes = [
        node("MatMulInteger", "a b", "sums"),
        node("Cast", "sums", "floats", to=1),
        node("Mul", "floats s"),
    ]
    model = model_of(nodes, feed, constants)
    engine = plumb.build(model, device=any_plan, precision="fp16", fusion=fusion, overflow="error")
    assert (
        distance(engine.run(feed)["y"], feed["a"].astype(np.int64) @ constants["b"] / 1024) < 1e-3
    )


def test_operators_on_codes_give_the_same_codes_at_every_precision(any_plan):
    feed = {"a": RNG.integers(0, 256, (300, 32)).astype(np.uint8)}
    constants = {"w": RNG.integers(0, 256, (32, 32)).astype(np.uint8), "z": np.uint8(128)}
    constants |= {"s": f32(0.0213), "sy": f32(0.31), "sz": f32(0.437)}
    nodes = [
        node("QLinearMatMul", "a s z w s z sy z", "b"),
        node("QLinearMatMul", "b sy z w s z sy z", "c"),
        node("ms.QLinearAdd", "b sy z c sy z sz z"),
    ]
    model = model_of(nodes, feed, constants)
    results = [
        plumb.run(model, feed, device=any_plan, precision=p) for p in ("fp32", "fp16", "bf16")
    ]
    assert len(np.unique(results[0]["y"])) > 100
    for result in results[1:]:
        np.testing.assert_array_equal(result["y"], results[0]["y"])


def test_without_a_kernel_for_codes_the_gpu_multiplies_them_as_halves():
    x, w = large(1, 4, 9, 9), large(6, 2, 3, 3)
    model = model_of([node("ConvInteger", "x w", group=2)], {"x": x}, {"w": w})
    kernels = plumb.inspect(model, device="cpu:gpu-plan", precision="fp32").kernels
    assert [k.precision for k in kernels if k.name.startswith("conv")] == ["fp16"]
