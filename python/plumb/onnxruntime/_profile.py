"""A session's profile, in the format of Chrome's tracing, as ONNX Runtime writes it."""

import json
import os
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from plumb.commands import bench
from plumb.engine import Engine


class Profile:
    """The time of each run, and of each kernel on the last run's inputs."""

    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._events: list[dict[str, Any]] = []
        self._last_inputs: Mapping[str, Any] | None = None

    def add_run(self, start_ns: int, inputs: Mapping[str, Any]) -> None:
        self._add("Session", "model_run", start_ns, time.time_ns() - start_ns, {})
        self._last_inputs = inputs

    def write(self, engine: Engine) -> str:
        if self._last_inputs is not None:
            timed = bench(engine, self._last_inputs, warm_up=0, duration=0, profile=True)
            start_ns: float = time.time_ns()
            for kernel in timed.kernels:
                about = {"op_name": kernel.kind, "nodes": kernel.sources, "tactic": kernel.tactic}
                self._add("Node", f"{kernel.name}_kernel_time", start_ns, kernel.ms * 1e6, about)
                start_ns += kernel.ms * 1e6
        Path(self._path).write_text(json.dumps(self._events, indent=1))
        return self._path

    def _add(self, category: str, name: str, start_ns: float, ns: float, about: Any) -> None:
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        span = {"ph": "X", "ts": (start_ns - self.start_ns) / 1000, "dur": ns / 1000}
        self._events.append({"cat": category, "name": name, "args": about} | place | span)
