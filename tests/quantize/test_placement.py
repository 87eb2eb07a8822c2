"""What lies between quantised layers: codes in a convolutional network, and halves on a GPU."""

import numpy as np
import onnx
import pytest

import plumb
from quantized_models import distance, f32, model_of, node, run_in_onnxruntime

RNG = np.random.default_rng(7)
FEED = {"x": f32(RNG.normal(size=(8, 16, 8, 8)))}


def convolutional(nodes, outputs="y", **given):
    """Each weight that the nodes name is a 1x1 filter; "wide" takes 32 channels."""
    names = {name for n in nodes for name in n.input if name.startswith("w")}
    shapes = {name: (16, 32 if name == "wide" else 16, 1, 1) for name in sorted(names)}
    weights = {name: f32(RNG.normal(size=shape) / 4) for name, shape in shapes.items()}
    return model_of(nodes, FEED, weights | given, outputs=outputs)


RESIDUAL = [
    node("Conv", "x w0", "c0"),
    node("Relu", "c0", "r0"),
    node("MaxPool", "r0", "pool", kernel_shape=[2, 2]),
    node("Conv", "pool w1", "c1"),
    node("Add", "c1 pool", "sum1"),
    node("Relu", "sum1", "r1"),
    node("Conv", "r1 w2", "c2"),
    node("Conv", "c2 w3", "c3"),
    node("Conv", "r1 w4", "shortcut"),
    node("Add", "c3 shortcut"),
]


def read_as_floats(model):
    """The nodes' operands that do not come from a DequantizeLinear, by node."""
    nodes = onnx.load_from_string(model.serialize()).graph.node
    made_by = {n.output[0]: n.op_type for n in nodes}
    return {
        n.name: [name for name in n.input if made_by.get(name) != "DequantizeLinear"]
        for n in nodes
        if n.op_type in ("Add", "AveragePool", "Concat", "MaxPool")
    }


def classifier(blocks):
    """Residual blocks over 24 tokens, of which the first is kept."""
    rng = np.random.default_rng(7)
    nodes, x = [], "x"
    constants = {"first": np.int64(0), "gain": f32(np.ones(64))}
    for k in range(blocks):
        constants |= {f"{w}{k}": f32(rng.normal(size=(64, 64)) / 8) for w in "vw"}
        nodes += [
            node("LayerNormalization", f"{x} gain", f"n{k}"),
            node("MatMul", f"n{k} v{k}", f"a{k}"),
            node("Relu", f"a{k}", f"r{k}"),
            node("MatMul", f"r{k} w{k}", f"b{k}"),
            node("Add", f"b{k} {x}", x := f"s{k}"),
        ]
    feed = {"x": f32(rng.normal(size=(16, 24, 64)))}
    return model_of([*nodes, node("Gather", f"{x} first", axis=1)], feed, constants), feed


@pytest.mark.parametrize(
    "options", [{"precision": "int8"}, {"precision": "fp8"}, {"weights": "int4"}]
)
def test_quantised_layers_are_computed_only_for_the_token_that_is_kept(options):
    model, feed = classifier(2)
    quantized = plumb.quantize(model, feed, device="cpu", **options).model
    engine = plumb.build(quantized, device="cpu:gpu-plan", precision="fp16")
    assert [k.flops for k in engine.inspect().kernels if k.kind == "matmul"] == [
        2 * 16 * 64 * 64
    ] * 4
    assert plumb.check(engine, feed).passed
    whole = plumb.run(quantized, feed, device="cpu", disable=["hoist-slice"])["y"]
    assert distance(plumb.run(quantized, feed, device="cpu")["y"], whole) < 1e-5


def test_sums_and_pools_read_codes_but_for_the_branch_that_is_never_stored(any_plan):
    model = convolutional(RESIDUAL)
    engine = plumb.build(model, device=any_plan, precision="int8", inputs=FEED)
    assert read_as_floats(engine.model) == {"to_pool": [], "to_sum1": ["c1"], "to_y": ["c3"]}
    exact = run_in_onnxruntime(model, FEED)["y"]
    assert distance(engine.run(FEED)["y"], exact) < 0.03
    assert distance(run_in_onnxruntime(engine.model.serialize(), FEED)["y"], exact) < 0.03
    assert plumb.check(engine, FEED).verdict == "passed"


