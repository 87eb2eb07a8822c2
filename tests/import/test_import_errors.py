"""What is refused, and how the message says so."""

import numpy as np
import onnx
import pytest
from import_graphs import normal, parse

import plumb


def test_everything_unsupported_is_listed_at_once():
    model = parse("""(float[2] x, int64[1] axes, bool c) => (float[] y) {
        sum = ReduceSum(x, axes)
        [counts] a = TfIdfVectorizer(sum)
        [narrow] b = Cast<to = 14>(a)
        y = If(c) <
            then_branch = g1 () => (float[] p) { [mine] p = com.example.Magic(a) },
            else_branch = g2 () => (float[] q) { q = Identity(b) }>
    }""")
    with pytest.raises(plumb.UnsupportedError) as caught:
        plumb.build(model, device="cpu")
    for part in (
        "TfIdfVectorizer: node 'counts'",
        "COMPLEX64: node 'narrow'",
        "Magic: node 'mine'",
    ):
        assert part in str(caught.value)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(plumb.UnsupportedError, match="opset 99"):
        plumb.build(parse("(float[2] x) => (float[2] y) { y = Relu(x) }", 99), device="cpu")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Conv(x, w, long)", r"bias must have shape \[4\].*found 16"),
        ("Conv<group = 2>(x, w)", "found 4, expected 8"),
        ("Conv<kernel_shape = [1, 1]>(x, w)", "kernel_shape is 1x1"),
        ("Conv<strides = [0, 1]>(x, w)", "strides"),
        ("ConvTranspose(x, w, long)", "bias"),
        ("BatchNormalization(x, four, four, four, long)", "variance"),
        ("InstanceNormalization(x, four, long)", "bias"),
        ("LayerNormalization(x, four)", "scale must broadcast"),
        ("PRelu(four, x)", "slope"),
        ("MatMul(x, w)", "found 8, expected 3"),
        ("Add(x, four)", "8 meets 4"),
        ("Concat<axis = 0>(x, w)", "concatenation"),
        ("Softmax<axis = 4>(x)", "axis 4"),
        ("Transpose<perm = [0, 1, 1, 2]>(x)", "twice"),
        ("MaxPool<kernel_shape = [9, 9]>(x)", "window"),
        ('Einsum<equation = "ab">(x)', "rank 2"),
        ('Gelu<approximate = "cubic">(x)', "'cubic'.*none, tanh"),
    ],
)
def test_an_operand_that_does_not_fit_is_refused_with_its_nodes_name(node, message):
    inputs = "float[n, 4, 8, 8] x, float[4, 4, 3, 3] w, float[4] four, float[16] long"
    model = parse(f"({inputs}) => (float[] y) {{ [culprit] y = {node} }}")
    with pytest.raises(plumb.ModelError, match=f"'culprit'.*{message}"):
        plumb.build(model, device="cpu")


def test_inputs_that_do_not_fit_name_the_node_and_leave_the_engine_whole():
    model = parse("(float[a, b] x, float[c, d] z) => (float[] y) { [product] y = MatMul(x, z) }")
    engine = plumb.build(model, device="cpu")
    with pytest.raises(plumb.InputError, match=r"'product'.*b = 3, c = 4"):
        engine.run({"x": normal(2, 3), "z": normal(4, 5)})
    assert engine.run({"x": normal(2, 3), "z": normal(3, 5)})["y"].shape == (2, 5)


@pytest.mark.parametrize(
    "node",
    [
        "Gather(x, at)",
        "GatherElements(x, at)",
        "GatherND(x, at)",
        "ScatterElements(x, at, update)",
        "ScatterND(x, at, update)",
    ],
)
@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_an_index_out_of_range_is_an_error(node, index, any_plan):
    inputs = "float[3, 1] x, int64[1, 1] at, float[1, 1] update"
    engine = plumb.build(
        parse(f"({inputs}) => (float[] y) {{ [lookup] y = {node} }}"), device=any_plan
    )
    feed = {"x": normal(3, 1), "update": normal(1, 1)}
    with pytest.raises(plumb.InputError, match="lookup"):
        engine.run(feed | {"at": np.array([[index]])})
    assert np.isfinite(engine.run(feed | {"at": np.array([[-3]])})["y"]).all()


@pytest.mark.parametrize("added", [32, 4000])
def test_a_result_past_the_limit_on_rank_is_refused(added):
    model = parse("(float[1] x) => (float[] y) { [grow] y = Unsqueeze(x, axes) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(added), "axes"))
    with pytest.raises(plumb.ModelError, match=r"'grow'.*the limit is 32"):
        plumb.build(model, device="cpu")


@pytest.mark.parametrize("first", [-1, -3, 3])
def test_tensor_scatter_refuses_a_place_outside_the_cache(first, any_plan):
    text = """(float[1, 4, 2] cache, float[1, 2, 2] new, int64[1] first) => (float[] y) {
        y = TensorScatter(cache, new, first)
    }"""
    engine = plumb.build(parse(text, 24), device=any_plan)
    feed = {"cache": normal(1, 4, 2), "new": normal(1, 2, 2)}
    np.testing.assert_array_equal(
        engine.run(feed | {"first": np.array([2])})["y"][:, 2:], feed["new"]
    )
    with pytest.raises(plumb.InputError, match="out of range"):
        engine.run(feed | {"first": np.array([first])})
