import os
import re
import subprocess
import sys

import numpy as np
import pytest

import manual
import plumb
from small_models import saved
from state_models import appending_decoder


@pytest.fixture(autouse=True)
def _furnished_folder(tmp_path, monkeypatch, plumb_path):
    manual.furnish(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(plumb_path.parent), prepend=os.pathsep)


@pytest.mark.parametrize(
    "page", ["tutorial.md", "python.md", "serving.md", "tensorrt.md", "onnxruntime.md"]
)
def test_the_python_examples_run(page):
    names = {}
    for block in manual.blocks(page, "python"):
        exec(compile(block, page, "exec"), names)


@pytest.mark.parametrize("page", ["installing.md", "cli.md", "tensorrt.md"])
def test_the_shell_examples_run(page):
    done = subprocess.run(
        ["bash", "-exc", "".join(manual.blocks(page, "bash"))], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


def test_the_examples_of_state_run():
    saved(appending_decoder(), "decoder.onnx")
    exec("".join(manual.blocks("state.md", "python")), {"plumb": plumb, "np": np})
    subprocess.run(["bash", "-ec", "".join(manual.blocks("state.md", "bash"))], check=True)


@pytest.mark.parametrize("command", ["build", "run", "bench", "inspect"])
def test_every_flag_is_in_the_manual(cli, command):
    flags = set(re.findall(r"--[a-z-]+", cli(command, "--help").stdout))
    assert flags <= set(re.findall(r"--[a-z-]+", (manual.ROOT / "docs/cli.md").read_text()))


def test_the_demo_builds_runs_and_checks():
    command = [sys.executable, manual.ROOT / "examples/demo.py", "demo"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "$ plumb check" in shown and "Latency" in shown
