"""The verdict must see the codes that the engine really chose."""

import numpy as np
import pytest

import plumb
from quantized_models import model_of, node

RNG = np.random.default_rng(11)


@pytest.mark.parametrize(("codes", "zero"), [(np.int8, 0), (np.uint8, 128)])
def test_a_tap_gives_the_codes_that_a_product_read(codes, zero, any_plan):
    """One plan or the other stores these with the other sign. None rounds `h` to a half."""
    feed = {"x": RNG.normal(0, 1, (256, 32)).astype(np.float16)}
    constants = {"u": RNG.normal(0, 0.2, (32, 32)).astype(np.float16), "s": np.float16(2**-5)}
    constants |= {"z": codes(zero), "w": np.eye(32, dtype=np.int8), "one": np.float16(1)}
    nodes = [
        node("MatMul", "x u", "h"),
        node("QuantizeLinear", "h s z", "q"),
        node("DequantizeLinear", "q s z", "a"),
        node("DequantizeLinear", "w one", "b"),
        node("MatMul", "a b"),
    ]
    engine = plumb.build(model_of(nodes, feed, constants), device=any_plan)
    got = engine.run(feed, taps=["q"])
    assert got["q"].dtype == codes
    np.testing.assert_array_equal(got["q"].astype(int) - zero, got["y"] * 32)
    context = engine.create_context()
    context.tap("q", statistics_only=True)
    context.run(feed)
    assert context.tap_statistics("q").max == got["q"].max()
    assert plumb.check(engine, feed).verdict == "passed"