def test_quantising_ahead_of_a_pool_or_a_concat_changes_no_result():
    nodes = [
        node("Conv", "x w0", "a"),
        node("Conv", "x w1", "b"),
        node("Concat", "a b", "both", axis=1),
        node("MaxPool", "both", "pool", kernel_shape=[2, 2]),
        node("Conv", "pool wide"),
    ]
    model = convolutional(nodes)
    early = plumb.quantize(model, FEED).model
    late = plumb.quantize(model, FEED, node_precisions={"to_pool": "fp32"}).model
    assert read_as_floats(early) == {"to_both": [], "to_pool": []}
    assert read_as_floats(late) == {"to_both": ["a", "b"], "to_pool": ["both"]}
    got, expected = (run_in_onnxruntime(m.serialize(), FEED)["y"] for m in (early, late))
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "options", [{"outputs": "y pool"}, {"node_precisions": {"to_c1": "fp32"}}, {"precision": "fp8"}]
)
def test_a_tensor_that_is_needed_as_a_float_is_not_rounded_for_its_sum(options):
    options = dict(options)
    model = convolutional(RESIDUAL, options.pop("outputs", "y"))
    floats = read_as_floats(plumb.quantize(model, FEED, **options).model)
    assert (floats["to_pool"], floats["to_sum1"]) == (["r0"], ["c1", "pool"])


def test_a_channel_that_only_the_residual_carries_is_kept():
    loud = f32(np.diag([40, *[1] * 15])[..., None, None])
    deaf = f32(RNG.normal(size=(16, 16, 1, 1)) / 4)
    deaf[:, 0] = 0
    nodes = [node("Conv", "x w0", "a"), node("Conv", "a w1", "b"), node("Add", "b a")]
    model = convolutional(nodes, w0=loud, w1=deaf)
    got = plumb.run(model, FEED, device="cpu", precision="int8")["y"]
    exact = run_in_onnxruntime(model, FEED)["y"]
    assert max(distance(got[:, c], exact[:, c]) for c in range(16)) < 0.06


def normalised(size=1):
    feed = {"x": f32(RNG.normal(size=(32, 64)))}
    constants = {name: f32(RNG.normal(size=(64, 64)) * size) for name in ("w0", "w1")}
    nodes = [
        node("MatMul", "x w0", "a"),
        node("LayerNormalization", "a gain", "b"),
        node("MatMul", "b w1", "c"),
        node("Add", "a c"),
    ]
    return model_of(nodes, feed, constants | {"gain": f32(np.ones(64))}), feed


@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({"device": "cpu:gpu-plan", "precision": "int8"}, "fp16"),
        ({"device": "cpu:gpu-plan", "precision": "fp8"}, "fp16"),
        ({"device": "cpu:gpu-plan", "precision": "bf16", "node_precisions": {"*": "int8"}}, "bf16"),
        ({"device": "cpu:gpu-plan", "precision": "fp32", "node_precisions": {"*": "int8"}}, "fp32"),
        ({"device": "cpu", "precision": "int8"}, "fp32"),
    ],
)
def test_what_is_not_quantised_is_stored_in_halves_on_a_gpu(options, stored):
    model, feed = normalised(size=0.01)
    explanation = plumb.explain(model, feed, **options)
    assert explanation.verdict == "passed"
    assert {r.stored for r in explanation.ranges if r.tensor == "a"} == {stored}


def test_an_overflow_between_quantised_layers_is_recovered_from():
    model, feed = normalised(size=1e4)
    engine = plumb.build(model, device="cpu:gpu-plan", precision="int8", inputs=feed)
    context = engine.create_context()
    got = context.run(feed)["y"]
    assert context.overflow_counts.recovered == 1
    assert distance(got, run_in_onnxruntime(engine.model.serialize(), feed)["y"]) < 2e-3


def test_attention_of_an_old_opset_is_still_one_kernel():
    feed = {name: f32(RNG.normal(size=(1, 2, 32, 32))) for name in "xkv"}
    nodes = [
        node("MatMul", "x w", "q"),
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "shares", axis=3),
        node("MatMul", "shares v"),
    ]
    model = model_of(nodes, feed, {"w": f32(RNG.normal(size=(32, 32)) / 30)}, opset=11)
    engine = plumb.build(model, device="cpu:gpu-plan", precision="int8", inputs=feed)
    assert "attention" in [kernel.kind for kernel in engine.inspect().kernels]
    assert distance(engine.run(feed)["y"], run_in_onnxruntime(model, feed)["y"]) < 0.03
