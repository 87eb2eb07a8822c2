"""The few calls of CUDA's driver that the raw device pointers of other runtimes' programs need."""

import contextlib
import functools
import os
from collections.abc import Iterator
from ctypes import CDLL, addressof, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from plumb import _core
from plumb.errors import DeviceError

# Members of CUpointer_attribute and CUmemorytype.
_MEMORY_TYPE, _DEVICE_ORDINAL, _RANGE_START, _RANGE_SIZE = 2, 9, 11, 12
_DEVICE_MEMORY = 2
_NOT_INITIALIZED = 3

_gpu_count = functools.cache(_core.gpu_count)


@functools.cache
def _driver() -> CDLL:
    # Counting the GPUs also initialises the driver.
    if _gpu_count() == 0:
        raise DeviceError("memory on a GPU is asked for, but there is none; run `plumb doctor`")
    return CDLL("libcuda.so.1")


@functools.cache
def _loaded_driver() -> CDLL:
    """Return the process's driver, even one that is too old for Plumb, or raise OSError."""
    return CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)


def _check(function: str, status: int) -> None:
    if status:
        text = c_char_p()
        _loaded_driver().cuGetErrorString(status, byref(text))
        raise DeviceError(f"{function} failed: {(text.value or b'unknown error').decode()}")


def _call(function: str, *arguments: Any) -> None:
    _check(function, getattr(_driver(), function)(*arguments))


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


def _pointer_attributes(address: int, *attributes: int) -> list[int]:
    """Each is 0 for memory that CUDA does not know."""
    count = len(attributes)
    # Some values fill only the low half of their place.
    values = [c_uint64() for _ in attributes]
    names, places = (c_int * count)(*attributes), (c_void_p * count)(*map(addressof, values))
    # A process that has not loaded the driver, or has not started it, has no memory on a GPU.
    with contextlib.suppress(OSError):
        status = _loaded_driver().cuPointerGetAttributes(count, names, places, c_uint64(address))
        if status != _NOT_INITIALIZED:
            _check("cuPointerGetAttributes", status)
    return [value.value for value in values]


def wait_for_stream(gpu: int, stream: int) -> None:
    """Wait for the work queued on `stream`. One that is being captured has none."""
    capturing = c_int()
    with _on(gpu):
        _call("cuStreamIsCapturing", c_void_p(stream), byref(capturing))
        if not capturing.value:
            _call("cuStreamSynchronize", c_void_p(stream))


def gpu_at(address: int) -> int | None:
    """Return the GPU whose memory has this address, or None for the host's."""
    kind, gpu = _pointer_attributes(address, _MEMORY_TYPE, _DEVICE_ORDINAL)
    return gpu if kind == _DEVICE_MEMORY else None


def room_at(address: int) -> int | None:
    """Return the bytes from a GPU's address to the end of its allocation, or None for the host's.

    cuMemGetAddressRange would give too few where an allocation is mapped in several pieces.
    """
    kind, start, size = _pointer_attributes(address, _MEMORY_TYPE, _RANGE_START, _RANGE_SIZE)
    return start + size - address if kind == _DEVICE_MEMORY and start else None
