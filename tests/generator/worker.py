"""Runs calls in another process, so that a crash or a hang is a finding like any other."""

import logging
import multiprocessing
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

TIME_LIMIT_S = 120


def _with_time_limit(function: Callable[..., Any], *arguments: Any) -> Any:
    logging.getLogger("plumb").setLevel(logging.ERROR)
    signal.alarm(TIME_LIMIT_S)
    try:
        return function(*arguments)
    finally:
        signal.alarm(0)


def _import_first_from(folder: Path | None) -> None:
    if folder:
        assert "plumb" not in sys.modules, "the main module has already imported another build"
        sys.path.insert(0, str(folder))


class Worker:
    def __init__(self, package_folder: Path | None = None) -> None:
        """The process imports `plumb` from that folder, if one is given."""
        self._package_folder = package_folder
        self._pool: ProcessPoolExecutor | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Gives None if the process dies."""
        self._pool = self._pool or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), _import_first_from, (self._package_folder,)
        )
        try:
            return self._pool.submit(_with_time_limit, function, *arguments).result()
        except BrokenProcessPool:
            self._pool = None
            return None
