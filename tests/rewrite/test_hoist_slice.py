"""Computing only the rows that a slice keeps changes no result, and no verdict."""

import numpy as np
import pytest

import plumb
from quantized_models import f32, model_of, node

RNG = np.random.default_rng(5)


def test_a_slice_may_leave_nothing_of_an_axis_of_one_row():
    feed = {"x": f32(RNG.normal(0, 1, (1, 6, 20)))}
    constants = {"w": f32(RNG.normal(0, 1, (20, 20))), "one": np.int64([1])}
    model = model_of([node("MatMul", "x w", "h"), node("Slice", "h one one")], feed, constants)
    assert plumb.run(model, feed)["y"].shape == (0, 6, 20)


@pytest.mark.parametrize("seed", range(8))
def test_check_passes_codes_that_were_computed_for_one_token_alone(seed):
    rng = np.random.default_rng(seed)
    feed = {"x": f32(rng.normal(0, 1, (2, 6, 64)))}
    constants = {"s": f32(4 / 127), "z": np.int8(0), "ws": f32(0.003), "first": np.int64(0)}
    constants["u"] = f32(rng.normal(0, 0.125, (64, 64)))
    nodes = [node("MatMul", "x u", "h"), node("Tanh", "h", "r0")]
    for k in range(2):
        constants[f"w{k}"] = rng.integers(-100, 100, (64, 64)).astype(np.int8)
        nodes += [
            node("QuantizeLinear", f"r{k} s z", f"q{k}"),
            node("DequantizeLinear", f"q{k} s z", f"d{k}"),
            node("DequantizeLinear", f"w{k} ws z", f"v{k}"),
            node("MatMul", f"d{k} v{k}", f"m{k}"),
            node("Gelu", f"m{k}", f"r{k + 1}"),
        ]
    model = model_of([*nodes, node("Gather", "r2 first", axis=1)], feed, constants)
    engine = plumb.build(model, precision="bf16", device="cpu")
    assert "hoist-slice" in [rewrite.rule for rewrite in engine.inspect().rewrites]
    assert plumb.check(engine, feed).verdict == "passed"
