"""A server's daemon threads may be at work when it exits."""

import subprocess
import sys

import pytest

import small_models
from serving_models import halving_loop

SERVER = """
import ctypes, sys, threading, time

# The thread gets time to run while Python exits, and again after the libraries have.
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(200_000), None)
class Lingers:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)
sys.lingers = Lingers()

import plumb
from serving_models import ENDLESS, FINITE

model, device, work = sys.argv[1:]
engine = plumb.build(model, device=device)

def cancellable(condition):
    with plumb.cancel_when(condition):
        engine.run(ENDLESS)

def serve():
    while True:
        eval(work)

thread = threading.Thread(target=serve, daemon=True)
thread.start()
thread.join(0.2)
sys.exit(7 if thread.is_alive() else 1)
"""


@pytest.mark.parametrize(
    ("device", "work"),
    [
        ("cpu", "engine.run(FINITE)"),
        ("reference", "engine.run(ENDLESS)"),
        ("cpu", "cancellable(lambda: False)"),
        ("cpu", "cancellable(lambda: time.sleep(0.3))"),
        ("cpu", "plumb.build(model, device='cpu', monitor=plumb.Monitor())"),
    ],
)
def test_the_exit_status_is_the_programs_own(tmp_path, pytestconfig, device, work):
    model = small_models.saved(halving_loop(), tmp_path / "loop.onnx")
    done = subprocess.run(
        [sys.executable, "-c", SERVER, model, device, work],
        cwd=pytestconfig.rootpath / "tests",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (7, "")
