"""Builds and times one workload with Plumb, in processes that have no PyTorch to lend libraries."""

import ctypes
import os
import statistics
import time

import numpy as np
from files import Files

import plumb

_TURNS = 5


class _Cuda:
    """Starts CUDA, so that its own start is part of no figure."""

    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._context = ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(self._context), 0)

    def free_mib(self) -> float:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value / 2**20

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {status}")


class _Log(plumb.Monitor):
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._start = time.perf_counter()

    def log(self, level: str, message: str) -> None:
        self.lines.append(f"{time.perf_counter() - self._start:6.2f} {level}: {message}")
        super().log(level, message)

    def progress(self, stage: str, done: int, total: int) -> None:
        if done == total:
            self.log("verbose", f"finished {stage} ({total})")


class PlumbSide:
    def __init__(self, files: Files, precision: str, as_gpu: str, disable: list[str]) -> None:
        os.environ["PLUMB_CACHE_DIR"] = str(files.folder / "cache")
        self._files = files
        self._precision, self._as_gpu, self._disable = precision, as_gpu, disable
        self._cuda = _Cuda()

    def build(self) -> dict[str, float | str]:
        """Build with an empty cache."""
        log = _Log()
        seconds, engine = self._timed_build(log)
        engine.save(self._files.engine)
        return {"cold_s": seconds, "log": "\n".join(log.lines)}

    def rebuild(self) -> dict[str, float]:
        return {"warm_s": self._timed_build(None)[0]}

    def measure(self, seconds: float, profile: bool) -> dict[str, float | str]:
        """Load the saved engine and time it. Nothing else may use the GPU meanwhile."""
        inputs = dict(np.load(self._files.inputs))
        free = self._cuda.free_mib()
        start = time.perf_counter()
        engine = plumb.load(self._files.engine, strict=True)
        load_seconds = time.perf_counter() - start
        # The later runs replay a graph, as the timed ones do.
        output = [engine.run(inputs)["output"] for _ in range(3)][-1]
        used = free - self._cuda.free_mib()
        result = plumb.bench(engine, inputs, duration=seconds, profile=profile)
        return {
            "ms": result.latency_ms.median,
            "error": self._files.error(output),
            "load_s": load_seconds,
            "mib": used,
            "profile": repr(result),
        }

    def measure_watch(self, seconds: float) -> dict[str, float]:
        """Time the engine with the overflow watch on and off, in turns, with the same tactics."""
        inputs = dict(np.load(self._files.inputs))
        engines = {
            "watched_ms": plumb.load(self._files.engine, strict=True),
            "unwatched_ms": self._timed_build(None, overflow="off")[1],
        }
        times: dict[str, list[float]] = {key: [] for key in engines}
        for _ in range(_TURNS):
            for key, engine in engines.items():
                result = plumb.bench(engine, inputs, warm_up=50, duration=seconds / _TURNS)
                times[key].append(result.latency_ms.median)
        return {key: statistics.median(values) for key, values in times.items()}

    def _timed_build(
        self, monitor: plumb.Monitor | None, overflow: str = "recover"
    ) -> tuple[float, plumb.Engine]:
        start = time.perf_counter()
        engine = plumb.build(
            self._files.model,
            device="cuda",
            precision=self._precision,
            as_gpu=self._as_gpu,
            disable=self._disable,
            overflow=overflow,
            monitor=monitor,
        )
        return time.perf_counter() - start, engine
