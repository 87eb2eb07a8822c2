"""What the tests of quantisation build their models with, and run them with besides Plumb."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and "-" is an omitted input. "ms.QGemm" is ONNX Runtime's."""
    names = ["" if name == "-" else name for name in inputs.split()]
    domain = "com.microsoft" if op.startswith("ms.") else ""
    outputs = outputs.split()
    return helper.make_node(
        op.removeprefix("ms."), names, outputs, f"to_{outputs[0]}", domain=domain, **attributes
    )


def model_of(nodes, feed, constants=None, *, opset=21, outputs="y", open_sizes=False):
    """A model that takes arrays like the feed's. Its outputs' types are left to be inferred."""
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [None] * x.ndim if open_sizes else x.shape,
        )
        for name, x in feed.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(x), k) for k, x in (constants or {}).items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs.split()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "graph", inputs, results, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run_in_onnxruntime(model, feed, level="ORT_DISABLE_ALL"):
    """By default operator by operator, as written. `model` is a ModelProto or its bytes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    data = model if isinstance(model, bytes) else model.SerializeToString()
    session = onnxruntime.InferenceSession(data, options)
    return dict(zip((y.name for y in session.get_outputs()), session.run(None, feed), strict=True))


def f32(values):
    return np.asarray(values, np.float32)


def distance(got, expected):
    """The relative L2 distance."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)
