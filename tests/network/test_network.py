import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import plumb
from small_models import BIAS, WEIGHTS, X, dense, dense_answer


@pytest.fixture
def net():
    return plumb.Network()


def test_a_network_computes_what_its_operators_say(net, device):
    x = net.input("x", np.float32, ["N", 3])
    net.output(net.Relu(x @ WEIGHTS + BIAS), "y")
    got = plumb.build(net, device=device).run({"x": X})
    np.testing.assert_array_equal(got["y"], dense_answer(X), strict=True)


def test_numbers_and_arrays_take_the_values_type_on_either_side(net):
    x = net.input("x", "fp16", [2, 3])
    net.output(np.arange(3.0) * (1 - x) / 2 + -(x**2), "y")
    got = plumb.build(net).run({"x": X.astype(np.float16)})["y"]
    np.testing.assert_array_equal(got, np.float16(np.arange(3) * (1 - X) / 2 - X**2), strict=True)


def test_it_is_valid_onnx_that_others_can_run(net):
    x = net.input("x", "fp32", [None, 3])
    values, indices = net.add_many("TopK", 2, net.Clip(x, None, np.float32(2)), [1], axis=0)
    net.output(net.LeakyRelu(values, alpha=0.5), "best")
    net.output(indices)
    model = onnx.load_from_string(net.to_model().serialize())
    onnx.checker.check_model(model, full_check=True)
    best, where = ReferenceEvaluator(model).run(None, {"x": X})
    assert (best.tolist(), where.tolist()) == ([[1, 2, 2]], [[0, 0, 0]])


def test_shapes_and_types_are_inferred(net):
    x = net.input("x", "fp32", ["batch", 3, 32, 32])
    conv = net.Conv(x, np.zeros((8, 3, 3, 3), np.float32), strides=[2, 2])
    assert (conv.dtype, conv.shape) == ("fp32", (-1, 8, 15, 15))
    assert net.ArgMax(conv, axis=1).dtype == "int64"


def test_a_name_serves_for_taps_and_reports(net):
    product = net.MatMul(net.input("x", "fp32", [2, 3]), WEIGHTS, name="product")
    net.output(net.Neg(product), "y")
    engine = plumb.build(net)
    np.testing.assert_array_equal(engine.run({"x": X}, taps=["product"])["product"], X @ WEIGHTS)
    assert any("product" in kernel.sources for kernel in engine.inspect().kernels)


def test_a_model_can_be_cut_and_extended():
    net = plumb.Network(dense())
    net.input("x", "fp32", [2, 3])
    net.clear_outputs()
    net.output(net.ReduceMax(net["biased"], [1], keepdims=0), "most")
    engine = plumb.load(plumb.build(net).serialize())
    assert [(info.name, info.shape) for info in engine.outputs] == [("most", (2,))]
    np.testing.assert_array_equal(engine.run({"x": X})["most"], (X @ WEIGHTS + BIAS).max(axis=1))


def test_mistakes_are_named(net):
    x = net.input("x", "fp32", [2, 3])
    with pytest.raises(plumb.UsageError, match="no outputs"):
        plumb.build(net)
    with pytest.raises(plumb.UsageError, match="already has a tensor named 'x'"):
        net.Relu(x, name="x")
    with pytest.raises(plumb.UsageError, match="no tensor named 'z'"):
        net.Relu(net["z"])
    with pytest.raises(plumb.UsageError, match="another network"):
        plumb.Network().Relu(x)
    net.output(net.MatMul(x, x, name="square"))
    with pytest.raises(plumb.ModelError, match="'square'"):
        plumb.build(net)


def test_a_loop_and_a_branch_are_defined_as_subgraphs(net):
    x, trips = net.input("x", "fp32", [3]), net.input("trips", "int64", [])
    with net.subgraph() as body:
        trip, goes_on = net.input("trip", "int64", []), net.input("goes_on", "bool", [])
        total = net.input("total", "fp32", [3])
        with net.subgraph() as first:
            net.output(total * 10)
        with net.subgraph() as later:
            net.output(total + x)
        net.output(goes_on)
        net.output(net.If(net.Equal(trip, 0), then_branch=first, else_branch=later))
    net.output(net.Loop(trips, None, x, body=body), "y")
    model = net.to_model()
    assert [info.name for info in model.inputs] == ["x", "trips"]
    onnx.checker.check_model(model.serialize())
    got = plumb.build(model).run({"x": X[0], "trips": np.int64(3)})["y"]
    np.testing.assert_array_equal(got, 12 * X[0])


def test_an_input_can_be_renamed():
    net = plumb.Network(dense())
    net.rename_input(net["x"], "features")
    np.testing.assert_array_equal(plumb.build(net).run({"features": X})["y"], dense_answer(X))
