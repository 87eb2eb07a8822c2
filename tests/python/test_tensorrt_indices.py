"""Buffers for int64 inputs and outputs, which scripts for TensorRT 8 make of int32."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from trt_helpers import built, stream_of

import plumb
import plumb.tensorrt as trt
import small_models
from plumb._buffer import Buffer, gpu_of
from small_models import WEIGHTS, X

ROWS, BEST, GUARD = [2, 0, 1], [1, 0, 1], [-7] * 3

MODEL = small_models.parse(
    """g (int64[3] rows) => (int64[3] best) {
        picked = Gather(table, rows)
        best = ArgMax<axis = 1, keepdims = 0>(picked)
    }""",
    table=WEIGHTS,
)


@pytest.fixture
def engine(device):
    return built(MODEL, device)


def by_name(engine, context, addresses):
    for name, address in zip(engine, addresses, strict=True):
        context.set_tensor_address(name, address)
    context.execute_async_v3(0)


SCRIPTS = [
    by_name,
    lambda e, c, b: c.execute_v2(b),
    lambda e, c, b: e.num_bindings and c.execute_async_v2(b, 0),
    lambda e, c, b: [*map(e.get_binding_dtype, e), c.execute(1, b)],
    lambda e, c, b: [*map(e.get_tensor_dtype, e), c.execute_v2(b)],
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_tensor_keeps_its_own_type_whichever_calls_the_script_makes(
    engine, device, capsys, script
):
    for dtype in (torch.int64, torch.int32, torch.int64):
        rows, best = (torch.tensor(x, dtype=dtype, device=device) for x in (ROWS, 2 * GUARD))
        script(engine, engine.create_execution_context(), [rows.data_ptr(), best.data_ptr()])
        assert best.tolist() == BEST + GUARD
        assert ("taken to hold int32" in capsys.readouterr().err) == (dtype == torch.int32)
        assert engine.get_binding_dtype(1) == engine.get_tensor_dtype("best") == trt.int64


def allocations(engine, *arrays):
    """Return memory that no array describes, as from cudaMalloc. On the host it has no size."""
    gpu = gpu_of(engine.plumb_engine.device)
    if gpu >= 0:
        return [Buffer.of(array, "array").copy(gpu) for array in arrays]
    memories = [bytearray(array.tobytes()) for array in arrays]
    return [
        Buffer(np.frombuffer(memory, "u1").ctypes.data, x.dtype.name, x.shape, owner=memory)
        for memory, x in zip(memories, arrays, strict=True)
    ]


@pytest.mark.parametrize("script", SCRIPTS)
def test_memory_of_which_nothing_is_known_holds_int64(engine, capsys, script):
    rows, best = allocations(engine, np.int64(ROWS), np.int64(2 * GUARD))
    for _ in range(2):
        script(engine, engine.create_execution_context(), [rows.address, best.address])
    assert best.numpy().tolist() == BEST + GUARD
    warnings = capsys.readouterr().err.count("'best' is int64 in the model")
    assert warnings == (0 if script is SCRIPTS[-1] else 1)


def test_a_script_can_state_the_type_of_its_indices(engine, capsys):
    context = engine.create_execution_context()
    for dtype in (trt.int32, trt.int64):
        engine.plumb_index_type = dtype
        rows, best = allocations(engine, *map(trt.nptype(dtype), (ROWS, 2 * GUARD)))
        context.execute_v2([rows.address, best.address])
        assert best.numpy().tolist() == BEST + GUARD
        assert engine.get_binding_dtype(0) == engine.plumb_index_type == dtype
    assert capsys.readouterr().err == ""
    with pytest.raises(plumb.UsageError, match="not trt.int32"):
        engine.plumb_index_type = trt.float32


@pytest.mark.gpu
def test_an_allocation_on_a_gpu_tells_the_type_by_its_size():
    engine = built(MODEL, "cuda")
    rows, best, short = allocations(engine, np.int32(ROWS), np.int32(GUARD), np.int32([0] * 5))
    engine.create_execution_context().execute_v2([rows.address, best.address])
    assert best.numpy().tolist() == BEST
    with pytest.raises(plumb.InputError, match="'best' has 20 bytes.* need 24"):
        engine.create_execution_context().execute_v2([rows.address, short.address])


def test_an_array_of_another_type_tells_by_its_size(engine, device):
    script = SimpleNamespace(buffers={"rows": torch.tensor(ROWS, device=device)})

    def run(size):
        script.buffers["best"] = torch.zeros(size, dtype=torch.uint8, device=device)
        addresses = [tensor.data_ptr() for tensor in script.buffers.values()]
        engine.create_execution_context().execute_v2(addresses)
        return script.buffers["best"]

    assert run(12).view(torch.int32).tolist() == run(24).view(torch.int64).tolist() == BEST
    with pytest.raises(plumb.InputError, match="'best' has 16 bytes.* need 24"):
        run(16)


def test_an_input_that_holds_sizes_may_be_int32(device):
    model = small_models.parse(
        "g (float[2, 3] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }"
    )
    context = built(model, device).create_execution_context()
    x, y, sizes = torch.tensor(X, device=device), torch.empty(6, device=device), np.int32([3, 2])
    for name, address in {"x": x.data_ptr(), "y": y.data_ptr(), "to": sizes.ctypes.data}.items():
        context.set_tensor_address(name, address)
    assert context.get_tensor_shape("y") == (3, 2)
    context.execute_async_v3(stream_of(device))
    np.testing.assert_array_equal(y.cpu(), X.ravel())
