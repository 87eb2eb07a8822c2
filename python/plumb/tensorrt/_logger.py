"""Loggers and progress monitors, and the plumb.Monitor that feeds them."""

import sys
from typing import Any

from plumb.errors import Cancelled
from plumb.monitor import Monitor
from plumb.tensorrt._coverage import Scoped
from plumb.tensorrt._enums import Severity


class ILogger(Scoped):
    """Subclass it and define `log`."""

    Severity = Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError("a subclass of ILogger defines log(severity, msg)")


class Logger(ILogger):
    """Writes to standard error."""

    def __init__(self, min_severity: Any = Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[Plumb] [{Severity(severity).name[0]}] {msg}", file=sys.stderr)


class IProgressMonitor:
    """Subclass it, and set it as a builder configuration's `progress_monitor`."""

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        """Return False to cancel the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class LoggerMonitor(Monitor):
    """Reports each of Plumb's stages as a phase. Leaving its `with` block ends the last one."""

    def __init__(self, logger: ILogger, progress: IProgressMonitor | None = None) -> None:
        self._logger = logger
        self._progress = progress or IProgressMonitor()
        self._phase = ""
        self._steps_done = self._steps = 0

    def log(self, level: str, message: str) -> None:
        self._logger.log(Severity.VERBOSE if level == "verbose" else Severity.WARNING, message)

    def progress(self, stage: str, done: int, total: int) -> None:
        if (stage, max(total, 1)) != (self._phase, self._steps) or done < self._steps_done:
            self._finish_phase(completed=True)
            self._phase, self._steps_done, self._steps = stage, 0, max(total, 1)
            self._progress.phase_start(stage, None, self._steps)
        self._complete_steps(min(done, self._steps))

    def _complete_steps(self, done: int) -> None:
        for step in range(self._steps_done, done):
            self._steps_done = step + 1
            if self._progress.step_complete(self._phase, step) is False:
                raise Cancelled("the progress monitor cancelled the build")

    def _finish_phase(self, *, completed: bool) -> None:
        if not self._phase:
            return
        try:
            self._complete_steps(self._steps if completed else 0)
        finally:
            phase, self._phase = self._phase, ""
            self._progress.phase_finish(phase)

    def __enter__(self) -> "LoggerMonitor":
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._finish_phase(completed=kind is None)
