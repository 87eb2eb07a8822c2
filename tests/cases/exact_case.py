"""What a case is, and the helpers that build one.

Expected values are float64 or int64, computed from the operator definitions in plain numpy.
An output passes when its shape matches and max|got - expected| <= tolerance * max|expected|.
So an all-zero output must be exact; integer outputs are always exact; NaN never passes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

F32 = TensorProto.FLOAT
F16 = TensorProto.FLOAT16
I64 = TensorProto.INT64

Tensors = dict[str, np.ndarray]
Signature = Mapping[str, tuple[int, Sequence[int | str]]]


@dataclass
class Case:
    """One graph, its inputs, and the answers a correct engine gives."""

    name: str
    model: onnx.ModelProto
    feeds: list[dict[str, np.ndarray]]
    expected: list[dict[str, np.ndarray]]
    precision: str
    tolerance: float
    why: str
    options: dict[str, Any] = field(default_factory=dict)


def make_node(op: str, inputs: str, outputs: str, **attributes: Any) -> onnx.NodeProto:
    """Make a node from space-separated names; "-" is an omitted optional input."""
    names = ["" if name == "-" else name for name in inputs.split()]
    return helper.make_node(op, names, outputs.split(), **attributes)


def make_graph(
    nodes: list[onnx.NodeProto], inputs: Signature, outputs: Signature, constants: Tensors
) -> onnx.GraphProto:
    return helper.make_graph(
        nodes,
        "graph_" + "_".join(outputs),
        [helper.make_tensor_value_info(name, *spec) for name, spec in inputs.items()],
        [helper.make_tensor_value_info(name, *spec) for name, spec in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )


def make_model(
    nodes: list[onnx.NodeProto], inputs: Signature, outputs: Signature, constants: Tensors
) -> onnx.ModelProto:
    graph = make_graph(nodes, inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def model_at(
    opset: int,
    nodes: list[onnx.NodeProto],
    inputs: Signature,
    outputs: Signature,
    constants: Tensors,
) -> onnx.ModelProto:
    """Make a model of this opset that imports version 1 of any other domain its nodes use."""
    domains = sorted({node.domain for node in nodes} - {""})
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in domains)]
    graph = make_graph(nodes, inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def f32(value: Any) -> np.ndarray:
    return np.asarray(value, dtype=np.float32)


def i64(value: Any) -> np.ndarray:
    return np.asarray(value, dtype=np.int64)


def exact_in_half(value: np.ndarray) -> np.ndarray:
    """Return float32 values that fp16 holds exactly."""
    return value.astype(np.float16).astype(np.float32)


def expect(
    reference: Callable[[Tensors], Tensors], feeds: list[Tensors], constants: Tensors
) -> list[Tensors]:
    """Run a numpy reference on each feed plus the constants, with floats widened to float64."""
    results = []
    for feed in feeds:
        tensors = {**constants, **feed}
        wide = {k: v.astype(np.float64) if v.dtype.kind == "f" else v for k, v in tensors.items()}
        results.append(reference(wide))
    return results


def conv_same(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Stride-1 NCHW convolution with an odd square kernel, zero-padded to keep the size."""
    size = w.shape[-1]
    edge = (size // 2, size // 2)
    padded = np.pad(x, ((0, 0), (0, 0), edge, edge))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w)


def bn_constants(rng: np.random.Generator, tag: str, channels: int) -> Tensors:
    """Draw the four BatchNormalization parameters, named `<tag>_scale` and so on."""
    return {
        f"{tag}_scale": f32(rng.uniform(0.5, 2.0, channels) * rng.choice([-1, 1], channels)),
        f"{tag}_bias": f32(rng.normal(size=channels)),
        f"{tag}_mean": f32(rng.normal(size=channels)),
        f"{tag}_var": f32(rng.uniform(0.3, 3.0, channels)),
    }


def bn_node(x: str, tag: str, y: str) -> onnx.NodeProto:
    return make_node("BatchNormalization", f"{x} {tag}_scale {tag}_bias {tag}_mean {tag}_var", y)


def batch_norm(x: np.ndarray, t: Tensors, tag: str) -> np.ndarray:
    parts = ("scale", "bias", "mean", "var")
    scale, bias, mean, var = (t[f"{tag}_{part}"][:, None, None] for part in parts)
    return (x - mean) / np.sqrt(var + 1e-5) * scale + bias


def softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def error(got: np.ndarray, expected: np.ndarray) -> float:
    """max|got - expected| / max|expected|; infinite for a wrong shape, a wrong integer or a NaN."""
    if got.shape != expected.shape:
        return np.inf
    if np.array_equal(got, expected):
        return 0.0
    if expected.dtype.kind != "f" or not np.isfinite(got).all() or not expected.any():
        return np.inf
    return float(np.abs(got.astype(np.float64) - expected).max() / np.abs(expected).max())
