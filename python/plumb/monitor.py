"""Where long work sends its messages and progress."""

import logging

_LOGGER = logging.getLogger("plumb")


class Monitor:
    """Sends messages to the logger "plumb". Subclass it to send them, or progress, elsewhere.

    An exception in either method cancels the work, and is raised in its place.
    """

    def log(self, level: str, message: str) -> None:
        """Take a message whose level is "verbose", "note" or "warning"."""
        _LOGGER.log(logging.DEBUG if level == "verbose" else logging.WARNING, "%s", message)

    def progress(self, stage: str, done: int, total: int) -> None:
        """Learn that `done` of a stage's `total` steps are finished."""
