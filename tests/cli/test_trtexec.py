import json
from pathlib import Path

import numpy as np
import pytest

import plumb
from small_models import X, dense_answer

pytestmark = pytest.mark.usefixtures("folder")

QUICK = ["--warmUp=0", "--duration=0", "--iterations=3"]


def test_a_build_line_then_an_inference_line(cli):
    build = (
        "--onnx=dense.onnx --saveEngine=e.trt --fp16 --minShapes=x:1x3 --optShapes=x:2x3 "
        "--maxShapes=x:4x3 --memPoolSize=workspace:1024 --noTF32 --useCudaGraph --skipInference "
        "--timingCacheFile=timing.cache --exportLayerInfo=layers.json"
    )
    done = cli("trtexec", *build.split())
    assert done.stdout == "&&&& PASSED plumb trtexec\n"
    assert "--memPoolSize has no effect" in done.stderr
    layers = json.loads(Path("layers.json").read_text())
    assert layers["precision"] == "fp16"
    assert layers["profile"] == {"min": {"x": [1, 3]}, "opt": {"x": [2, 3]}, "max": {"x": [4, 3]}}

    X.tofile("x.bin")
    infer = (
        "--loadEngine=e.trt --shapes=x:2x3 --loadInputs='x':x.bin --dumpOutput --dumpLayerInfo "
        "--exportOutput=out.json --exportProfile=profile.json"
    )
    shown = cli("trtexec", *infer.split(), *QUICK).stdout
    assert "Latency" in shown and "y: (2x2)\n0 23 41.5 0\n" in shown
    (output,) = json.loads(Path("out.json").read_text())
    assert output == {"name": "y", "dimensions": "2x2", "values": dense_answer(X).ravel().tolist()}
    assert json.loads(Path("profile.json").read_text())["kernels"]


def test_the_default_layer_precision_yields_to_named_ones_wherever_it_stands(cli):
    flags = ["--layerPrecisions=to_product:fp32,*:fp16", "--dumpLayerInfo", "--buildOnly", "--json"]
    kernels = json.loads(cli("trtexec", "--onnx=dense.onnx", *flags).stdout)["kernels"]
    assert [k["precision"] for k in kernels if k["kind"] == "matmul"] == ["fp32"]


def test_inputs_without_a_file_are_generated(cli):
    X[:, :2].tofile("scale.bin")
    flags = ["--onnx=lookup.onnx", "--loadInputs=scale:scale.bin", "--dumpOutput", *QUICK]
    assert "rows: (2x2)" in cli("trtexec", *flags).stdout


def test_input_and_output_types_can_be_set(cli):
    X.astype(np.float16).tofile("x.bin")
    formats = ["--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:chw"]
    flags = ["--saveEngine=e.trt", "--loadInputs=x:x.bin", "--dumpOutput", *formats, *QUICK]
    assert "y: (2x2)\n0 23 41.5 0\n" in cli("trtexec", "--onnx=dense.onnx", *flags).stdout
    described = json.loads(cli("inspect", "e.trt", "--json").stdout)
    assert [info["dtype"] for info in described["inputs"] + described["outputs"]] == ["fp16"] * 2
    cli("trtexec", "--loadEngine=e.trt", *formats, *QUICK)
    refused = cli("trtexec", "--loadEngine=e.trt", "--inputIOFormats=fp32:chw", status=2)
    assert "'x' is fp16 in the engine" in refused.stderr


def test_a_star_in_shapes_stands_for_the_inputs_that_fit(cli):
    flags = ["--onnx=lookup.onnx", "--shapes=*:5x2,i*:5", "--dumpOutput", *QUICK]
    assert "rows: (5x2)" in cli("trtexec", *flags).stdout


def test_percentiles_are_those_of_the_exported_times(cli):
    flags = ["--onnx=dense.onnx", "--percentile=0,50,100", "--exportTimes=times.json", *QUICK]
    shown = cli("trtexec", *flags).stdout
    times = [call["latencyMs"] for call in json.loads(Path("times.json").read_text())]
    for percent in (0, 50, 100):
        expected = np.percentile(times, percent, method="inverted_cdf")
        assert f"percentile({percent}%) = {expected:.4g} ms" in shown


def test_a_foreign_timing_cache_is_noted_and_left_alone(cli):
    Path("timing.cache").write_bytes(b"from another runtime")
    flags = ["--timingCacheFile=timing.cache", "--tacticSources=+CUDNN", "--sparsity=enable"]
    done = cli("trtexec", "--onnx=dense.onnx", "--skipInference", "--dumpRefit", *flags)
    assert "not a Plumb timing cache" in done.stderr and "w: fp32 3x2" in done.stdout
    assert Path("timing.cache").read_bytes() == b"from another runtime"


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_eight_bits_without_a_cache_calibrate_on_the_inputs_and_say_so(cli, precision):
    X.tofile("x.bin")
    flags = [f"--{precision}", "--loadInputs=x:x.bin", "--saveEngine=e.trt", "--skipInference"]
    assert "--loadInputs alone" in cli("trtexec", "--onnx=dense.onnx", *flags).stderr
    engine = plumb.load("e.trt")
    assert "QuantizeLinear" in [node.op_type for node in plumb.Network(engine.model).nodes]
    np.testing.assert_allclose(engine.run({"x": X})["y"], dense_answer(X), rtol=0.1)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_calibration_cache_gives_the_ranges(cli, newline):
    """The cache's scale is 1/127, so inputs are clipped to about 1."""
    lines = [
        "TRT-8601-EntropyCalibration2",
        "x: 3c010204",
        "(Unnamed Layer* 1)_output: 3f800000",
        "",
    ]
    Path("calib.cache").write_bytes(newline.join(lines).encode())
    flags = ["--onnx=dense.onnx", "--int8", "--calib=calib.cache", "--skipInference"]
    cli("trtexec", *flags, "--saveEngine=e.trt")
    got = plumb.load("e.trt").run({"x": X})["y"]
    np.testing.assert_allclose(got, dense_answer(X.clip(-1, 1)), atol=0.1)
    Path("calib.cache").write_bytes(newline.join(lines[:2]).encode()[:-3])
    assert "line 2 of 'calib.cache'" in cli("trtexec", *flags, status=2).stderr


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("--onnx=dense.onnx --inputIOFormats=fp16:hwc8", "row-major"),
        ("--onnx=dense.onnx --inputIOFormats=int8:chw", "needs a scale"),
        ("--onnx=lookup.onnx --inputIOFormats=fp16:chw", "would round its int64 values"),
        ("--onnx=dense.onnx --outputIOFormats=fp16:chw,fp16:chw", "2 entries for 1 tensors"),
        ("--onnx=dense.onnx --shapes=*:2x4", "no input that matches '*'"),
        ("--onnx=dense.onnx --percentile=101", "from 0 to 100"),
        ("--onnx=dense.onnx --maxBatch=8", "--maxShapes"),
        ("--onnx=dense.onnx --sparsity=force", "does not take --sparsity"),
        ("--fp16", "--onnx=MODEL or --loadEngine"),
    ],
)
def test_other_flags_are_refused_with_advice(cli, line, advice):
    assert advice in cli("trtexec", *line.split(), status=2).stderr
