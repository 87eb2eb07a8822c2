"""cuBLASLt is held to the same contract as Plumb's own kernels."""

import numpy as np
import pytest

import plumb
from small_models import parse

pytestmark = pytest.mark.gpu

OTHER_TACTICS = ["tactic:*mma*", "tactic:tiled", "tactic:dot*", "tactic:cublaslt+*"]


@pytest.mark.parametrize(("precision", "step"), [("fp16", 2.0**-10), ("bf16", 2.0**-7)])
def test_a_bias_that_cancels_the_sum_is_not_rounded(precision, step):
    """Each sum is 255 + 2^-5, which no half holds. The bias leaves between 1 and 2 of it."""
    weights = np.ones((256, 264), np.float32)
    weights[0] = 2.0**-5
    left = 1 + np.arange(264) % 32 / 32
    model = parse(
        """f (float[3, 111, 256] x) => (float[3, 111, 264] y) {
            sums = MatMul(x, weights) shifted = Add(sums, bias) positive = Relu(shifted)
            y = MatMul(positive, identity)
        }""",
        weights=weights,
        bias=(left - weights.sum(0)).astype(np.float32),
        identity=np.eye(264, dtype=np.float32),
    )
    engine = plumb.build(
        model,
        device="cuda",
        precision=precision,
        node_precisions={"*": precision},
        disable=OTHER_TACTICS,
    )
    products = [kernel for kernel in engine.inspect().kernels if kernel.kind == "matmul"]
    assert products[0].tactic.startswith("cublaslt-")
    assert products[0].precision == precision
    for _ in range(3):
        y = engine.run({"x": np.ones((3, 111, 256), np.float32)})["y"]
        np.testing.assert_allclose(y, np.broadcast_to(left, y.shape), rtol=0, atol=step)
