"""ONNX Runtime's fused norms, products and activations, against ONNX Runtime."""

import numpy as np
import pytest
from import_graphs import parse
from vendor_nodes import (
    assert_as_onnx_runtime,
    assert_gives,
    feed_of,
    floats,
    int32,
    one_node,
    onnx_runtime,
    reseed,
)

import plumb

reseed()
setup_function = reseed

X, IMAGE, FILTERS = floats(2, 3, 8), floats(2, 4, 6, 5), floats(6, 2, 3, 3) / 3
CONV = {"group": 2, "pads": [1, 1, 1, 1]}
IDS, SEGMENTS = int32([[3, 1, 4], [9, 2, 6]]), int32([[0, 1, 1], [0, 0, 1]])
TABLES = [floats(10, 8), floats(5, 8), floats(2, 8)]
NORM = [floats(8), floats(8)]
MASK = int32([[1, 1, 0], [1, 0, 0]])
POSITIONS = int32([[4, 0, 2]])
ACTIVATIONS = {"Clip": [-0.5, 1.0], "LeakyRelu": [0.2], "HardSigmoid": [0.3, 0.4]}

NODES = [
    ("Gelu", [X], "y", {}),
    ("BiasGelu", [X, floats(8)], "y", {}),
    ("FastGelu", [X], "y", {}),
    ("FastGelu", [X, floats(8)], "y", {}),
    ("QuickGelu", [X], "y", {}),
    ("QuickGelu", [X], "y", {"alpha": 1.0}),
    ("SkipLayerNormalization", [X / 1e5, floats(2, 3, 8) / 1e5, floats(8)], "y", {}),
    ("SkipLayerNormalization", [X, floats(3, 8), *NORM, floats(8)], "y - - sum", {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, floats(1, 3, 8), *NORM], "y - - sum", {}),
    ("EmbedLayerNormalization", [IDS, SEGMENTS, *TABLES, *NORM, MASK], "y lengths sum", {}),
    ("EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, *NORM], "y lengths", {}),
    ("EmbedLayerNormalization", [IDS, SEGMENTS, *TABLES, *NORM, MASK, POSITIONS], "y n", {}),
    ("FusedMatMul", [X, floats(2, 5, 8)], "y", {"transB": 1, "alpha": 0.25}),
    ("FusedMatMul", [floats(8), floats(5, 8)], "y", {"transA": 1, "transB": 1}),
    ("FusedMatMul", [floats(8, 2, 4, 3), floats(8, 2, 4, 5)], "y",
     {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("TransposeMatMul", [X, floats(3, 4)], "y", {"transA": 1}),
    ("FusedGemm", [floats(3, 8), floats(5, 8), floats(5)], "y",
     {"transB": 1, "alpha": 0.5, "beta": 2.0, "activation": "LeakyRelu", "activation_alpha": 0.3}),
    ("FusedGemm", [floats(3, 8), floats(8, 5)], "y",
     {"activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.4}),
    ("FusedConv", [IMAGE, FILTERS, floats(6), floats(2, 6, 6, 5)], "y",
     CONV | {"activation": "Relu"}),
    *[
        ("FusedConv", [IMAGE, FILTERS], "y", CONV | {"activation": name, "activation_params": v})
        for name, v in ACTIVATIONS.items()
    ],
    ("GridSample", [IMAGE, floats(2, 3, 3, 2) / 2], "y", {"mode": "bicubic", "align_corners": 1}),
    ("Trilu", [X, np.array(1)], "y", {"upper": 0}),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "arrays", "outputs", "attributes"), NODES, ids=[n[0] for n in NODES]
)
def test_a_fused_operator_gives_what_onnx_runtime_does(name, arrays, outputs, attributes, device):
    assert_as_onnx_runtime(device, f"com.microsoft.{name}", arrays, outputs, **attributes)


def test_the_simplified_norm_is_in_the_standard_domain(device):
    arrays = [X, floats(3, 8)]
    assert_as_onnx_runtime(device, "SimplifiedLayerNormalization", arrays, "y inverse", axis=1)


GROUP_NORM = """Transpose<perm = [0, 3, 1, 2]>(sum)
    normal = GroupNormalization<num_groups = 2>(first, in1, in2)
    gate = Sigmoid(normal)  last = Mul(normal, gate)  y = Transpose<perm = [0, 2, 3, 1]>(last)"""
PIXELS = [floats(2, 3, 5, 8), *NORM]
GPU_ONLY = {
    "BiasAdd": ([X, floats(8), floats(2, 3, 8)], {}, "y = Sum(in0, in1, in2)"),
    "BiasSoftmax": (
        [floats(2, 3, 4, 5), floats(2, 1, 1, 5)],
        {"axis": 3, "is_inner_broadcast": 1},
        "s = Add(in0, in1) y = Softmax(s)",
    ),
    "BiasSplitGelu": (
        [X, floats(8)],
        {},
        "s = Add(in0, in1) a, b = Split<axis = 2, num_outputs = 2>(s) g = Gelu(b) y = Mul(a, g)",
    ),
    "GemmFastGelu": (
        [X, floats(8, 4), floats(4)],
        {},
        'p = MatMul(in0, in1) s = Add(p, in2) y = Gelu<approximate = "tanh">(s)',
    ),
    "GroupNorm": (
        PIXELS,
        {"groups": 2, "activation": 1},
        f"sum = Identity(in0) first = {GROUP_NORM}",
    ),
    "SkipGroupNorm": (
        [*PIXELS, floats(2, 8), floats(8)],
        {"groups": 2, "activation": 1},
        "axes = Constant<value_ints = [1, 2]>() skip = Unsqueeze(in3, axes) "
        f"sum = Sum(in0, skip, in4) first = {GROUP_NORM}",
    ),
    "NhwcConv": (
        [floats(1, 6, 5, 4), floats(3, 3, 2, 4), floats(3)],
        {"strides": [2, 1]},
        "x = Transpose<perm = [0, 3, 1, 2]>(in0) w = Transpose<perm = [0, 3, 1, 2]>(in1) "
        "c = Conv<strides = [2, 1]>(x, w, in2) y = Transpose<perm = [0, 2, 3, 1]>(c)",
    ),
}


@pytest.mark.parametrize("name", GPU_ONLY)
def test_an_operator_made_for_a_gpu_gives_what_its_standard_form_does(name, device):
    arrays, attributes, nodes = GPU_ONLY[name]
    feed = feed_of(arrays)
    inputs = ", ".join(f"float{list(array.shape)} {key}" for key, array in feed.items())
    expected = onnx_runtime(parse(f"({inputs}) => (float[] y) {{ {nodes} }}"), feed)
    assert_gives(one_node(f"com.microsoft.{name}", arrays, **attributes), feed, expected, device)


@pytest.mark.parametrize(
    ("bidirectional", "edges"),
    [
        (1, [*range(9), 12, 16, 23, 32, 46, 64, 91]),
        (0, [*range(17), 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]),
    ],
)
def test_the_relative_position_bias_has_t5s_buckets(bidirectional, edges, device):
    """`edges` has each bucket's first distance, for 32 buckets that reach to 128."""
    table, behind = floats(32, 3), np.subtract.outer(np.arange(140), np.arange(140))
    distance = np.abs(behind) if bidirectional else behind.clip(0)
    buckets = np.searchsorted(edges, distance, "right") - 1 + 16 * bidirectional * (behind < 0)
    arrays = [table.T.reshape(32, 3), np.array(140), np.array(140)]
    attributes = {"is_bidirectional": bidirectional, "max_distance": 128}
    model = one_node("com.microsoft.RelativePositionBias", arrays, **attributes)
    assert_gives(model, feed_of(arrays), {"y": table.T[None][..., buckets]}, device)


@pytest.mark.parametrize(
    ("operator", "advice"),
    [
        ("com.microsoft.BeamSearch", "unoptimised export.*custom operator"),
        ("com.microsoft.nchwc.ReorderInput", "ORT_ENABLE_EXTENDED"),
        ("TRT.GridAnchor_TRT", "without TensorRT's plugins.*custom operator"),
        ("com.example.Magic", "standard operators.*custom operator"),
    ],
)
def test_a_refusal_says_what_to_do(operator, advice):
    with pytest.raises(plumb.UnsupportedError, match=f"(?s)node 'subject'.*{advice}"):
        plumb.build(one_node(operator, [X]), device="cpu")
