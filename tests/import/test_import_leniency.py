"""Models that are easy to refuse or to misread."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from import_graphs import assert_matches_reference, normal, parse

import plumb


def test_a_node_that_nothing_reads_needs_no_support(device):
    model = parse("""(float[3] x, bool c) => (float[] y) {
        unread = com.example.Magic(x)
        after = Relu(unread)
        text = Cast<to = 8>(x)
        doubled = Add(x, x)
        y = If(c) <
            then_branch = yes () => (float[] p) { q = com.example.Magic(after)  p = Neg(x) },
            else_branch = no () => (float[] r) { r = Abs(x) }>
    }""")
    feed = {"x": normal(3), "c": np.array(True)}
    for target in (device, "reference"):
        got = plumb.build(model, device=target).run(feed, taps=["doubled"])
        np.testing.assert_array_equal(got["y"], -feed["x"])
        np.testing.assert_array_equal(got["doubled"], 2 * feed["x"])
    assert plumb.check(plumb.build(model, device=device)).passed


@pytest.mark.parametrize("operands", ["x, longer", "longer, x"])
@pytest.mark.parametrize(
    "longer",
    [
        "Concat<axis = 0>(x, x)",
        "Concat<axis = 0>(x, one)",
        "Concat<axis = 0>(x, one, one)",
        "Concat<axis = 0>(x, x, one, one)",
    ],
)
def test_a_broadcast_that_is_valid_only_at_size_one_builds_for_that_size(longer, operands):
    model = parse(f"""(float[n] x) => (float[] y) <float[1] one = {{1}}> {{
        longer = {longer}
        y = Add({operands})
    }}""")
    engine = plumb.build(model, device="cpu")
    assert engine.complete_shapes() == {"x": (1,)}
    assert engine.inspect().kernels
    assert_matches_reference(model, [{"x": normal(1)}])
    with pytest.raises(plumb.InputError, match="broadcast"):
        engine.run({"x": normal(3)})


def test_an_input_that_meets_two_different_sizes_has_size_one():
    model = parse("""(float[n] x, float[3] a, float[5] b) => (float[] y, float[] z) {
        y = Add(x, a)
        z = Add(x, b)
    }""")
    assert_matches_reference(model, [{"x": normal(1), "a": normal(3), "b": normal(5)}])
    assert plumb.check(plumb.build(model, device="cpu")).passed


def bit_cast(x, dtype, device):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = parse(f"(float[n] x) => (y) {{ y = BitCast<to = {code}>(x) }}", 26)
    model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    return plumb.build(model, device=device).run({"x": x})["y"]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_bit_cast_gives_every_floats_own_bits_and_back(dtype, any_plan):
    limits, integer = ml_dtypes.finfo(dtype), f"int{8 * np.dtype(dtype).itemsize}"
    edges = [0, 1, 2, np.inf, limits.max, limits.smallest_normal, limits.smallest_subnormal]
    noise = np.frombuffer(np.random.default_rng(0).bytes(1 << 14), dtype)
    x = np.concatenate([np.array(edges, dtype), -np.array(edges, dtype), noise])
    with np.errstate(invalid="ignore"):
        x = np.append(x[~np.isnan(x)], np.array([np.nan], dtype))
    bits = x.view(integer)
    np.testing.assert_array_equal(bit_cast(x, integer, any_plan), bits)
    back = bit_cast(bits, dtype, any_plan).astype(dtype)
    np.testing.assert_array_equal(back[:-1].view(integer), bits[:-1])
    assert np.isnan(back[-1])


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("Not(a)", [1, 0, 0, 1]),
        ("And(a, b)", [0, 1, 0, 0]),
        ("Or(a, b)", [1, 1, 1, 0]),
        ("Xor(a, b)", [1, 0, 1, 0]),
    ],
)
def test_logic_on_integers_is_not_bitwise(node, expected, any_plan):
    model = parse(f"(int32[4] a, int32[4] b) => (int32[4] y) {{ y = {node} }}")
    feed = {"a": np.int32([0, 2, 1, 0]), "b": np.int32([4, 1, 0, 0])}
    assert plumb.build(model, device=any_plan).run(feed)["y"].tolist() == expected


@pytest.mark.parametrize(("layer", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_recurrent_layer_with_a_clip_of_zero_does_not_clip(layer, gates, target):
    feed = {"x": normal(5, 2, 3), "w": normal(1, 4 * gates, 3), "r": normal(1, 4 * gates, 4)}

    def run(clip):
        model = parse(f"""(float[5, 2, 3] x, float[1, {4 * gates}, 3] w, float[1, {4 * gates}, 4] r)
            => (float[] y) {{ y = {layer}<hidden_size = 4{clip}>(x, w, r) }}""")
        return plumb.build(model, device=target).run(feed)["y"]

    np.testing.assert_array_equal(run(", clip = 0.0"), run(""))
    assert not np.allclose(run(", clip = 0.5"), run(""))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scale_of_open_length_may_be_one_for_the_whole_tensor(axis):
    model = parse(f"""(int8[n] x, float[k] scale) => (float[] y) {{
        y = DequantizeLinear<axis = {axis}>(x, scale)
    }}""")
    scales = [[0.5], [0.5, 2, 4]] if axis == 0 else [[0.5]]
    x = np.int8([1, -2, 3])
    assert_matches_reference(model, [{"x": x, "scale": np.float32(s)} for s in scales])
