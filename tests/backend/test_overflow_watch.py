"""Each kind of kernel flags one element that overflows, and nothing that only comes close."""

import numpy as np
import pytest

import plumb
from small_models import parse

FAMILIES = ["wgmma*", "mma*", "tiled", "dot*", "depthw*"]
FAMILIES += ["cublaslt-*", "cublaslt+*", "cudnn-*", "cudnn+*"]


def halves(shape, fill=0.0):
    return np.full(shape, fill, np.float16)


def tensor(shape):
    return f"float16[{', '.join(map(str, shape))}]"


def product(rows, terms, columns):
    """Only the last element of the result is not 0: it is twice the input's last."""
    weights = halves((terms, columns))
    weights[-1, -1] = 2
    return parse(
        f"f ({tensor([rows, terms])} x) => ({tensor([rows, columns])} y) {{ y = MatMul(x, w) }}",
        w=weights,
    )


def convolution(channels, groups):
    """The same, channels-last, as the libraries need it."""
    weights = halves((channels, channels // groups, 3, 3))
    weights[-1, -1, 1, 1] = 2
    image = tensor([2, 29, 31, channels])
    return parse(
        f"""f ({image} x) => ({image} y) {{
            planes = Transpose<perm = [0, 3, 1, 2]>(x)
            sums = Conv<pads = [1, 1, 1, 1], group = {groups}>(planes, w)
            y = Transpose<perm = [0, 2, 3, 1]>(sums)
        }}""",
        w=weights,
    )


def overflows(engine, last):
    """Whether the watch fires for zeros that end in `last`. The kernels must agree."""
    x = halves(engine.inputs[0].shape)
    x.flat[-1] = last
    context = engine.create_context()
    # The third call replays a CUDA graph.
    results = [context.run({"x": x})["y"] for _ in range(3)]
    assert context.overflow_counts.detected == (3 if np.isinf(results[-1]).any() else 0)
    return context.overflow_counts.detected > 0


def build_with(model, family, *also_off):
    off = [f"tactic:{glob}" for glob in [*FAMILIES, *also_off] if glob != family]
    engine = plumb.build(model, device="cuda", overflow="warn", disable=off)
    tactics = [k.tactic for k in engine.inspect().kernels if k.kind in ("conv", "matmul")]
    if not tactics[0].startswith(family.rstrip("*")):
        pytest.skip(f"this GPU has no {family} for the model")
    return engine


@pytest.mark.parametrize("model", [product(70, 64, 40), convolution(8, 1), convolution(8, 8)])
def test_a_product_flags_one_element(model, any_plan):
    engine = plumb.build(model, device=any_plan, overflow="warn")
    assert not overflows(engine, 32752)
    assert overflows(engine, 32768)
    assert overflows(engine, -40000)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("model", "family", "also_off"),
    [
        (product(333, 256, 264), "wgmma*", ["*split*"]),
        (product(333, 256, 67), "wgmma*", ["*split*"]),
        (product(16, 8192, 256), "wgmma*", []),
        (product(333, 256, 264), "mma*", ["*split*"]),
        (product(333, 256, 67), "mma*", []),
        (product(16, 8192, 256), "mma*", []),
        (convolution(64, 1), "mma*", []),
        (product(333, 256, 264), "cublaslt-*", []),
        (product(333, 256, 264), "cublaslt+*", []),
        (product(333, 256, 264), "tiled", []),
        (product(3, 256, 264), "dot*", []),
        (convolution(64, 1), "wgmma*", []),
        (convolution(64, 1), "cudnn-*", []),
        (convolution(64, 64), "depthw*", []),
    ],
)
def test_each_family_of_tactics_flags_one_element(model, family, also_off):
    engine = build_with(model, family, *also_off)
    assert not overflows(engine, 32752)
    assert overflows(engine, 32768)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["wgmma*", "cublaslt-*"])
def test_a_mask_that_a_product_adds_is_no_overflow(family):
    model = parse(
        """f (float16[333, 256] x, float16[333, 264] mask) => (float16[333, 264] y) {
            sums = MatMul(x, w) y = Add(sums, mask)
        }""",
        w=halves((256, 264), 1),
    )
    mask = np.triu(halves((333, 264), -np.inf), 1)
    context = build_with(model, family).create_context()
    context.run({"x": halves((333, 256), 1), "mask": mask})
    assert context.overflow_counts.detected == 0
    context.run({"x": halves((333, 256), 256), "mask": mask})
    assert context.overflow_counts.detected == 1


@pytest.mark.gpu
@pytest.mark.parametrize("off", [["wgmma*", "*x2", "*x4"], ["*-w?x?"]])
def test_attention_gives_the_largest_half_though_its_rounded_weights_pass_one(off):
    """All keys but the first have a weight just over 1/2, which fp16 rounds up by nearly 2^-11."""
    heads = tensor([1, 2, 128, 64])
    model = parse(
        f"""f ({heads} q, {heads} k, {heads} v) => ({heads} y) {{
            keys = Transpose<perm = [0, 1, 3, 2]>(k)
            scores = MatMul(q, keys) weights = Softmax(scores) y = MatMul(weights, v)
        }}"""
    )
    q, k = halves((1, 2, 128, 64)), halves((1, 2, 128, 64))
    score = np.log(0.5 + 1.1 * 2**-12)
    q[..., :2] = 1
    k[:, :, 1:, 0] = score
    k[:, :, 1:, 1] = score - np.float64(np.float16(score))
    # Those that split the keys among warps would weigh them otherwise.
    switches = [f"tactic:attention-{glob}" for glob in [*off, "fp32*"]]
    engine = plumb.build(model, device="cuda", disable=switches)
    context = engine.create_context()
    np.testing.assert_array_equal(context.run({"q": q, "k": k, "v": q * 0 + 65504})["y"], 65504)
    assert context.overflow_counts.recovered == 1
