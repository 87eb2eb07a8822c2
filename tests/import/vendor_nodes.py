"""Models of one node of another vendor's, and a comparison of Plumb with an outside answer."""

import numpy as np
import onnxruntime
from onnx import helper

import plumb

SEED = 13
RNG = np.random.default_rng(SEED)


def reseed():
    """Keep a test's data from depending on which tests came before it."""
    RNG.bit_generator.state = np.random.default_rng(SEED).bit_generator.state


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def int32(values):
    return np.array(values, np.int32)


def feed_of(arrays):
    return {f"in{k}": array for k, array in enumerate(arrays) if array is not None}


def one_node(operator, arrays, outputs="y", open_axes=(), **attributes):
    """`operator` is "domain.Name". An array that is None, or an output named "-", is left out.

    `open_axes` lists the (input, axis) pairs whose size the model does not fix.
    """
    domain, _, op_type = operator.rpartition(".")
    names = ["" if array is None else f"in{k}" for k, array in enumerate(arrays)]
    results = ["" if name == "-" else name for name in outputs.split()]
    inputs = [
        helper.make_tensor_value_info(
            names[k],
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [f"d{k}_{a}" if (k, a) in open_axes else n for a, n in enumerate(array.shape)],
        )
        for k, array in enumerate(arrays)
        if array is not None
    ]
    node = helper.make_node(op_type, names, results, "subject", domain=domain, **attributes)
    ends = [helper.make_empty_tensor_value_info(name) for name in results if name]
    opsets = [helper.make_opsetid(d, v) for d, v in {domain: 1, "": 17}.items()]
    graph = helper.make_graph([node], "one_node", inputs, ends)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def onnx_runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_same(got, expected, where=""):
    for name, values in expected.items():
        assert got[name].shape == np.shape(values), f"{name} {where}"
        np.testing.assert_allclose(got[name], values, 2e-5, 2e-5, err_msg=f"{name} {where}")


def assert_gives(model, feed, expected, device):
    """Both the engine and the reference give `expected`, and `check` accepts the engine."""
    engine = plumb.build(model, device=device)
    assert_same(plumb.build(model, device="reference").run(feed), expected, "of the reference")
    assert_same(engine.run(feed), expected, f"on {device}")
    result = plumb.check(engine, feed)
    assert result.passed, result


def assert_as_onnx_runtime(device, operator, arrays, outputs="y", **attributes):
    model, feed = one_node(operator, arrays, outputs, **attributes), feed_of(arrays)
    assert_gives(model, feed, onnx_runtime(model, feed), device)
