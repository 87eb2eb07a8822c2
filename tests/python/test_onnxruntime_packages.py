"""Published packages, unchanged, on ONNX Runtime and then on Plumb."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

# What each must find, so that agreeing on nothing cannot pass.
IS_RIGHT = {
    "magika": lambda labels: labels == ["python", "cpp", "markdown", "toml"],
    "rapidocr": lambda found: found[0] == ["Invoice 20417", "Total due 86.50"],
    "silero_vad": lambda spans: all(spans) and 14000 < spans[0][0]["start"] < 20000,
}


def results(package, runtime):
    command = [sys.executable, Path(__file__).with_name("ort_packages.py"), package, runtime]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize("package", IS_RIGHT)
def test_a_package_gives_its_usual_results(package, device):
    usual, ours = results(package, "onnxruntime"), results(package, device)
    assert (usual["runtime"], ours["runtime"]) == ("onnxruntime", "plumb.onnxruntime")
    assert ours["findings"] == usual["findings"] and IS_RIGHT[package](ours["findings"])
    np.testing.assert_allclose(ours["scores"], usual["scores"], rtol=0, atol=1e-4)
