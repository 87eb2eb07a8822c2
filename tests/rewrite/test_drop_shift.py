"""A norm subtracts a bias again only if the bias is the same all along the norm's axes."""

import numpy as np
import pytest

import plumb
from small_models import parse


@pytest.mark.parametrize(
    ("bias_shape", "dropped"), [((4,), False), ((3, 4), False), ((3, 1), True)]
)
def test_a_bias_is_dropped_only_if_it_is_constant_across_the_norm(bias_shape, dropped):
    random = np.random.default_rng(0)
    x, w, b = (random.normal(size=s).astype(np.float32) for s in ((3, 5), (5, 4), bias_shape))
    model = parse(
        """f (float[3, 5] x) => (float[3, 4] y) {
            product = MatMul(x, w)
            biased = Add(product, b)
            y = LayerNormalization(biased, gain)
        }""",
        w=w,
        b=b,
        gain=np.ones(4, np.float32),
    )
    engine = plumb.build(model, device="cpu")
    assert any(rewrite.rule == "drop-shift" for rewrite in engine.inspect().rewrites) == dropped
    biased = x.astype(np.float64) @ w + b
    centred = biased - biased.mean(1, keepdims=True)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(engine.run({"x": x})["y"], expected, atol=1e-5)
