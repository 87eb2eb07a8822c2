"""Against the real Polygraphy package."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from polygraphy.comparator import RunResults
from polygraphy.json import load_json, save_json
from polygraphy.tools._main import main

from small_models import X, dense, dense_answer, saved


@pytest.fixture
def polygraphy(tmp_path, monkeypatch, capfd):
    """Runs `polygraphy run dense.onnx ...` with the entry point that pyproject.toml declares."""
    monkeypatch.chdir(tmp_path)
    saved(dense(), "dense.onnx")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    group = "polygraphy.run.plugins"
    metadata = tmp_path / "site" / "plumb_rt-0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: plumb-rt\nVersion: 0\n")
    entry = project["entry-points"][group]["plumb"]
    (metadata / "entry_points.txt").write_text(f"[{group}]\nplumb = {entry}\n")
    monkeypatch.syspath_prepend(metadata.parent)

    def run(line):
        status = main(["run", "dense.onnx", *line.split()])
        return status, "".join(capfd.readouterr())

    return run


def test_its_run_passes_with_our_runner_and_we_read_its_files(polygraphy, cli):
    status, shown = polygraphy(
        "--plumb --onnxrt --onnx-outputs * --input-shapes x:[5,3] --iters 2 "
        "--save-inputs in.json --save-outputs theirs.json"
    )
    assert status == 0 and "PASSED | Output: 'product'" in shown, shown
    cli("run", "dense.onnx", "--inputs", "in.json", "--save-outputs", "ours.json")
    cli("explain", "dense.onnx", "--inputs", "in.json", "--against", "theirs.json")
    ours = RunResults.load("ours.json")["plumb"]
    for inputs, outputs in zip(load_json("in.json"), ours, strict=True):
        np.testing.assert_allclose(outputs["y"], dense_answer(inputs["x"]), atol=1e-6)


def test_its_run_reads_our_files_and_sees_our_options(polygraphy, cli):
    save_json([{"x": X / 3}], "thirds.json")
    saves = ["--save-inputs", "in.json", "--save-outputs", "ours.json"]
    cli("run", "dense.onnx", "--inputs", "thirds.json", *saves)
    flags = "--load-inputs in.json --load-outputs ours.json --plumb"
    assert polygraphy(flags)[0] == 0
    status, shown = polygraphy(f"{flags} --plumb-precision bf16")
    assert status == 1 and "FAILED | Output: 'y'" in shown


def test_tensorrts_precision_flags_are_not_passed_over_in_silence(polygraphy):
    assert "does not follow TensorRT's --fp16" in polygraphy("--plumb --fp16")[1]
    assert "does not follow" not in polygraphy("--plumb --fp16 --plumb-precision fp16")[1]
