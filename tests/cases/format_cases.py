"""Tiny graphs of the kinds that other runtimes and their tools write."""

import numpy as np
from exact_case import F32, Case, Tensors, expect, f32, i64, make_model, make_node
from onnx import TensorProto, helper


def input_with_default_value() -> Case:
    """A threshold that is both an initializer and an input, left out once and given once."""
    constants = {"threshold": f32([0.5])}
    nodes = [make_node("Sub", "x threshold", "excess"), make_node("Relu", "excess", "y")]
    spec = (F32, [8])
    model = make_model(nodes, {"x": spec, "threshold": (F32, [1])}, {"y": spec}, constants)
    x = f32(np.random.default_rng(150).uniform(0, 1, 8))
    feeds = [{"x": x}, {"x": x, "threshold": f32([0.125])}]

    def reference(t: Tensors) -> Tensors:
        return {"y": (t["x"] - t["threshold"]).clip(0)}

    why = "From IR version 4 on, such an initializer is only a default, which a caller may replace."
    expected = expect(reference, feeds, constants)
    return Case("input_with_default_value", model, feeds, expected, "fp32", 2e-6, why)


def optimised_encoder_norms() -> Case:
    """The norms that a transformer optimiser leaves in a file of opset 14."""
    rng = np.random.default_rng(172)
    constants = {"gain": f32(rng.uniform(0.5, 2, 16)), "shift": f32(rng.normal(size=16))}
    fused = {"domain": "com.microsoft", "epsilon": 1e-5}
    nodes = [
        make_node("LayerNormalization", "x gain shift", "first", epsilon=1e-5),
        make_node("SkipLayerNormalization", "first x gain shift", "y", **fused),
    ]
    spec = (F32, [2, 3, 16])
    model = make_model(nodes, {"x": spec}, {"y": spec}, constants)
    model.opset_import[0].version = 14
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    feeds = [{"x": f32(rng.normal(size=(2, 3, 16)))}]

    def reference(t: Tensors) -> Tensors:
        def norm(x: np.ndarray) -> np.ndarray:
            unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            return unit * t["gain"] + t["shift"]

        return {"y": norm(norm(t["x"]) + t["x"])}

    why = "Optimised files use a fused residual norm, and the plain one before its official opset."
    expected = expect(reference, feeds, constants)
    return Case("optimised_encoder_norms", model, feeds, expected, "fp32", 5e-6, why)


def suppression_plugin() -> Case:
    """The last node of a detector made for TensorRT, on six groups of three nearly equal boxes."""
    rng = np.random.default_rng(173)
    limits = {"iou_threshold": 0.5, "max_output_boxes": 4, "score_threshold": 0.25}
    inputs = {"boxes": (F32, [1, 18, 4]), "scores": (F32, [1, 18, 1])}
    outputs = {
        "count": (TensorProto.INT32, [1, 1]),
        "kept": (F32, [1, 4, 4]),
        "best": (F32, [1, 4]),
        "classes": (TensorProto.INT32, [1, 4]),
    }
    node = make_node("EfficientNMS_TRT", "boxes scores", " ".join(outputs), domain="TRT", **limits)
    corner = np.repeat(60.0 * np.arange(6), 3)[:, None] + rng.uniform(0, 1, (18, 2))
    boxes = f32(np.concatenate([corner, corner + 20], axis=1))
    scores = f32(rng.permutation(np.linspace(0.3, 0.9, 18)))
    winners = 3 * np.arange(6) + scores.reshape(6, 3).argmax(1)
    order = winners[np.argsort(-scores[winners])[:4]]
    found = {"kept": np.float64(boxes[None, order]), "best": np.float64(scores[None, order])}
    expected = [{**found, "count": i64([[4]]), "classes": i64([[0, 0, 0, 0]])}]
    feeds = [{"boxes": boxes[None], "scores": scores.reshape(1, 18, 1)}]
    why = "Files made for TensorRT hold its built-in plugins as ordinary nodes."
    model = make_model([node], inputs, outputs, {})
    return Case("suppression_plugin", model, feeds, expected, "fp32", 2e-6, why)


def speech_prior_noise() -> Case:
    """A speech model's sampled prior, run with its noise scale at zero."""
    nodes = [
        make_node("RandomNormalLike", "mean", "noise"),
        make_node("Mul", "noise noise_scale", "jitter"),
        make_node("Add", "mean jitter", "y"),
    ]
    spec = (F32, [1, 4, "frames"])
    model = make_model(nodes, {"mean": spec, "noise_scale": (F32, [1])}, {"y": spec}, {})
    mean = f32(np.random.default_rng(174).normal(size=(1, 4, 9)))
    feeds, expected = [{"mean": mean, "noise_scale": f32([0])}], [{"y": np.float64(mean)}]
    why = "Speech synthesisers and image encoders draw their noise inside the graph."
    return Case("speech_prior_noise", model, feeds, expected, "fp32", 0.0, why)


CASES = [input_with_default_value, optimised_encoder_norms, suppression_plugin, speech_prior_noise]
