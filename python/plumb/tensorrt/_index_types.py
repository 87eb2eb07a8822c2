"""Whether a script's buffer for an int64 input or output holds int64 or int32.

Before release 10, TensorRT made those tensors int32, and scripts allocate four bytes an element.
The calls that a script makes do not tell its widths, so the buffer itself is examined.
"""

from plumb.errors import InputError
from plumb.tensorrt._enums import Severity
from plumb.tensorrt._logger import ILogger
from plumb.tensorrt._script_arrays import arrays_at


class IndexTypes:
    """What is known of the buffers for one model's int64 tensors."""

    def __init__(self, logger: ILogger, advice: str) -> None:
        """`advice` tells how a script states the type itself."""
        self.chosen: str | None = None
        self.told: set[str] = set()
        """The tensors whose types the script has asked for by name, which need no warning."""
        self._logger, self._advice = logger, advice
        self._without_array: set[str] = set()
        self._warned: set[str] = set()

    def of_buffer(self, name: str, address: int, count: int, room: int | None) -> str:
        """Return the type of the `count` elements at `address`: int64, unless it is plainly not.

        `room` is the bytes from there to the end of the allocation, if that is known.
        """
        dtypes, array_room = self._examine(name, address)
        room = array_room or room
        is_narrow = "int64" not in dtypes and ("int32" in dtypes or room == 4 * count)
        dtype = "int32" if is_narrow else "int64"
        self.check_room(name, dtype, count, room)
        expected = not is_narrow and ("int64" in dtypes or name in self.told)
        if not expected and name not in self._warned:
            self._warned.add(name)
            taken = f"{name!r} is int64 in the model, and its buffer is taken to hold {dtype}"
            self._logger.log(Severity.WARNING, f"{taken}; {self._advice}")
        return dtype

    def _examine(self, name: str, address: int) -> tuple[set[str], int | None]:
        """Return the types of the script's arrays at the address, and the bytes that are there."""
        dtypes, room = set(), None
        # A search that finds nothing is the slowest, and some scripts make a context for each run.
        for array in () if name in self._without_array else arrays_at(address):
            dtypes.add(array.dtype)
            room = array.room or room
            if array.dtype == "int64":
                break
        if not dtypes:
            self._without_array.add(name)
        return dtypes, room

    def check_room(self, name: str, dtype: str, count: int, room: int | None) -> None:
        needed = count * (4 if dtype == "int32" else 8)
        if room is not None and room < needed:
            raise InputError(
                f"the buffer of {name!r} has {room} bytes, but its {count} elements of {dtype} "
                f"need {needed}; make it larger, or {self._advice}"
            )
