"""What a server's own CUDA calls do to an engine."""

import subprocess
import sys

import numpy as np
import pytest

import plumb
import small_models
from small_models import X, dense, dense_answer

pytestmark = pytest.mark.gpu

PRELUDE = """
import ctypes, sys, numpy as np, plumb, torch
context = plumb.build(sys.argv[1], device="cuda").create_context()
x, y = torch.ones(2, 3, device="cuda"), torch.zeros(2, 2, device="cuda")
context.bind_input("x", x)
context.bind_output("y", y)
"""

DESTROYS_ITS_STREAM_FIRST = """
driver, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
context.set_stream(stream.value)
context.enqueue()
assert driver.cuStreamDestroy_v2(stream) == 0
del context
print(y.tolist())
"""

FAILS_AN_ASSERTION_ON_THE_GPU = """
context.execute()
try:
    x[torch.tensor([5], device="cuda")].cpu()
except RuntimeError:
    pass
for call in (context.execute, context.enqueue, context.synchronize):
    try:
        call()
    except plumb.DeviceError as error:
        print(error)
"""


def output_of(script, folder):
    model = small_models.saved(dense(), folder / "dense.onnx")
    return subprocess.check_output([sys.executable, "-c", PRELUDE + script, model], text=True)


def test_a_stream_may_be_destroyed_before_its_context(tmp_path):
    expected = dense_answer(np.ones((2, 3))).tolist()
    assert output_of(DESTROYS_ITS_STREAM_FIRST, tmp_path) == f"{expected}\n"


def test_every_call_after_a_sticky_error_says_to_restart(tmp_path):
    assert output_of(FAILS_AN_ASSERTION_ON_THE_GPU, tmp_path).count("process is restarted") == 3


def test_binding_waits_for_the_stream_that_produces_the_array():
    import torch

    context = plumb.build(dense(), device="cuda").create_context()
    context.run({"x": X})
    values = torch.tensor(X, device="cuda")
    x = torch.zeros_like(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.copy_(values)
        context.bind_input("x", x)
    context.execute()
    np.testing.assert_array_equal(context.fetch("y"), dense_answer(X))
