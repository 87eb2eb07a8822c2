"""A decoder that is fed its cache needs dozens of new arrays for each token."""

import math
from collections.abc import Iterable
from typing import Any

from plumb._arrays import Framework
from plumb.options import Shape

Shapes = list[Shape | None]
"""By output; None for one that is not returned."""
Allocated = tuple[dict[str, Any], list[Any]]
"""The arrays by name, and what the core borrows for each output."""

_FEWEST_OUTPUTS = 8
# Beyond this, the device's time dwarfs that of allocating, and the memory is worth more.
_MOST_ELEMENTS = 1 << 24
# Of any type, so many elements are a multiple of the alignment that an engine needs.
_ALIGNED_ELEMENTS = 16


class OutputsAhead:
    """The next call's outputs, allocated while the device works if they grow in equal steps."""

    def __init__(self) -> None:
        self._latest: Shapes = []
        self._expected: Shapes = []
        self._kept: tuple[Shapes, object, Allocated] | None = None

    def forecast(self, shapes: Shapes) -> Shapes | None:
        """Note a call's shapes; return the next call's if the last guess was right."""
        if len(shapes) < _FEWEST_OUTPUTS:
            return None
        latest, self._latest = self._latest, shapes
        expected, self._expected = self._expected, []
        if not latest or latest == shapes:
            return None
        # Most outputs have the same shape as others.
        steps = list(zip(latest, shapes, strict=True))
        following = {step: _following(*step) for step in set(steps)}
        if None in following.values():
            return None
        self._expected = [following[step] for step in steps]
        elements = sum(math.prod(shape or ()) for shape in self._expected)
        return self._expected if shapes == expected and elements <= _MOST_ELEMENTS else None

    def growing(self, shapes: Shapes) -> set[Shape | None]:
        """Return those of the shapes that have changed since the last call, if as expected."""
        return set(shapes) - set(self._latest) if shapes == self._expected else set()

    def keep(self, shapes: Shapes, place: object, arrays: Allocated) -> None:
        self._kept = shapes, place, arrays

    def take(self, shapes: Shapes, place: object) -> Allocated | None:
        """Give up what was kept, and return it if it has these shapes and the same `place`."""
        kept, self._kept = self._kept, None
        return kept[2] if kept and kept[:2] == (shapes, place) else None


def allocate_alike(
    framework: Framework, shape: Shape, dtype: str, count: int, like: Any
) -> Iterable[Any]:
    """Make arrays of a shape that grows with each call.

    Many are parts of one allocation, which is far quicker. Its size goes up in eighths, so that the
    library's pool can use an earlier one again.
    """
    each = math.prod(shape)
    if count < _FEWEST_OUTPUTS or each == 0 or each % _ALIGNED_ELEMENTS:
        return [framework.empty(shape, dtype, like) for _ in range(count)]
    step = 1 << (count * each).bit_length() - 4
    room = framework.empty((math.ceil(count * each / step) * step,), dtype, like)
    return framework.split(room[: count * each].reshape((count * shape[0], *shape[1:])), count)


def _following(before: Shape | None, now: Shape | None) -> Shape | None:
    if before is None or now is None or len(before) != len(now):
        return None
    steps = list(zip(before, now, strict=True))
    return tuple(2 * b - a for a, b in steps) if all(0 <= a <= b for a, b in steps) else None
