"""The few calls of CUDA's driver that the raw device pointers of other runtimes' programs need."""

import contextlib
import functools
from collections.abc import Iterator
from ctypes import CDLL, addressof, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from plumb import _core
from plumb.errors import DeviceError

# Members of CUpointer_attribute and CUmemorytype.
_MEMORY_TYPE, _DEVICE_ORDINAL = 2, 9
_DEVICE_MEMORY = 2

_gpu_count = functools.cache(_core.gpu_count)


@functools.cache
def _driver() -> CDLL:
    # Counting the GPUs also initialises the driver.
    if _gpu_count() == 0:
        raise DeviceError("memory on a GPU is asked for, but there is none; run `plumb doctor`")
    return CDLL("libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_driver(), function)(*arguments):
        text = c_char_p()
        _driver().cuGetErrorString(status, byref(text))
        raise DeviceError(f"{function} failed: {(text.value or b'unknown error').decode()}")


@functools.cache
def _primary_context(gpu: int) -> c_void_p:
    device, context = c_int(), c_void_p()
    _call("cuDeviceGet", byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


@contextlib.contextmanager
def _on(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(gpu))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def allocate(gpu: int, size: int) -> int:
    address = c_uint64()
    with _on(gpu):
        _call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
    return address.value


def free(gpu: int, address: int) -> None:
    with _on(gpu):
        _call("cuMemFree_v2", c_uint64(address))


def copy(gpu: int, to: int, source: int, size: int, stream: int) -> None:
    """Copy after the work queued on `stream`, and wait. Either address may be the host's."""
    with _on(gpu):
        _call("cuMemcpyAsync", c_uint64(to), c_uint64(source), c_size_t(size), c_void_p(stream))
        _call("cuStreamSynchronize", c_void_p(stream))


def synchronize(gpu: int) -> None:
    """Wait for the work of every stream."""
    with _on(gpu):
        _call("cuCtxSynchronize")


def gpu_at(address: int) -> int | None:
    """Return the GPU whose memory has this address, or None for the host's."""
    if _gpu_count() == 0:
        return None
    kind, gpu = c_int(), c_int()
    attributes = (c_int * 2)(_MEMORY_TYPE, _DEVICE_ORDINAL)
    places = (c_void_p * 2)(addressof(kind), addressof(gpu))
    _call("cuPointerGetAttributes", 2, attributes, places, c_uint64(address))
    return gpu.value if kind.value == _DEVICE_MEMORY else None
