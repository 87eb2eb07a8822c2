"""Loggers, and the monitor that feeds them."""

import sys
from typing import Any

from plumb.monitor import Monitor
from plumb.tensorrt._types import Severity


class ILogger:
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


class LoggerMonitor(Monitor):
    def __init__(self, logger: ILogger) -> None:
        self._logger = logger

    def log(self, level: str, message: str) -> None:
        self._logger.log(Severity.VERBOSE if level == "verbose" else Severity.WARNING, message)
