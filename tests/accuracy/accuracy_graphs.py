"""Small networks for the accuracy tests, and a way to run the commands on them."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Net:
    """Builds a graph in which each node has the name of its first output."""

    def __init__(self, **inputs):
        self.rng = np.random.default_rng(0)
        self.inputs = inputs
        self.nodes = []
        self.constants = []
        self.prefix = "c"

    def constant(self, value):
        array = np.asarray(value)
        if not isinstance(value, np.ndarray) or array.dtype == np.float64:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"{self.prefix}{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def add(self, op, name, *operands, more_outputs=(), **attributes):
        """Operands that are not names become initializers."""
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.nodes.append(helper.make_node(op, names, [name, *more_outputs], name, **attributes))
        return name

    def normal(self, *shape, scale=1.0):
        return self.rng.normal(0, scale, shape)

    def gain(self, size):
        return self.rng.uniform(0.5, 1.5, size)

    def conv(self, name, x, before, after, size=3, **attributes):
        weight = self.normal(after, before, size, size, scale=(before * size * size) ** -0.5)
        bias = self.normal(after, scale=0.3)
        return self.add("Conv", name, x, weight, bias, pads=[size // 2] * 4, **attributes)

    def linear(self, name, x, before, after):
        product = self.add("MatMul", name, x, self.normal(before, after, scale=before**-0.5))
        return self.add("Add", f"{name}_bias", product, self.normal(after, scale=0.3))

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in self.inputs.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def image_network():
    net = Net(x=["batch", 3, 12, 12])
    x = net.conv("stem", "x", 3, 8)
    for b in range(4):
        y = net.conv(f"conv{b}a", x, 8, 8)
        y = net.add(
            "BatchNormalization",
            f"bn{b}",
            y,
            net.gain(8),
            net.normal(8, scale=0.3),
            net.normal(8, scale=0.3),
            net.gain(8),
        )
        y = net.add("LeakyRelu", f"leaky{b}", y, alpha=0.1)
        y = net.add("Pad", f"pad{b}", y, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
        y = net.add("Conv", f"conv{b}b", y, net.normal(8, 8, 3, 3, scale=0.05))
        y = net.add("InstanceNormalization", f"in{b}", y, net.gain(8), net.normal(8, scale=0.3))
        y = net.add("Clip", f"clip{b}", y, -2.0, 2.0)
        gate = net.conv(f"squeeze{b}", net.add("GlobalAveragePool", f"mean{b}", y), 8, 8, size=1)
        y = net.add("Mul", f"gated{b}", y, net.add("HardSigmoid", f"gate{b}", gate))
        y = net.add("AveragePool", f"smooth{b}", y, kernel_shape=[3, 3], pads=[1] * 4)
        x = net.add("Add", f"sum{b}", x, y)
    small = net.add("MaxPool", "pool", x, kernel_shape=[2, 2], strides=[2, 2])
    large = net.add("Resize", "resize", small, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    x = net.add("Concat", "both", large, net.add("Sub", "detail", x, large), axis=1)
    return net.model(net.conv("y", x, 16, 4))


def transformer():
    net = Net(x=["batch", "tokens", 32])
    x = "x"
    for b in range(2):
        y = net.add("LayerNormalization", f"ln{b}", x, net.gain(32), net.normal(32, scale=0.3))
        heads = {}
        for part, perm in ("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]):
            split = net.add(
                "Reshape", f"{part}{b}_split", net.linear(f"{part}{b}", y, 32, 32), [0, 0, 2, 16]
            )
            heads[part] = net.add("Transpose", f"{part}{b}_heads", split, perm=perm)
        y = net.add(
            "Mul", f"scaled{b}", net.add("MatMul", f"dots{b}", heads["q"], heads["k"]), 0.25
        )
        y = net.add(
            "MatMul", f"context{b}", net.add("Softmax", f"softmax{b}", y, axis=-1), heads["v"]
        )
        y = net.add("Transpose", f"by_token{b}", y, perm=[0, 2, 1, 3])
        y = net.linear(f"out{b}", net.add("Reshape", f"joined{b}", y, [0, 0, 32]), 32, 32)
        x = net.add("Add", f"attended{b}", x, y)
        energy = net.add("ReduceMean", f"energy{b}", net.add("Mul", f"square{b}", x, x), [-1])
        root = net.add("Sqrt", f"root{b}", net.add("Add", f"guard{b}", energy, 1e-6))
        y = net.linear(f"up{b}", net.add("Div", f"unit{b}", x, root), 32, 64)
        y = net.linear(f"down{b}", net.add("Gelu", f"gelu{b}", y), 64, 32)
        x = net.add("Add", f"block{b}", x, y)
    return net.model(net.add("Tanh", "y", x))


def chain(net, x, count, tag):
    """Well-conditioned layers of 32 features, to stand before and after a trouble spot."""
    for i in range(count):
        x = net.add("Tanh", f"{tag}{i}_tanh", net.linear(f"{tag}{i}", x, 32, 32))
    return x


def with_trouble(trouble):
    net = Net(x=[64, 32])
    return net.model(chain(net, trouble(net, chain(net, "x", 3, "before")), 3, "after"))


def cancelling(net, x):
    """The difference of two large products that are nearly the same."""
    weight = net.normal(32, 32, scale=30.0)
    left = net.add("MatMul", "left", x, weight + net.normal(32, 32, scale=0.2))
    return net.add("Sub", "difference", left, net.add("MatMul", "right", x, weight))


def overflowing(net, x):
    large = net.add(
        "Relu", "positive", net.add("MatMul", "grow", x, net.normal(32, 32, scale=100.0))
    )
    huge = net.add("MatMul", "huge", large, net.normal(32, 32, scale=100.0))
    huge = net.add("Relu", "huge_positive", huge)
    return net.add(
        "Mul", "back", net.add("MatMul", "shrink", huge, net.normal(32, 32, scale=1e-3)), 2e-3
    )


def underflowing(net, x):
    small = net.add(
        "Relu", "positive", net.add("MatMul", "small", x, net.normal(32, 32, scale=1e-3))
    )
    tiny = net.add(
        "Relu", "tiny_positive", net.add("MatMul", "tiny", small, net.normal(32, 32, scale=2e-5))
    )
    grown = net.add("Relu", "grown", net.add("MatMul", "grow", tiny, net.normal(32, 32, scale=1e3)))
    return net.add("MatMul", "restore", grown, net.normal(32, 32, scale=100.0))


def far_from_zero(net, x):
    """A layer norm of rows whose mean is hundreds of times their deviation."""
    shifted = net.add(
        "MatMul", "shifted", net.add("Abs", "size", x), 20 + net.normal(32, 32, scale=0.2)
    )
    return net.add("LayerNormalization", "norm", shifted, net.gain(32), net.normal(32))


def all_tensors(model, feed):
    """Every tensor of the model, as ONNX Runtime computes it."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    names = [name for node in model.graph.node for name in node.output]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), options)
    return dict(zip(names, session.run(names, feed), strict=True))


def noise(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


class Commands:
    """Runs commands with --json. Models and dicts of arrays among the arguments become files."""

    def __init__(self, cli, folder):
        self.cli = cli
        self.folder = folder
        self.files = 0

    def file(self, item):
        if not isinstance(item, onnx.ModelProto | dict):
            return item
        self.files += 1
        if isinstance(item, dict):
            np.savez(path := self.folder / f"{self.files}.npz", **item)
        else:
            onnx.save(item, path := self.folder / f"{self.files}.onnx")
        return path

    def text(self, *arguments, status=0):
        return self.cli(*map(self.file, arguments), status=status)

    def __call__(self, *arguments, status=0):
        return json.loads(self.text(*arguments, "--json", status=status).stdout)
