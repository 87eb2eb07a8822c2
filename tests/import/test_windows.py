"""Pooling, plain filters and narrow groups, in both layouts and on ragged sizes."""

import numpy as np
import onnx.numpy_helper
import pytest
from import_graphs import assert_matches_reference, normal, parse

import plumb

WINDOWS = [
    "kernel_shape=[2,2], strides=[2,2]",
    "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1",
    "kernel_shape=[2,5], strides=[1,3], pads=[0,4,1,2], dilations=[2,1]",
    "kernel_shape=[13,9], pads=[6,4,6,4]",
    "kernel_shape=[9,9], strides=[2,3], pads=[1,0,2,3], ceil_mode=1",
]
SHAPES = [(2, 3, 11, 70), (1, 20, 9, 13), (1, 70, 37, 9)]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("perm", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_pooling_matches_the_reference(device, window, operator, perm):
    model = parse(
        f"""(float[a,b,c,d] x) => (float[?,?,?,?] y)
        {{ image = Transpose <perm={list(perm)}> (x)  y = {operator} <{window}> (image) }}"""
    )
    images = [normal(*shape) for shape in SHAPES]
    images[0][0, 1, 5, 40], images[0][1, 2, 0, 0] = np.nan, -np.inf
    feeds = [{"x": np.ascontiguousarray(x.transpose(np.argsort(perm)))} for x in images]
    assert_matches_reference(model, feeds, device)


def test_a_maximum_sees_the_zeros_of_a_pad(device):
    model = parse(
        """(float[1,2,9,40] x) => (float[?,?,?,?] y) <int64[8] pads = {0,0,1,0,0,0,0,2}>
        { padded = Pad (x, pads)  y = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (padded) }"""
    )
    assert_matches_reference(model, [{"x": -np.abs(normal(1, 2, 9, 40))}], device)


def convolution(groups, channels, filters, attributes, kernel=(3, 3)):
    dims = ",".join("hw"[: len(kernel)])
    model = parse(
        f"""(float[n,{groups * channels},{dims}] x) => (float[n,{groups * filters},{dims}] y)
        {{ sums = Conv <group={groups}, {attributes}> (x, weights, bias)  y = Relu (sums) }}"""
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    weights = {
        "weights": normal(groups * filters, channels, *kernel) / 4,
        "bias": normal(groups * filters),
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, key) for key, x in weights.items()
    )
    return model


@pytest.mark.parametrize(
    ("groups", "channels", "filters"),
    [
        (1, 1, 1),
        (3, 1, 1),
        (18, 1, 2),
        (50, 1, 3),
        (9, 2, 2),
        (35, 4, 4),
        (3, 8, 8),
        (7, 3, 3),
        (9, 4, 2),
    ],
)
@pytest.mark.parametrize(
    "attributes", ["pads=[1,1,1,1]", "strides=[2,2], dilations=[1,2], pads=[2,0,1,3]"]
)
def test_narrow_groups_match_the_reference(device, groups, channels, filters, attributes):
    feeds = [{"x": normal(n, groups * channels, h, w)} for n, h, w in [(2, 5, 41), (1, 3, 3)]]
    assert_matches_reference(convolution(groups, channels, filters, attributes), feeds, device)


@pytest.mark.parametrize("groups", [1, 5])
def test_a_long_filter_runs_along_a_signal(device, groups):
    model = convolution(groups, 1, 1, "pads=[31,31]", kernel=(63,))
    assert_matches_reference(model, [{"x": normal(2, groups, n)} for n in (5000, 40, 1)], device)


def test_an_infinity_stays_in_its_group():
    x = normal(1, 32, 6, 9)
    x[0, 5] = np.inf
    y = plumb.build(convolution(8, 4, 4, "pads=[1,1,1,1]"), device="cpu").run({"x": x})["y"]
    assert np.isfinite(np.delete(y, np.s_[4:8], 1)).all()
    assert not np.isfinite(y[:, 4:8]).all()
