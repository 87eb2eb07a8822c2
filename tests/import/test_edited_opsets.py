"""Files whose opset number was changed while their nodes were not."""

import numpy as np
import onnx
import pytest
from import_graphs import normal, parse

import plumb

CONSTANTS = {
    "zero": np.array([0]),
    "one": np.array([1]),
    "two": np.array([2]),
    "last": np.array(2),
    "ends": np.array([1, 2]),
    "parts": np.array([1, 3]),
    "pads": np.array([0, 1, 0, 0, 0, 0, 2, 0]),
    "low": np.float32(-0.25),
    "scales": np.float32([1, 1, 2, 2]),
    "boxes": np.float32([[0, 0.5, 0.75, 3]]),
}
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare"]
ROI_ALIGN = 'RoiAlign<coordinate_transformation_mode = "half_pixel">(x, boxes, zero)'

# Each node, the opset that it is written for, and the one that the file names.
NODES = [
    *((f"y = Reduce{name}<axes = [1]>(size)", 17, 18) for name in REDUCTIONS),
    *((f"y = Reduce{name}(size, one)", 18, 17) for name in REDUCTIONS),
    ("y = ReduceSum<axes = [1]>(x)", 12, 13),
    ("y = ReduceSum(x, one)", 13, 11),
    ("y = Clip<min = -0.25, max = 0.25>(x)", 10, 17),
    ("y = Clip(x, low)", 11, 10),
    ("y = DFT<axis = 1>(x)", 17, 20),
    ("y = DFT(x, , last)", 20, 17),
    ("y = Pad<pads = [0, 1, 0, 0, 0, 0, 2, 0], value = 3.0>(x)", 10, 18),
    ("y = Pad(x, pads, low)", 11, 10),
    ("y = Pad(x, ends, low, two)", 18, 17),
    ("y = Resize(x, , scales)", 13, 10),
    (f"y = {ROI_ALIGN}", 16, 11),
    ("y = Slice<starts = [1], ends = [2], axes = [2]>(x)", 9, 13),
    ("y = Slice(x, one, two, two)", 10, 9),
    ("y, rest = Split<axis = 1, split = [1, 3]>(x)", 12, 13),
    ("y, rest = Split<axis = 1>(x, parts)", 13, 12),
    ("y = Squeeze<axes = [0]>(x)", 12, 13),
    ("y = Squeeze(x, zero)", 13, 12),
    ("y, places = TopK<axis = 1, k = 2>(x)", 9, 11),
    ("y, places = TopK<axis = 1>(x, two)", 11, 9),
    ("y = Unsqueeze<axes = [1]>(x)", 12, 13),
    ("y = Unsqueeze(x, one)", 13, 12),
]


def model_of(node, opset):
    model = parse(
        f"(float[1, 4, 6, 1] x) => (float[a, b, c, d] y) {{ size = Abs(x)  {node} }}", opset
    )
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name)
        for name, value in CONSTANTS.items()
        if name in used
    )
    return model


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize(("node", "written_for", "named"), NODES)
def test_a_node_is_read_in_the_opset_whose_form_it_has(node, written_for, named, target):
    feed = {"x": normal(1, 4, 6, 1)}
    clean, edited = model_of(node, written_for), model_of(node, named)
    onnx.checker.check_model(clean)
    expected, got = (plumb.build(m, device=target).run(feed)["y"] for m in (clean, edited))
    np.testing.assert_array_equal(got, expected, strict=True)


def test_a_network_takes_axes_as_an_attribute():
    net = plumb.Network()
    net.output(net.ReduceMean(net.input("x", "float32", [2, 3]), axes=[1]), "y")
    x = normal(2, 3)
    got = plumb.build(net, device="cpu").run({"x": x})["y"]
    np.testing.assert_allclose(got, x.mean(axis=1, keepdims=True), rtol=1e-5, strict=True)
