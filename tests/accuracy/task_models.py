"""A classifier and a data set, with the task metrics computed independently of Plumb."""

import numpy as np
from onnx import helper
from scipy import special

from quantized_models import f32, model_of, node

WIDTH, CLASSES = 64, 10


def samples(count, seed, width=WIDTH):
    return {"x": f32(np.random.default_rng(seed).normal(size=(count, width)))}


def batches(count, size, seed=1, width=WIDTH):
    return [{"x": x} for x in np.split(samples(count * size, seed, width)["x"], count)]


def classifier(*more, outputs="y", width=WIDTH, fragile=False):
    """Three layers, at any batch size.

    If `fragile`, the second reads small differences on top of a large offset, which rounding its
    input to 8 bits destroys.
    """
    rng = np.random.default_rng(5)
    shapes = {"w1": (width, width), "w2": (width, width), "w3": (width, CLASSES)}
    constants = {k: f32(rng.normal(size=shape) / np.sqrt(width)) for k, shape in shapes.items()}
    constants["w2"] -= constants["w2"].mean(0)
    constants["offset"] = f32(200 if fragile else 0)
    nodes = [
        node("MatMul", "x w1", "first"),
        node("Relu", "first", "a"),
        node("Add", "a offset", "raised"),
        node("MatMul", "raised w2", "second"),
        node("Tanh", "second", "b"),
        node("MatMul", "b w3"),
        *more,
    ]
    model = model_of(nodes, samples(1, 0, width), constants, outputs=outputs)
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, ["N", width]))
    return model


def outputs_of(engine, sets, name="y"):
    return np.concatenate([engine.run(feed)[name] for feed in sets]).astype(np.float64)


def losses(metric, got, expected):
    if metric == "top1":
        return got.argmax(-1) != expected.argmax(-1)
    if metric == "kl":
        return special.rel_entr(special.softmax(expected, -1), special.softmax(got, -1)).sum(-1)
    lengths = np.linalg.norm(got, axis=-1) * np.linalg.norm(expected, axis=-1)
    return 1 - (got * expected).sum(-1) / lengths
