"""What the conformance cases cannot show: exactness, large operands and uncommon attributes."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import plumb

RNG = np.random.default_rng(0)


def model_of(nodes, feed, constants=None, opset=20):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    weights = [
        numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()
    ]
    graph = helper.make_graph(
        nodes, "g", inputs, [helper.make_empty_tensor_value_info("y")], weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def evaluate(nodes, feed, constants=None, opset=20, **options):
    return plumb.build(model_of(nodes, feed, constants, opset), device="reference", **options).run(
        feed
    )["y"]


def noise(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def test_fp16_and_fp32_models_are_computed_in_float64():
    for dtype in np.float16, np.float32:
        a, b = noise(3, 300, 70).astype(dtype), noise(70, 520).astype(dtype)
        y = evaluate(
            [make_node("MatMul", ["a", "b"], ["p"]), make_node("Tanh", ["p"], ["y"])],
            {"a": a},
            {"b": b},
        )
        np.testing.assert_allclose(
            y, np.tanh(a.astype(np.float64) @ b.astype(np.float64)), rtol=0, atol=1e-13
        )


def test_the_result_does_not_depend_on_the_thread_count():
    feed = {"x": noise(1, 64, 40, 40), "w": noise(160, 64, 3, 3)}
    one, three = (evaluate([make_node("Conv", ["x", "w"], ["y"])], feed, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_only_a_narrowing_cast_rounds():
    x = noise(100)
    exact = x.astype(np.float64) / 3
    for to, expected in (TensorProto.FLOAT, exact), (TensorProto.FLOAT16, exact.astype(np.float16)):
        nodes = [make_node("Div", ["x", "three"], ["q"]), make_node("Cast", ["q"], ["y"], to=to)]
        np.testing.assert_array_equal(evaluate(nodes, {"x": x}, {"three": np.float32(3)}), expected)


def test_arithmetic_on_sizes_is_done_in_the_declared_type():
    """Exactly, 10 times the float nearest 0.7 is just under 7."""
    nodes = [
        make_node("Shape", ["x"], ["size"]),
        make_node("Cast", ["size"], ["real"], to=TensorProto.FLOAT),
        make_node("Mul", ["real", "scale"], ["scaled"]),
        make_node("Floor", ["scaled"], ["y"]),
    ]
    constants = {"scale": np.float32([0.7])}
    assert evaluate(nodes, {"x": noise(10)}, constants) == 7
    assert evaluate(
        [make_node("Resize", ["x", "", "scale"], ["y"])], {"x": noise(10)}, constants
    ).shape == (7,)
    assert evaluate(nodes[2:], {"real": np.float32([10])}, constants) == 6


@pytest.mark.parametrize(
    ("op", "dtype", "a", "b", "expected"),
    [
        ("Add", np.int64, 2**62 + 1, 2, 2**62 + 3),
        ("Mul", np.int8, 100, 3, 44),
        ("Div", np.int64, -7, 2, -3),
        ("Div", np.int64, -(2**63), -1, -(2**63)),
        ("Div", np.uint64, 2**64 - 1, 2, 2**63 - 1),
        ("Mod", np.int32, -7, 3, 2),
        ("Max", np.uint64, 2**63 + 1, 5, 2**63 + 1),
        ("Pow", np.int64, 3, 39, 3**39),
        ("Less", np.int64, 2**53, 2**53 + 1, True),
        ("MatMul", np.int64, 2**31 + 1, 2**31 + 1, (2**31 + 1) ** 2),
    ],
)
def test_integers_are_exact_and_wrap(op, dtype, a, b, expected):
    feed = {"a": np.array([a], dtype), "b": np.array([b], dtype)}
    assert evaluate([make_node(op, ["a", "b"], ["y"])], feed).item() == expected


def test_an_index_out_of_range_names_its_node():
    with pytest.raises(plumb.InputError, match=r"'lookup'.*index 4 is out of range for size 4"):
        evaluate(
            [make_node("Gather", ["x", "i"], ["y"], "lookup")], {"x": noise(4), "i": np.int64([4])}
        )


def test_a_bias_of_the_wrong_length_is_refused():
    feed = {"x": noise(1, 2, 3, 3), "w": noise(4, 2, 1, 1), "b": noise(16)}
    with pytest.raises(plumb.Error, match="bias"):
        evaluate([make_node("Conv", list(feed), ["y"])], feed)


def test_all_unsupported_nodes_are_listed():
    nodes = [
        make_node("TfIdfVectorizer", ["x"], ["a"], "counts"),
        make_node("Mystery", ["a"], ["y"], "other"),
    ]
    with pytest.raises(plumb.UnsupportedError, match=r"(?s)'counts'.*'other'"):
        evaluate(nodes, {"x": noise(2)})


def lengths(*values):
    return np.int32(values)


REGIONS = np.float32([[0, 1, 2, 9, 7], [1, 0.4, 3.6, 20, 5]])
UNCOMMON = [
    (
        "Conv",
        [noise(2, 48, 37, 41), noise(6, 24, 5, 5), noise(6)],
        {"group": 2, "pads": [1, 0, 4, 2]},
    ),
    (
        "Conv",
        [noise(1, 4, 7, 8, 9), noise(8, 1, 2, 3, 2)],
        {"group": 4, "strides": [2, 1, 3], "dilations": [1, 2, 2]},
    ),
    ("Conv", [noise(2, 3, 20), noise(4, 3, 4)], {"auto_pad": "SAME_LOWER", "strides": [3]}),
    (
        "ConvTranspose",
        [noise(2, 4, 5, 6), noise(4, 3, 3, 2), noise(6)],
        {"group": 2, "strides": [2, 3], "pads": [1, 0, 0, 1], "output_padding": [1, 2]},
    ),
    ("ConvTranspose", [noise(1, 2, 5), noise(2, 3, 5)], {"strides": [2], "auto_pad": "SAME_LOWER"}),
    (
        "AveragePool",
        [noise(1, 2, 10, 11)],
        {
            "kernel_shape": [3, 4],
            "strides": [2, 3],
            "pads": [1, 1, 1, 1],
            "ceil_mode": 1,
            "count_include_pad": 1,
        },
    ),
    ("MaxRoiPool", [noise(2, 3, 10, 12), REGIONS], {"pooled_shape": [2, 4]}),
    ("LRN", [noise(1, 9, 2, 2)], {"size": 5, "alpha": 0.5}),
    ("Einsum", [noise(2, 3, 4), noise(4, 5), noise(2, 5, 3)], {"equation": "bij,jk,bki->kb"}),
    ("Einsum", [noise(2, 1, 3, 4), noise(1, 5, 4, 3)], {"equation": "...ij,...jk"}),
    (
        "Gemm",
        [noise(40, 130), noise(300, 40), noise(130, 1)],
        {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0},
    ),
    ("Pad", [noise(3, 6), np.int64([1, -1, -1, 2])], {"mode": "edge"}),
    (
        "Slice",
        [
            noise(5, 6),
            np.int64([-1, 9]),
            np.int64([-(2**63), 0]),
            np.int64([0, 1]),
            np.int64([-2, -4]),
        ],
        {},
    ),
    (
        "GRU",
        [noise(4, 3, 2), noise(2, 15, 2), noise(2, 15, 5), noise(2, 30), lengths(4, 1, 3)],
        {"hidden_size": 5, "direction": "bidirectional", "linear_before_reset": 1},
    ),
    (
        "LSTM",
        [
            noise(4, 2, 2),
            noise(1, 12, 2),
            noise(1, 12, 3),
            noise(1, 24),
            lengths(2, 4),
            noise(1, 2, 3),
            noise(1, 2, 3),
            noise(1, 9),
        ],
        {"hidden_size": 3, "direction": "reverse", "input_forget": 1},
    ),
    (
        "RNN",
        [noise(4, 2, 2), noise(1, 3, 2), noise(1, 3, 3)],
        {"hidden_size": 3, "activations": ["LeakyRelu"], "activation_alpha": [0.3], "clip": 1.0},
    ),
    ("DFT", [noise(2, 100, 2)], {}),
]


@pytest.mark.parametrize(
    ("op", "operands", "attributes"), UNCOMMON, ids=[case[0] for case in UNCOMMON]
)
def test_uncommon_attributes_agree_with_onnx_runtime(op, operands, attributes):
    feed = {f"x{i}": x for i, x in enumerate(operands)}
    nodes = [make_node(op, list(feed), ["y"], **attributes)]
    (expected,) = onnxruntime.InferenceSession(model_of(nodes, feed).SerializeToString()).run(
        None, feed
    )
    np.testing.assert_allclose(
        evaluate(nodes, feed), expected, rtol=0, atol=2e-5 * np.abs(expected).max(), strict=False
    )
