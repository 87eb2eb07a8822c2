"""Quantised files, in the forms that quantisers write."""

import numpy as np
from exact_case import F32, Case, Tensors, expect, f32, i64, make_graph, make_node
from onnx import ModelProto, TensorProto, helper

MICROSOFT = "com.microsoft"


def _model(*parts) -> ModelProto:
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(make_graph(*parts), opset_imports=opsets, ir_version=10)


def blocked_int4_weights() -> Case:
    """A product with weights that are dequantised in blocks of 16 rows, the last one short."""
    rng = np.random.default_rng(163)
    codes = rng.integers(-8, 8, (40, 6))
    constants = {"scales": f32(rng.uniform(0.01, 0.1, (3, 6)))}
    nodes = [
        make_node("DequantizeLinear", "codes scales", "w", axis=0, block_size=16),
        make_node("MatMul", "x w", "y"),
    ]
    model = _model(nodes, {"x": (F32, [5, 40])}, {"y": (F32, [5, 6])}, constants)
    model.graph.initializer.append(
        helper.make_tensor("codes", TensorProto.INT4, [40, 6], codes.ravel())
    )
    feeds = [{"x": f32(rng.normal(size=(5, 40)))}]

    def reference(t: Tensors) -> Tensors:
        return {"y": t["x"] @ (codes * t["scales"][np.arange(40) // 16])}

    why = "Weight-only quantisation ships in this standard form, with a scale for each block."
    return Case(
        "blocked_int4_weights", model, feeds, expect(reference, feeds, constants), "fp32", 5e-6, why
    )


def float8_activations() -> Case:
    """Activations passed through E4M3 by a quantiser pair, some of them saturating."""
    rng = np.random.default_rng(164)
    constants = {"scale": f32(2**-7)}
    nodes = [
        make_node("QuantizeLinear", "x scale zero", "narrow"),
        make_node("DequantizeLinear", "narrow scale zero", "y"),
    ]
    spec = (F32, [200])
    model = _model(nodes, {"x": spec}, {"y": spec}, constants)
    model.graph.initializer.append(helper.make_tensor("zero", TensorProto.FLOAT8E4M3FN, [], [0]))
    feeds = [{"x": f32(rng.normal(0, 2, 200))}]

    def reference(t: Tensors) -> Tensors:
        scaled = (t["x"] / t["scale"]).clip(-448, 448)
        step = 2.0 ** (np.floor(np.log2(np.abs(scaled))).clip(-6) - 3)
        return {"y": np.rint(scaled / step) * step * t["scale"]}

    why = "Models quantised for recent GPUs carry float8 in ordinary quantiser pairs."
    expected = expect(reference, feeds, constants)
    return Case("float8_activations", model, feeds, expected, "fp32", 0.0, why)


def packed_nibble_product() -> Case:
    """The four-bit product that language models are commonly published with."""
    rng = np.random.default_rng(170)
    codes = rng.integers(0, 16, (6, 2, 16))
    constants = {
        "packed": (codes[..., ::2] + 16 * codes[..., 1::2]).astype(np.uint8),
        "scales": f32(rng.uniform(0.01, 0.1, 12)),
    }
    attributes = {"K": 32, "N": 6, "bits": 4, "block_size": 16}
    nodes = [make_node("MatMulNBits", "x packed scales", "y", domain=MICROSOFT, **attributes)]
    model = _model(nodes, {"x": (F32, [5, 32])}, {"y": (F32, [5, 6])}, constants)
    feeds = [{"x": f32(rng.normal(size=(5, 32)))}]

    def reference(t: Tensors) -> Tensors:
        return {"y": t["x"] @ ((codes - 8) * t["scales"].reshape(6, 2, 1)).reshape(6, 32).T}

    why = "The low nibble comes first and the zero point defaults to 8."
    expected = expect(reference, feeds, constants)
    return Case("packed_nibble_product", model, feeds, expected, "fp32", 5e-6, why)


def quantised_residual_add() -> Case:
    """The residual sum of a network that was quantised to operators and not to pairs."""
    rng = np.random.default_rng(171)
    constants = {
        "sa": f32(0.03),
        "sb": f32(0.06),
        "sy": f32(0.09),
        "zero": np.asarray(120, np.uint8),
    }
    nodes = [make_node("QLinearAdd", "a sa zero b sb zero sy zero", "y", domain=MICROSOFT)]
    spec = (TensorProto.UINT8, [4, 16])
    model = _model(nodes, {"a": spec, "b": spec}, {"y": spec}, constants)
    feeds = [{name: rng.integers(0, 256, (4, 16)).astype(np.uint8) for name in "ab"}]

    def reference(t: Tensors) -> Tensors:
        total = (t["a"] - 120.0) * t["sa"] + (t["b"] - 120.0) * t["sb"]
        return {"y": i64((np.rint(total / t["sy"]) + 120).clip(0, 255))}

    why = "The standard has no quantised Add, so every such residual network holds this node."
    expected = expect(reference, feeds, constants)
    return Case("quantised_residual_add", model, feeds, expected, "fp32", 0.0, why)


CASES = [blocked_int4_weights, float8_activations, packed_nibble_product, quantised_residual_add]
