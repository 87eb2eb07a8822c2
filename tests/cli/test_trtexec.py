import json
from pathlib import Path

import pytest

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


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("--onnx=dense.onnx --int8", "--tolerance"),
        ("--onnx=dense.onnx --maxBatch=8", "--maxShapes"),
        ("--onnx=dense.onnx --sparsity=enable", "does not take --sparsity"),
        ("--fp16", "--onnx=MODEL or --loadEngine"),
    ],
)
def test_other_flags_are_refused_with_advice(cli, line, advice):
    assert advice in cli("trtexec", *line.split(), status=2).stderr
