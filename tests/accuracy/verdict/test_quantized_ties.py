"""The verdict must see the codes that the engine really chose."""

import numpy as np
import pytest

import plumb
from quantized_models import f32, model_of, node


@pytest.mark.parametrize(("codes", "zero"), [(np.int8, 0), (np.uint8, 128)])
def test_a_tap_gives_the_codes_that_a_product_read(codes, zero, any_plan):
    """One plan or the other stores these with the other sign. None rounds `h` to a half."""
    rng = np.random.default_rng(11)
    feed = {"x": rng.normal(0, 1, (256, 32)).astype(np.float16)}
    constants = {"u": rng.normal(0, 0.2, (32, 32)).astype(np.float16), "s": np.float16(2**-5)}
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


def deep_network(feed, layer=None, shift=0.0):
    """`shift` is added to that layer's results, in steps."""
    rng, width, depth = np.random.default_rng(1), feed["r0"].shape[1], 8
    constants = {"s": f32(4 / 127), "z": np.int8(0), "ws": f32(3 * width**-0.5 / 127)}
    nodes = []
    for k in range(depth):
        constants[f"w{k}"] = np.clip(rng.normal(0, 55, (width, width)), -127, 127).astype(np.int8)
        constants[f"b{k}"] = f32(rng.normal(0, 0.1, width) + (k == layer) * shift * constants["s"])
        nodes += [
            node("QuantizeLinear", f"r{k} s z", f"q{k}"),
            node("DequantizeLinear", f"q{k} s z", f"d{k}"),
            node("DequantizeLinear", f"w{k} ws z", f"v{k}"),
            node("MatMul", f"d{k} v{k}", f"m{k}"),
            node("Add", f"m{k} b{k}", f"a{k}"),
            node("Relu", f"a{k}", f"r{k + 1}"),
        ]
    return model_of(nodes, feed, constants, outputs=f"r{depth}")


def test_a_layer_that_truncates_its_codes_fails_beneath_a_floor_of_flips():
    feed = {"r0": f32(np.random.default_rng(0).normal(0, 1, (32, 64)))}
    right, truncating = deep_network(feed), deep_network(feed, 1, -0.5)
    assert plumb.check(right, feed, precision="fp16", device="cpu").verdict == "passed"
    report = plumb.check(truncating, feed, precision="fp16", device="cpu", reference_model=right)
    assert report.verdict == "failed"
    assert "node 'to_q2' gave codes that no rounding explains" in report.outputs["r8"].verdict


def test_a_fault_after_the_last_quantiser_fails_there_too():
    feed = {"r0": f32(np.random.default_rng(0).normal(0, 1, (32, 64)))}
    shifted = deep_network(feed, 7, 2.0)
    # Codes at midpoints, which the two round differently.
    right = deep_network(feed, 0, 0.005)
    report = plumb.check(shifted, feed, precision="fp16", device="cpu", reference_model=right)
    assert (report.verdict, len(report.cases[0].ties)) == ("failed", 1)
