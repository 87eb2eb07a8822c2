"""Each older architecture's kernels, for each type, run on the GPU at hand."""

import numpy as np
import pytest

import plumb
from small_models import parse

pytestmark = pytest.mark.gpu

FEED = {"x": np.random.default_rng(0).standard_normal((2, 16, 9, 13), np.float32)}
OTHER_TACTICS = ["tactic:cu*", "tactic:tiled", "tactic:dot*"]


def convolution_and_attention():
    random = np.random.default_rng(1)
    return parse(
        """f (float[2, 16, 9, 13] x) => (float[2, 1, 117, 64] y) {
            image = Conv<pads = [1, 1, 1, 1]>(x, filters)
            positive = Relu(image)
            planes = Reshape(positive, shape)
            tokens = Transpose<perm = [0, 1, 3, 2]>(planes)
            queries = MatMul(tokens, weights)
            scores = MatMul(queries, planes)
            shares = Softmax<axis = -1>(scores)
            y = MatMul(shares, tokens)
        }""",
        filters=random.standard_normal((64, 16, 3, 3), np.float32) / 12,
        weights=random.standard_normal((64, 64), np.float32) / 32,
        shape=np.array([2, 1, 64, 117]),
    )


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("gpu", "precision", "quantized", "product"),
    [
        ("sm_75", "fp16", {}, "mma fp16"),
        ("sm_75", "fp16", {"precision": "int8"}, "mma int8"),
        ("sm_75", "fp16", {"weights": "int4"}, "int4"),
        ("sm_80", "bf16", {}, "mma bf16"),
        ("sm_89", "fp16", {"precision": "fp8"}, "mma fp8"),
        slow("sm_75", "bf16", {}, "fma bf16"),
        slow("sm_75", "fp32", {}, "fma fp32"),
        slow("sm_80", "tf32", {}, "mma fp32"),
        slow("sm_80", "fp16", {"precision": "int8"}, "mma int8"),
        slow("sm_86", "fp16", {"precision": "fp8"}, "mma fp16"),
        slow("sm_86", "bf16", {"weights": "int4"}, "int4"),
    ],
    ids=lambda value: "".join(value.values()) if isinstance(value, dict) else None,
)
def test_its_own_kernels_pass_check(gpu, precision, quantized, product):
    model = convolution_and_attention()
    if quantized:
        model = plumb.quantize(model, FEED, device="cpu", **quantized).model
    try:
        engine = plumb.build(model, as_gpu=gpu, precision=precision, disable=OTHER_TACTICS)
    except plumb.DeviceError as error:
        if "cannot run the code of" not in str(error):
            raise
        pytest.skip(str(error))

    kernels = engine.inspect().kernels
    assert not any("wgmma" in kernel.tactic for kernel in kernels)
    assert any(kernel.tactic.startswith("attention-") for kernel in kernels)
    last = [kernel for kernel in kernels if kernel.kind == "matmul"][-1]
    assert f"{last.tactic[:3]} {last.precision}".endswith(product)
    report = plumb.check(engine, FEED)
    assert report.passed, report
