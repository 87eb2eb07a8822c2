"""What quantisation costs is told from what a kernel gets wrong."""

import numpy as np
import pytest

import plumb
from quantized_models import f32, model_of, node

RNG = np.random.default_rng(41)
FEED = {"x": f32(RNG.normal(size=(40, 64)))}


def three_layers():
    constants = {f"w{k}": f32(RNG.normal(size=(64, 64)) / 8) for k in (1, 2, 3)}
    nodes = [
        node("MatMul", "x w1", "first"),
        node("Relu", "first", "a"),
        node("MatMul", "a w2", "second"),
        node("Tanh", "second", "b"),
        node("MatMul", "b w3"),
    ]
    return model_of(nodes, FEED, constants)


ORIGINAL = three_layers()


@pytest.fixture(scope="module")
def engine(device):
    """Its second layer is in fp8, which loses several times what int8 does."""
    pins = {"to_second": "fp8"}
    return plumb.build(ORIGINAL, device=device, precision="int8", node_precisions=pins, inputs=FEED)


def test_the_kernels_pass_against_the_quantised_graph(engine):
    assert plumb.check(engine, FEED).verdict == "passed"
    assert plumb.explain(engine, FEED).first_fault is None


def test_the_loss_is_put_down_to_the_layer_that_costs_most(engine):
    assert plumb.check(engine, FEED, reference_model=ORIGINAL).verdict == "failed"
    explanation = plumb.explain(engine, FEED, reference_model=ORIGINAL)
    assert (explanation.first_fault, explanation.cause) == ("to_second", "quantization")
    assert "wrong" not in str(explanation)


def test_a_loss_within_the_tolerance_is_no_fault(engine):
    explanation = plumb.explain(engine, FEED, reference_model=ORIGINAL, tolerance=0.2)
    assert (explanation.verdict, explanation.first_fault) == ("passed", None)


def test_a_wrong_result_of_a_quantised_model_is_not_put_down_to_quantisation(engine):
    right = engine.run(FEED)
    options = {"reference_model": ORIGINAL, "device": "cpu"}
    assert plumb.explain(engine.model, FEED, against=right, **options).cause == "quantization"
    wrong = {"y": np.roll(right["y"], 1, 0)}
    assert plumb.explain(engine.model, FEED, against=wrong, **options).cause == "wrong_kernel"


def test_check_calibrates_on_its_own_inputs():
    result = plumb.check(ORIGINAL, iter([FEED]), device="cpu", precision="int8")
    assert result.verdict == "passed"


def test_an_operator_on_codes_may_round_either_way_only_at_a_midpoint():
    a, b = np.meshgrid(*[np.arange(100, dtype=np.uint8)] * 2)
    constants = {"s": f32(0.1), "sy": f32(0.2), "z": np.uint8(0)}
    feed = {"a": a, "b": b}
    model = model_of([node("ms.QLinearAdd", "a s z b s z sy z")], feed, constants)

    def verdict(y):
        return plumb.check(model, feed, against={"y": y.astype(np.uint8)}, device="cpu").verdict

    assert verdict((a + b) // 2) == verdict((a + b + 1) // 2) == "passed"
    assert verdict((a + b) // 2 + (a == 7)) == "failed"
    assert plumb.check(model, feed, device="cpu").verdict == "passed"
