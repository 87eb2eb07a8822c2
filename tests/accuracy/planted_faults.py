"""Faults that kernels have had, each planted by changing one node of a healthy model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from accuracy_graphs import Net, image_network, noise, transformer
from onnx import TensorProto, helper, numpy_helper

END = 2**62


@dataclass
class Fault:
    name: str
    network: Callable
    node: str
    rewrite: Callable
    """Adds to a Net the nodes that replace `node`, given it and its constant operands."""
    precision: str = "fp32"

    def models(self):
        """The healthy model and the faulty one."""
        healthy, faulty = self.network(), self.network()
        nodes = list(faulty.graph.node)
        place = [node.name for node in nodes].index(self.node)
        constants = {c.name: numpy_helper.to_array(c) for c in faulty.graph.initializer}
        net = Net()
        net.prefix = "planted"
        self.rewrite(net, nodes[place], [constants.get(name, name) for name in nodes[place].input])
        del faulty.graph.node[:]
        faulty.graph.node.extend([*nodes[:place], *net.nodes, *nodes[place + 1 :]])
        faulty.graph.initializer.extend(net.constants)
        return healthy, faulty

    def feed(self):
        return {"x": noise(3, 3, 12, 12) if self.network is image_network else noise(3, 7, 32)}

    def profile(self):
        low, high = (
            ("1x3x12x12", "4x3x12x12") if self.network is image_network else ("1x1x32", "3x8x32")
        )
        return ["--min-shapes", f"x:{low}", "--max-shapes", f"x:{high}"]


def attributes_of(node):
    return {a.name: helper.get_attribute_value(a) for a in node.attribute}


def changed(op=None, **attributes):
    def rewrite(net, node, operands):
        net.add(op or node.op_type, node.name, *operands, **{**attributes_of(node), **attributes})

    return rewrite


def operand(index, change):
    def rewrite(net, node, operands):
        operands[index] = change(operands[index])
        changed()(net, node, operands)

    return rewrite


def swapped(net, node, operands):
    changed()(net, node, operands[::-1])


def then(spoil):
    """The right result, spoiled."""

    def rewrite(net, node, operands):
        spoil(net, net.add(node.op_type, "right", *operands, **attributes_of(node)))
        net.nodes[-1].output[0] = net.nodes[-1].name = node.name

    return rewrite


def half(net, name, x):
    narrow = net.add("Cast", f"{name}_narrow", x, to=TensorProto.FLOAT16)
    return net.add("Cast", name, narrow, to=TensorProto.FLOAT)


def half_accumulator(net, node, operands):
    x, weight = operands
    total = 0.0
    for k in range(0, len(weight), 8):
        part = net.add(
            "MatMul",
            f"part{k}",
            net.add("Slice", f"terms{k}", x, [k], [k + 8], [-1]),
            weight[k : k + 8],
        )
        total = half(net, f"total{k}", net.add("Add", f"sum{k}_wide", part, total))
    net.add("Identity", node.name, total)


def wrong_stride(net, y):
    """Every sample after the first reads the one before it."""
    first = net.add("Slice", "first", y, [0], [1], [0])
    net.add("Concat", "spoiled", first, net.add("Slice", "early", y, [0], [-1], [0]), axis=0)


def at_one_size(axis, size):
    def spoil(net, y):
        hit = net.add(
            "Equal", "hit", net.add("Gather", "size", net.add("Shape", "dims", y), axis), size
        )
        net.add("Mul", "spoiled", y, net.add("Where", "factor", hit, 1.02, 1.0))

    return then(spoil)


def last_column_lost(width):
    return then(lambda net, y: net.add("Mul", "spoiled", y, (np.arange(width) < width - 1) * 1.0))


def sigmoid_gelu(net, node, operands):
    gate = net.add("Sigmoid", "logistic", net.add("Mul", "steep", operands[0], 1.702))
    net.add("Mul", node.name, operands[0], gate)


def without_mean(net, node, operands):
    x, gain, shift = operands
    energy = net.add("ReduceMean", "mean_square", net.add("Mul", "squares", x, x), [-1])
    unit = net.add("Div", "normed", x, net.add("Sqrt", "rms", energy))
    net.add("Add", node.name, net.add("Mul", "gained", unit, gain), shift)


def one_element(array):
    result = array.copy()
    result.flat[5] *= -1
    return result


def to_half(array):
    return array.astype(np.float16).astype(np.float32)


IMAGE, TEXT = image_network, transformer
FAULTS = [
    Fault("instance_norm_raised_epsilon", IMAGE, "in1", changed(epsilon=1e-4)),
    Fault("batch_norm_raised_epsilon", IMAGE, "bn2", changed(epsilon=1e-3)),
    Fault("layer_norm_raised_epsilon", TEXT, "ln1", changed(epsilon=1e-4)),
    Fault("rms_norm_raised_epsilon", TEXT, "guard0", operand(1, lambda e: e * 100)),
    Fault("tanh_for_erf", TEXT, "gelu0", changed(approximate="tanh")),
    Fault("sigmoid_for_erf", TEXT, "gelu1", sigmoid_gelu),
    Fault("fp16_accumulator", TEXT, "down0", half_accumulator),
    Fault("fp16_probabilities", TEXT, "softmax1", then(lambda net, y: half(net, "spoiled", y))),
    Fault("fp16_convolution_result", IMAGE, "conv3b", then(lambda net, y: half(net, "spoiled", y))),
    Fault("tf32_weights", TEXT, "v1", operand(1, to_half)),
    Fault("fp16_filter", IMAGE, "conv0a", operand(1, to_half)),
    Fault("convolution_stride_past_first_sample", IMAGE, "conv2a", then(wrong_stride)),
    Fault("attention_stride_past_first_sample", TEXT, "context0", then(wrong_stride)),
    Fault("pool_stride_past_first_sample", IMAGE, "mean1", then(wrong_stride)),
    Fault("only_at_batch_3", IMAGE, "conv1a", at_one_size(0, 3)),
    Fault("only_at_7_tokens", TEXT, "up1", at_one_size(1, 7)),
    Fault("ragged_tile_lost", IMAGE, "conv1a", last_column_lost(12)),
    Fault("last_feature_lost", TEXT, "out0", last_column_lost(32)),
    Fault("filter_flipped", IMAGE, "conv3a", operand(1, lambda w: w[..., ::-1].copy())),
    Fault("weight_transposed", TEXT, "k0", operand(1, lambda w: w.T.copy())),
    Fault("one_weight_wrong", IMAGE, "conv0b", operand(1, one_element)),
    Fault("one_bias_wrong", TEXT, "up0_bias", operand(1, one_element)),
    Fault("padding_shifted", IMAGE, "stem", changed(pads=[2, 2, 0, 0])),
    Fault("edge_for_reflect", IMAGE, "pad2", changed(mode="edge")),
    Fault("padding_counted", IMAGE, "smooth0", changed(count_include_pad=1)),
    Fault("average_for_max", IMAGE, "pool", changed("AveragePool")),
    Fault(
        "corners_aligned", IMAGE, "resize", changed(coordinate_transformation_mode="align_corners")
    ),
    Fault("default_slope", IMAGE, "leaky3", changed(alpha=0.01)),
    Fault("other_hard_sigmoid", IMAGE, "gate2", changed(alpha=1 / 6)),
    Fault("bound_clamped", IMAGE, "clip1", operand(2, lambda high: high - np.float32(0.01))),
    Fault("operands_swapped", IMAGE, "detail", swapped),
    Fault("parts_swapped", IMAGE, "both", swapped),
    Fault("softmax_over_queries", TEXT, "softmax0", changed(axis=-2)),
    Fault(
        "scale_of_other_head_size", TEXT, "scaled1", operand(1, lambda s: s * np.float32(0.5**0.5))
    ),
    Fault("mean_not_removed", TEXT, "ln0", without_mean),
    Fault("raised_epsilon_in_fp16", IMAGE, "in2", changed(epsilon=1e-2), "fp16"),
    Fault("stride_in_fp16", TEXT, "q1", then(wrong_stride), "fp16"),
    Fault("one_size_in_fp16", IMAGE, "gated2", at_one_size(0, 3), "fp16"),
    Fault("slope_in_fp16", IMAGE, "leaky0", changed(alpha=0.01), "fp16"),
    Fault("one_weight_in_fp16", TEXT, "down1", operand(1, one_element), "fp16"),
]
