import re
import subprocess
from pathlib import Path

import onnx
import pytest

import manual
import serving_models
from small_models import dense, lookup, parse, saved

HERE = Path(__file__).parent
HEADER = manual.ROOT / "include/plumb/c_api.h"
CASES = re.findall(r"CASE\((\w+_\w+)\)", (HERE / "cases.c").read_text())


def run(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compile_c(source, program, build):
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread"]
    library = [f"-I{manual.ROOT}/include", f"-L{build}", f"-Wl,-rpath,{build}", "-lplumb", "-lm"]
    run("gcc", *strict, source, "-o", program, *library)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, plumb_path):
    """Holds the program, and the models that it reads."""
    folder = tmp_path_factory.mktemp("c")
    compile_c(HERE / "cases.c", folder / "cases", plumb_path.parent)
    models = {
        "dense": dense(),
        "lookup": lookup(),
        "loop": serving_models.halving_loop(),
        "differences": serving_models.differences(),
        "totals": parse(
            """g (float[N] x, float[N] before) => (float[N] y, float[N] after) {
                after = Add(before, x)
                y = Neg(after)
            }"""
        ),
        "unknown": parse("g (float[1] x) => (float[1] y) { y = example.Mystery(x) }"),
    }
    onnx.helper.set_model_props(models["lookup"], {"author": "Zoë"})
    models["unknown"].opset_import.append(onnx.helper.make_opsetid("example", 1))
    for name, model in models.items():
        saved(model, folder / f"{name}.onnx")
    return folder


@pytest.mark.parametrize("case", CASES)
def test_a_c_program(folder, case, device):
    run(folder / "cases", case, device, cwd=folder)


def test_the_header_the_list_and_the_library_have_the_same_functions(plumb_path):
    declared = re.findall(r"^PLUMB_API [^(]*\b(plumb_\w+)\(", HEADER.read_text(), re.MULTILINE)
    listed = re.findall(r"\b(plumb_\w+);", (manual.ROOT / "cmake/exports.map").read_text())
    symbols = run("nm", "-D", "--defined-only", plumb_path.parent / "libplumb.so")
    exported = re.findall(r" (plumb_\w+)@@PLUMB_\d+$", symbols, re.MULTILINE)
    assert sorted(declared) == sorted(listed) == sorted(exported)


def test_nothing_that_was_released_has_changed(plumb_path, tmp_path):
    compile_c(HERE / "version_1.c", tmp_path / "version_1", plumb_path.parent)
    run(tmp_path / "version_1")


def test_the_manual_lists_every_option():
    source = (manual.ROOT / "src/c_api/options.cpp").read_text()
    options = set(re.findall(r'^    \{"(\w+)",', source, re.MULTILINE))
    assert "precision" in options
    assert options <= set(re.findall(r"`(\w+)`", (manual.ROOT / "docs/c.md").read_text()))
