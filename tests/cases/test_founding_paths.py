"""The paths from symptom to cause in docs/explain.md, with NumPy playing the faulty runtime."""

import founding_cases
import numpy as np
from exact_case import conv_same
from onnx import numpy_helper

import plumb


def tensors_of(case):
    weights = {
        tensor.name: numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer
    }
    return {**weights, **case.feeds[0]}


def to_11_bits(array):
    return array.astype(np.float16).astype(np.float32)


def convolved(t):
    return conv_same(t["x"], t["w"])[:, :, 1:-1, 1:-1] + t["b"][:, None, None]


def test_conv_and_batch_norm_in_tf32_is_told_from_a_bug():
    case = founding_cases.conv_batch_norm()
    t = tensors_of(case)
    gain = t["bn_scale"] / np.sqrt(t["bn_var"] + np.float32(1e-5))
    y = conv_same(to_11_bits(t["x"]), to_11_bits(t["w"] * gain[:, None, None, None]))
    saved = {"y": y + (t["bn_bias"] - t["bn_mean"] * gain)[:, None, None]}
    report = plumb.explain(case.model, case.feeds, against=saved)
    assert (report.first_fault, report.cause) == ("Conv#0", "rounding")
    assert "computing it in tf32" in report.detail


def test_a_raised_epsilon_is_measured():
    case = founding_cases.instance_norm_small_variance()
    x = convolved(tensors_of(case)).astype(np.float64)
    y = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-4)
    report = plumb.explain(case.model, case.feeds, against={"y": y.astype(np.float32)})
    assert (report.first_fault, report.cause) == ("InstanceNormalization#1", "small_variance")
    assert "epsilon 0.0001, but the model has 1e-05" in report.detail


def test_fp16_statistics_are_more_than_fp16_rounding():
    case = founding_cases.instance_norm_fp16()
    conv = case.feeds[0]["x"][:, :, :254, :254].astype(np.float16)
    model = type(case.model).FromString(case.model.SerializeToString())
    del model.graph.node[0]
    model.graph.input[0].CopyFrom(model.graph.output[0])
    model.graph.input[0].name = "conv"
    x = conv.astype(np.float32)
    row_sums = np.cumsum(conv, axis=3, dtype=np.float16)[..., -1:] / np.float16(254)
    mean = np.cumsum(row_sums, axis=2, dtype=np.float16)[:, :, -1:] / np.float32(254)
    flags = {"inputs": {"conv": x}, "precision": "fp16"}
    for centre, fault in (x.mean((2, 3), keepdims=True), None), (mean, "InstanceNormalization#0"):
        y = (x - centre) / np.sqrt(x.var((2, 3), keepdims=True) + np.float32(1e-5))
        assert (
            plumb.explain(model, against={"y": y.astype(np.float16)}, **flags).first_fault == fault
        )


def test_the_sweep_moves_batch_and_rows_together(device):
    model = founding_cases.batched_top_k_gather().model
    profile = {
        "min_shapes": "input:1x5x4",
        "opt_shapes": "input:2x10x4",
        "max_shapes": "input:4x40x4",
    }
    report = plumb.check(model, device=device, **profile)
    assert report.passed
    sizes = [case.shapes["input"] for case in report.cases]
    assert sum(batch not in (1, 2) and rows != 10 for batch, rows, _ in sizes) >= 3


def test_the_fused_scales_are_nearer_the_truth(device, tmp_path):
    case = founding_cases.two_scales_fused()
    files = [tmp_path / "unfused.npz", tmp_path / "fused.npz"]
    for path, fusion in zip(files, (False, True), strict=True):
        np.savez(path, **plumb.build(case.model, device=device, fusion=fusion).run(case.feeds[0]))
    report = plumb.check(case.model, case.feeds, against=files)
    assert report.passed
    assert report.nearest == str(files[1])
