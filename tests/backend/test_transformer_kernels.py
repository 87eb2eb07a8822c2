"""Whole layers of windowed attention, and TF32 products. The kernels are tested in cuda/."""

import numpy as np
import pytest

import plumb
from small_models import parse

RNG = np.random.default_rng(16)
DEVICES = ["cpu", "cpu:gpu-plan", pytest.param("cuda", marks=pytest.mark.gpu)]


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float16).astype(np.float32)


def attend(scores, v):
    weights = np.exp(scores.astype(np.float64) - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def error(got, exact):
    return np.abs(got - exact).max() / np.abs(exact).max()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "allowed"), [("fp32", 1e-5), ("fp16", 1e-3)])
def test_the_masks_of_shifted_windows_are_not_copied_for_each_image(device, precision, allowed):
    mask = np.where(RNG.random((1, 3, 1, 17, 17)) < 0.4, -100, 0) + normal(1, 3, 2, 17, 17)
    model = parse(
        """g (float[12, 2, 17, 8] q, float[12, 2, 17, 8] k, float[12, 2, 17, 8] v)
            => (float[12, 2, 17, 8] y) {
            keys = Transpose<perm = [0, 1, 3, 2]>(k)
            scores = MatMul(q, keys)
            by_image = Reshape(scores, images)
            masked = Add(by_image, mask)
            by_window = Reshape(masked, windows)
            weights = Softmax(by_window)
            y = MatMul(weights, v)
        }""",
        mask=mask.astype(np.float32),
        images=np.array([4, 3, 2, 17, 17]),
        windows=np.array([12, 2, 17, 17]),
    )
    q, k, v = (normal(12, 2, 17, 8) for _ in range(3))
    engine = plumb.build(model, device=device, precision=precision)
    conversions = 3 if precision == "fp16" else 0
    assert engine.inspect().kernels[conversions].kind == "attention"
    exact = attend(q @ k.swapaxes(2, 3) + np.tile(mask[0], (4, 1, 1, 1)), v)
    assert error(engine.run({"q": q, "k": k, "v": v})["y"], exact) < allowed


@pytest.mark.parametrize("device", DEVICES[1:])
def test_a_bias_by_row_and_by_column_is_never_stored(device):
    rows, columns = normal(24, 13) / 8, normal(24, 15) / 8
    model = parse(
        """g (float[2, 195, 24] q, float[2, 195, 24] k, float[2, 195, 24] v)
            => (float[2, 195, 24] y) {
            keys = Transpose<perm = [0, 2, 1]>(k)
            product = MatMul(q, keys)
            scores = Mul(product, scale)
            on_grid = Reshape(scores, grid)
            by_row = MatMul(q, rows)
            by_column = MatMul(q, columns)
            tall = Unsqueeze(by_row, three)
            wide = Unsqueeze(by_column, two)
            half_biased = Add(on_grid, tall)
            biased = Add(half_biased, wide)
            flat = Reshape(biased, square)
            weights = Softmax(flat)
            y = MatMul(weights, v)
        }""",
        rows=rows,
        columns=columns,
        scale=np.float32(0.2),
        grid=np.array([2, 195, 13, 15]),
        square=np.array([2, 195, 195]),
        two=np.array([2]),
        three=np.array([3]),
    )
    q, k, v = (normal(2, 195, 24) for _ in range(3))
    engine = plumb.build(model, device=device, precision="fp16")
    assert any(rewrite.id.startswith("bias-as-columns") for rewrite in engine.inspect().rewrites)
    bias = (q @ rows)[..., None] + (q @ columns)[..., None, :]
    exact = attend(0.2 * q @ k.swapaxes(1, 2) + bias.reshape(2, 195, 195), v)
    assert error(engine.run({"q": q, "k": k, "v": v})["y"], exact) < 2e-3


def test_a_mask_by_row_that_a_product_makes_stays_a_bias():
    columns = normal(24, 15) / 8
    model = parse(
        """g (float[2, 195, 24] q, float[2, 195, 24] k, float[2, 195, 24] v,
              float[2, 195, 13, 2] masks) => (float[2, 195, 24] y) {
            keys = Transpose<perm = [0, 2, 1]>(k)
            product = MatMul(q, keys)
            scores = Mul(product, scale)
            tall = MatMul(masks, halves)
            by_column = MatMul(q, columns)
            wide = Unsqueeze(by_column, two)
            on_grid = Add(tall, wide)
            bias = Reshape(on_grid, square)
            biased = Add(scores, bias)
            weights = Softmax(biased)
            y = MatMul(weights, v)
        }""",
        halves=np.full((2, 1), 0.5, np.float32),
        columns=columns,
        scale=np.float32(0.2),
        square=np.array([2, 195, 195]),
        two=np.array([2]),
    )
    q, k, v = (normal(2, 195, 24) for _ in range(3))
    masks = np.zeros((2, 195, 13, 2), np.float32)
    masks[:, :, 9:] = -np.inf
    engine = plumb.build(model, device="cpu:gpu-plan", precision="fp16")
    bias = masks[..., :1] + (q @ columns)[..., None, :]
    exact = attend(0.2 * q @ k.swapaxes(1, 2) + bias.reshape(2, 195, 195), v)
    assert error(engine.run({"q": q, "k": k, "v": v, "masks": masks})["y"], exact) < 2e-3


@pytest.mark.gpu
@pytest.mark.parametrize("constant", [True, False])
def test_tf32_rounds_both_operands_to_the_nearest(constant):
    """Tensor cores by themselves would cut 1 + 0.75 ulp down to 1."""
    ulp = 2.0**-10
    x = np.full((256, 256), 1 + 0.75 * ulp, np.float32)
    w = np.eye(256, dtype=np.float32) * x
    graph = "g (float[256, 256] x{}) => (float[256, 256] y) {{ y = Gemm<transB = 1>(x, w) }}"
    model = parse(graph.format(""), w=w) if constant else parse(graph.format(", float[256, 256] w"))
    rivals = [f"tactic:{name}" for name in ("cu*", "fma*", "dot*", "tiled")]
    engine = plumb.build(model, device="cuda", precision="tf32", disable=rivals)
    y = engine.run({"x": x} if constant else {"x": x, "w": w})["y"]
    assert (y == np.float32((1 + ulp) ** 2)).all()
