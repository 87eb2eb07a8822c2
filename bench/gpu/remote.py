"""Objects that live in processes of their own, so that they share no memory, cache or crash."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_resident: list[Any] = []


def _create(module: str, name: str, *arguments: Any) -> None:
    _resident.append(getattr(importlib.import_module(module), name)(*arguments))


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_resident[0], method)(*arguments)


class Remote:
    """Starts making `module.name(*arguments)` in a new process."""

    def __init__(self, module: str, name: str, *arguments: Any) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._created = self._process.submit(_create, module, name, *arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        self._created.result()
        return self._process.submit(_call, method, *arguments).result()

    def close(self) -> None:
        self._process.shutdown()
