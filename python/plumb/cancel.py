"""Stopping runs, builds and checks early."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from plumb import _core
from plumb.errors import UsageError


def deadline(seconds: float) -> AbstractContextManager[None]:
    """Make the calls in a `with` block raise Cancelled once `seconds` have passed.

    It applies to this thread or asyncio task. Blocks nest, and the earliest deadline holds.
    """
    if not seconds >= 0:
        raise UsageError(f"a deadline is 0 or more seconds away, not {seconds}")
    return _limited(time.monotonic() + seconds, None)


def cancel_when(condition: Callable[[], object]) -> AbstractContextManager[None]:
    """Make the calls in a `with` block raise Cancelled once `condition()` is true.

    The condition, such as a `threading.Event`'s `is_set`, is asked as a call begins and then about
    every 50 ms. An exception in it cancels the call too, and is raised in its place.
    """
    return _limited(math.inf, condition)


@contextlib.contextmanager
def _limited(end: float, condition: Callable[[], object] | None) -> Iterator[None]:
    outer_end, outer_condition = _core.cancel_limits.get() or (math.inf, None)
    conditions = [each for each in (outer_condition, condition) if each is not None]

    def any_holds() -> bool:
        return any(each() for each in conditions)

    token = _core.cancel_limits.set((min(end, outer_end), any_holds if conditions else None))
    try:
        yield
    finally:
        _core.cancel_limits.reset(token)
