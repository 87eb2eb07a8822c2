"""Finding the array behind an address, since TensorRT's calls pass the address alone."""

import contextlib
import gc
import itertools
import sys
import traceback
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

# These limits bound a search's time, and keep it out of a script's data sets.
_MOST_OBJECTS = 20_000
_MOST_MEMBERS = 1_000


class ScriptArray(NamedTuple):
    address: int
    dtype: str
    """NumPy's name for the type."""
    room: int | None
    """The bytes from `address` to the end of the array's memory, if that is known."""


def arrays_at(address: int) -> Iterator[ScriptArray]:
    """Yield the callers' NumPy, PyTorch and CuPy arrays that begin at the address."""
    for item in itertools.islice(_callers_objects(), _MOST_OBJECTS):
        if (array := _as_array(item)) and array.address == address:
            yield array


def _callers_objects() -> Iterator[Any]:
    """Yield the variables of the running functions, and then their members, breadth first."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    scopes = (scope for frame in frames for scope in (frame.f_locals, frame.f_globals))
    queue = deque(item for scope in scopes for item in list(scope.values()))
    # Holding each object keeps its id from being used again.
    seen: dict[int, Any] = {}
    while queue:
        item = queue.popleft()
        if id(item) in seen or issubclass(type(item), (type, ModuleType, FunctionType)):
            continue
        seen[id(item)] = item
        yield item
        if len(members := gc.get_referents(item)) <= _MOST_MEMBERS:
            queue += members


def _as_array(item: Any) -> ScriptArray | None:
    kind = type(item)
    if issubclass(kind, np.ndarray):
        room = item.nbytes if item.flags.owndata else None
        return ScriptArray(item.ctypes.data, item.dtype.name, room)
    if kind is getattr(sys.modules.get("cupy"), "ndarray", None):
        return ScriptArray(item.data.ptr, item.dtype.name, None)
    if kind is getattr(sys.modules.get("torch"), "Tensor", None):
        # A sparse tensor has no address.
        with contextlib.suppress(RuntimeError):
            address, storage = item.data_ptr(), item.untyped_storage()
            room = storage.data_ptr() + storage.nbytes() - address
            return ScriptArray(address, str(item.dtype).removeprefix("torch."), room)
    return None
