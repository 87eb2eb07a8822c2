"""Small ONNX models with known answers, for the tests of what users touch."""

import numpy as np
import onnx
import onnx.parser

WEIGHTS = np.array([[1, -2], [3, 4], [-5, 6]], np.float32)
BIAS = np.array([0.5, -1], np.float32)
X = np.array([[1, 2, 3], [-4, 5, -6]], np.float32)


def parse(graph, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    for node in model.graph.node:
        node.name = f"to_{node.output[0]}"
    return model


def dense():
    return parse(
        """dense (float[N, 3] x) => (float[N, 2] y) {
            product = MatMul(x, w)
            biased = Add(product, b)
            y = Relu(biased)
        }""",
        w=WEIGHTS,
        b=BIAS,
    )


def dense_answer(x):
    return np.maximum(x @ WEIGHTS + BIAS, 0)


def lookup():
    """Two inputs of different types, and two outputs that are not in alphabetical order."""
    return parse(
        """lookup (int64[N] ids, float[N, 2] scale) => (float[N, 2] scaled, float[N, 2] rows) {
            rows = Gather(table, ids)
            scaled = Mul(rows, scale)
        }""",
        table=WEIGHTS,
    )


def saved(model, path):
    onnx.save(model, path)
    return path
