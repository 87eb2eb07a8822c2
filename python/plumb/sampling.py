"""Accuracy in production: checks a sample of an engine's real calls against the reference."""

import os
import weakref
from typing import Self

from plumb import _core
from plumb.accuracy import Limit, _request
from plumb.engine import Engine
from plumb.model import ModelLike
from plumb.options import PathLike
from plumb.results import Report


class SamplingMetrics(Report):
    """What a `SamplingCheck` has seen so far."""

    calls: int
    skipped: int
    """Chosen, but over the budget."""
    checked: int
    failed: int
    inconclusive: int
    aborted: int
    """Checks that ended in an error."""
    overflows: int
    overflows_recovered: int
    last_error: float
    worst_error: float
    seconds: float
    last_failure: str
    saved: list[str]
    """The files of inputs that did not pass, which `plumb.explain` can take."""


class SamplingCheck:
    """While it lives, some of the engine's calls are checked on a thread of low priority.

    It sees every call that waits for its results, in any context. Those that are only queued, as on
    a GPU's PyTorch tensors, it does not.

    Args:
        rate: The share of calls to choose.
        budget: The largest share of the time that a check may be running.
        tolerance, atol, rtol: As for `plumb.check`. The default is the rounding floor.
        reference_model: Where the exact results come from, such as a quantised model's original.
        save_failures: A folder for the inputs and outputs of up to `max_saved` calls that fail.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        rate: float = 0.01,
        budget: float = 0.05,
        tolerance: Limit = None,
        atol: Limit = None,
        rtol: Limit = None,
        reference_model: ModelLike | None = None,
        save_failures: PathLike = "",
        max_saved: int = 10,
    ) -> None:
        limits = {"tolerance": tolerance, "atol": atol, "rtol": rtol}
        request = _request(engine.model, None, {**limits, "reference_model": reference_model})
        folder = os.fspath(save_failures)
        self._core = _core.SamplingCheck(engine._core, rate, budget, request, folder, max_saved)
        # The thread may log, so it must end before the interpreter does.
        self._stop = weakref.finalize(self, self._core.stop)

    def metrics(self) -> SamplingMetrics:
        return SamplingMetrics._parse(self._core.metrics())

    def wait(self) -> None:
        """Wait for the check that is running, if any is."""
        self._core.wait()

    def stop(self) -> None:
        """Cancel that check, and see no more calls. The metrics stay."""
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
