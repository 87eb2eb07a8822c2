"""Builds examples/custom_operator as its page says, and uses it."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import plumb
from small_models import X, parse

ROOT = Path(__file__).resolve().parents[3]
EXAMPLE = ROOT / "examples" / "custom_operator"
INPUTS = {"x": X, "weights": np.array([2, -3], np.float32)}
EXPECTED = -np.abs(X) * [[1], [-1.5]]


def model():
    made = parse(
        """f (float[N, 3] x, float[N] weights) => (float[N, 3] y) {
            size = Abs(x)
            scaled = example.RowScale <factor = 0.5> (size, weights)
            y = Neg(scaled)
        }"""
    )
    made.opset_import.append(onnx.helper.make_opsetid("example", 1))
    return made


@pytest.fixture(scope="module")
def library(tmp_path_factory, plumb_path):
    path = tmp_path_factory.mktemp("operators") / "librow_scale.so"
    command = ["g++", "-fPIC"]
    if plumb.gpu_count() > 0 and shutil.which("nvcc"):
        command = ["nvcc", "-Xcompiler=-fPIC", "-DROW_SCALE_CUDA", EXAMPLE / "row_scale_gpu.cu"]
    command += ["-std=c++20", "-shared", EXAMPLE / "row_scale.cpp", f"-I{ROOT}/include", "-o", path]
    subprocess.run([*command, f"-L{plumb_path.parent}", "-lplumb"], check=True)
    return path


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_it_runs_between_kernels_at_any_shape(library, device, precision):
    if device == "cuda" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    engine = plumb.build(model(), device=device, precision=precision, operators=library)
    np.testing.assert_array_equal(engine.run(INPUTS)["y"], EXPECTED)
    first_row = {name: array[:1] for name, array in INPUTS.items()}
    np.testing.assert_array_equal(engine.run(first_row)["y"], EXPECTED[:1])


def test_the_reference_uses_its_float64_code(library):
    y = plumb.build(model(), device="reference", operators=library).run(INPUTS)["y"]
    assert y.dtype == np.float64
    np.testing.assert_array_equal(y, EXPECTED)


@pytest.mark.parametrize("name", ["model.onnx", "model.plumb"])
def test_each_command_takes_the_library_with_a_file(library, tmp_path, name):
    onnx.save(model(), tmp_path / "model.onnx")
    plumb.build(model(), device="cpu", operators=library).save(tmp_path / "model.plumb")
    path, options = tmp_path / name, {"device": "cpu", "operators": library}
    np.testing.assert_array_equal(plumb.run(path, INPUTS, **options)["y"], EXPECTED)
    assert plumb.check(path, INPUTS, precision="fp16", **options).passed
    assert not plumb.check(path, INPUTS, against={"y": 2 * EXPECTED}, **options).passed


def test_an_engine_file_loads_no_library_by_itself(library):
    data = plumb.build(model(), device="cpu", operators=library).serialize()
    assert library.name.encode() not in data
    with pytest.raises(plumb.UnsupportedError, match="(?s)RowScale.*--operators"):
        plumb.load(data)
    np.testing.assert_array_equal(plumb.load(data, operators=library).run(INPUTS)["y"], EXPECTED)


def test_a_file_that_is_no_library_is_refused(tmp_path):
    (tmp_path / "text.so").write_text("not code")
    with pytest.raises(plumb.FileError, match=r"text\.so"):
        plumb.build(model(), device="cpu", operators=tmp_path / "text.so")


def stamped_library(folder, *flags):
    """Its code must never run."""
    source = "#include <plumb/custom_operator.h>\n"
    source += "void plumb_register_operators(plumb::CustomOperators*) { __builtin_trap(); }"
    command = ["g++", "-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "-O2", *flags]
    path = folder / "stamped.so"
    command += [f"-I{ROOT}/include", "-xc++", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def test_a_library_for_another_version_of_the_interface_is_refused(tmp_path):
    header = (ROOT / "include/plumb/custom_operator.h").read_text()
    (tmp_path / "plumb").mkdir()
    (tmp_path / "plumb/custom_operator.h").write_text(header.replace("version = ", "version = 9"))
    with pytest.raises(plumb.FileError, match=r"version 9\d+ of .* compile it again"):
        plumb.build(model(), device="cpu", operators=stamped_library(tmp_path, f"-I{tmp_path}"))


def test_a_library_with_other_strings_is_refused(tmp_path):
    library = stamped_library(tmp_path, "-D_GLIBCXX_USE_CXX11_ABI=0")
    with pytest.raises(plumb.FileError, match=r"another C\+\+ standard library"):
        plumb.build(model(), device="cpu", operators=library)


def test_a_library_for_another_libplumb_says_to_compile_it_again(library, tmp_path):
    old = library.read_bytes().replace(b"libplumb.so.1", b"libplumb.so.0")
    (tmp_path / "old.so").write_bytes(old)
    with pytest.raises(plumb.FileError, match=r"libplumb\.so\.0.*compile it again"):
        plumb.build(model(), device="cpu", operators=tmp_path / "old.so")
