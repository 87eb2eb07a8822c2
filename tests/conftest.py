"""Fixtures for every test. They use the program and the package in $PLUMB_TEST_BUILD, or build/."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parents[1] / os.environ.get("PLUMB_TEST_BUILD", "build")
EMULATOR = os.environ.get("PLUMB_TEST_EMULATOR", "").split()
sys.path.insert(0, str(BUILD / "python"))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow: run with --slow"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import plumb

        if plumb.gpu_count() == 0:
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """Keep off the user's cache, and let child processes import the package under test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLUMB_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(BUILD / "python"), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Each real device."""
    return request.param


@pytest.fixture(
    scope="session", params=["cpu", "cpu:gpu-plan", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def any_plan(request):
    """Each real device, and the plan made for a GPU run on the CPU."""
    return request.param


@pytest.fixture(scope="session")
def plumb_path():
    """The path of the program."""
    return BUILD / "plumb"


@pytest.fixture(scope="session")
def cli(plumb_path):
    """cli("run", model, status=0) runs the program, checks its status and returns the process."""

    def run(*arguments, status=0, **keywords):
        command = [*EMULATOR, plumb_path, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **keywords)
        assert status in (None, done.returncode), f"status {done.returncode}: {done.stderr}"
        return done

    return run
