"""Tensors that do not travel in a request's body: shared memory, and the steps of an ensemble."""

import base64
import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from small_models import X, dense, dense_answer, parse
from triton_server import Refused, instances

REGION_BYTES = 4096


@contextmanager
def host_region(triton, name):
    """Yields functions that write and read the whole of a region that the server has mapped."""
    memory = SharedMemory(create=True, size=REGION_BYTES)

    def write(data):
        memory.buf[:] = data

    path = f"/v2/systemsharedmemory/region/{name}"
    try:
        triton.call(f"{path}/register", {"key": f"/{memory.name}", "byte_size": REGION_BYTES})
        yield write, lambda: bytes(memory.buf)
        triton.call(f"{path}/unregister", {})
    finally:
        memory.close()
        memory.unlink()


@contextmanager
def gpu_region(triton, name):
    driver = ctypes.CDLL("libcuda.so.1")
    context, address, size = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t(REGION_BYTES)
    handle, host = ctypes.create_string_buffer(64), ctypes.create_string_buffer(REGION_BYTES)
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemAlloc_v2(ctypes.byref(address), size) == 0
    assert driver.cuIpcGetMemHandle(handle, address) == 0

    def write(data):
        assert driver.cuMemcpyHtoD_v2(address, data, size) == 0
        assert driver.cuCtxSynchronize() == 0

    def read():
        assert driver.cuMemcpyDtoH_v2(host, address, size) == 0
        return host.raw

    path = f"/v2/cudasharedmemory/region/{name}"
    raw_handle = {"b64": base64.b64encode(handle.raw).decode()}
    triton.call(
        f"{path}/register", {"raw_handle": raw_handle, "device_id": 0, "byte_size": REGION_BYTES}
    )
    yield write, read
    triton.call(f"{path}/unregister", {})
    assert driver.cuMemFree_v2(address) == 0


def request_in(region, x_at, y_at, y_bytes=16):
    def place(offset, size):
        keys = ("shared_memory_region", "shared_memory_offset", "shared_memory_byte_size")
        return dict(zip(keys, (region, offset, size), strict=True))

    x = {"name": "x", "shape": [2, 3], "datatype": "FP32", "parameters": place(x_at, 24)}
    return {"inputs": [x], "outputs": [{"name": "y", "parameters": place(y_at, y_bytes)}]}


@pytest.fixture(params=[host_region, pytest.param(gpu_region, marks=pytest.mark.gpu)])
def region(request, triton, name):
    with request.param(triton, name) as functions:
        yield functions


# In floats: aligned, not aligned, and with the output over the input.
@pytest.mark.parametrize(("x_at", "y_at"), [(0, 256), (1, 259), (0, 0)])
def test_shared_memory_is_read_and_written_and_nothing_beside_it(
    triton, name, device, region, x_at, y_at
):
    write, read = region
    triton.serve(name, dense(), instances(device))
    contents = np.full(REGION_BYTES // 4, 7, np.float32)
    contents[x_at : x_at + 6] = X.ravel()
    write(contents.tobytes())
    with pytest.raises(Refused, match="shared memory"):
        triton.call(f"/v2/models/{name}/infer", request_in(name, 4 * x_at, 4 * y_at, y_bytes=8))
    triton.call(f"/v2/models/{name}/infer", request_in(name, 4 * x_at, 4 * y_at))
    contents[y_at : y_at + 4] = dense_answer(X).ravel()
    assert_array_equal(np.frombuffer(read(), np.float32), contents)


def test_a_batch_joins_shared_memory_and_a_body(triton, name, device, region):
    write, read = region
    batching = "preferred_batch_size: 4 max_queue_delay_microseconds: 30000000"
    config = f"max_batch_size: 4 dynamic_batching {{ {batching} }} {instances(device)}"
    triton.serve(name, dense(), config)
    write(X.tobytes().ljust(REGION_BYTES))
    with ThreadPoolExecutor(1) as pool:
        in_body = pool.submit(triton.infer, name, {"x": -X})
        triton.call(f"/v2/models/{name}/infer", request_in(name, 0, 1024))
    assert_array_equal(in_body.result()["y"], dense_answer(-X))
    assert_array_equal(np.frombuffer(read(), np.float32, 4, 1024), dense_answer(X).ravel())
    assert triton.statistics(name)["execution_count"] == 1


def test_an_ensemble_passes_tensors_between_devices(triton, name, device):
    places = [device, device, "cpu", device]
    step = parse("g (float[N, 3] x) => (float[N, 3] y) { y = Add(x, x) }")
    steps = ""
    for k, place in enumerate(places):
        triton.put(f"{name}_{k}", step, instances(place))
        steps += f"""step {{ model_name: "{name}_{k}" model_version: -1
            input_map {{ key: "x" value: "v{k}" }} output_map {{ key: "y" value: "v{k + 1}" }} }}"""
    (triton.models / name / "1").mkdir(parents=True)
    (triton.models / name / "config.pbtxt").write_text(
        f"""platform: "ensemble" max_batch_size: 4 ensemble_scheduling {{ {steps} }}
        input {{ name: "v0" data_type: TYPE_FP32 dims: 3 }}
        output {{ name: "v4" data_type: TYPE_FP32 dims: 3 }}"""
    )
    triton.load(name)
    assert_array_equal(triton.infer(name, {"v0": X})["v4"], 16 * X)
