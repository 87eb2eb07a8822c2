import re
import subprocess
import sys

import pytest

import manual
from small_models import dense, saved


def run(*command, **keywords):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory, plumb_path):
    """An installation that was moved after it was made."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", plumb_path.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "prefix")


def test_the_installed_program_runs(prefix):
    assert run(prefix / "bin/plumb", "--version").startswith("plumb 0.")


def test_the_library_exports_only_what_the_public_headers_declare(prefix):
    declared = set(re.findall(r"\w+", "".join(h.read_text() for h in prefix.rglob("*.h"))))
    symbols = run("nm", "-DC", "--defined-only", next(prefix.rglob("libplumb.so"))).splitlines()
    assert any("plumb::build(" in symbol for symbol in symbols)
    for symbol in symbols:
        if re.match(r"\w+ (A PLUMB_|T plumb_\w+@@PLUMB_\d+$)", symbol):
            continue  # The versions, and the C API, whose list has a test of its own.
        name = re.match(r"\w+ \w (?:[a-z ]+ for )?plumb::([\w:]+)", symbol)
        assert name and set(name[1].split("::")) - {""} <= declared, symbol


def test_a_separate_project_links_it_and_runs_the_examples(prefix, tmp_path):
    manual.furnish(tmp_path)
    includes, *parts = manual.blocks("cpp.md", "cpp")
    source = tmp_path / "manual.cpp"
    source.write_text(f"{includes}\nint main() {{\n{''.join(parts)}}}\n")
    build = tmp_path / "build"
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DSOURCE={source}"]
    run("cmake", "-S", manual.ROOT / "tests/consumer", "-B", build, "-G", "Ninja", *settings)
    run("cmake", "--build", build)
    assert "probabilities: 2x10" in run(build / "consumer", cwd=tmp_path)
    assert run(build / "example/own_buffers").split() == ["0", "24", "41", "0"]


def test_a_project_in_c_alone_links_it_and_runs_the_example(prefix, tmp_path):
    manual.furnish(tmp_path)
    (tmp_path / "app.c").write_text(*manual.blocks("c.md", "c"))
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.22)
        project(app LANGUAGES C)
        find_package(plumb 0.0.1 REQUIRED)  # An earlier release than there has been.
        add_executable(app app.c)
        target_link_libraries(app PRIVATE plumb::plumb)"""
    )
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert "class 0: 0." in run(tmp_path / "build/app", cwd=tmp_path)
    assert "[libplumb.so.1]" in run("readelf", "-d", tmp_path / "build/app")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_gives_a_working_package_and_command(source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
    requirement = f"git+{manual.ROOT.as_uri()}"
    if source == "wheel":
        run("make", "-C", manual.ROOT, "wheel", f"VENV={sys.prefix}")
        requirement = max((manual.ROOT / "dist").glob("*.whl"), key=lambda p: p.stat().st_mtime)
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", requirement)
    saved(dense(), "dense.onnx")
    run("env/bin/plumb", "check", "dense.onnx")
    run("env/bin/python", "-c", "import plumb; assert plumb.check('dense.onnx')")
