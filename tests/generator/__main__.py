"""PYTHONPATH=build/python:tests python -m generator --count 1000"""

import argparse
import logging
import multiprocessing
import signal
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from generator.graphs import generate
from generator.trial import Outcome, Setting, Trial, shrink

TIME_LIMIT_S = 120


def _with_time_limit(function: Callable[..., Any], *arguments: Any) -> Any:
    signal.alarm(TIME_LIMIT_S)
    try:
        return function(*arguments)
    finally:
        signal.alarm(0)


def _try_seed(seed: int, devices: tuple[str, ...]) -> Outcome:
    return Trial(seed).run(devices)


class Worker:
    """Runs calls in another process, so that a crash or a hang is a finding like any other."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self._pool.submit(_with_time_limit, function, *arguments).result()
        except BrokenProcessPool:
            self._pool = None
            return None


def _save(worker: Worker, seed: int, setting: Setting, folder: Path) -> None:
    case = (setting.options and worker.call(shrink, seed, setting)) or generate(seed)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder / f"{seed}.onnx")
    for k, feed in enumerate(case.feeds):
        np.savez(folder / f"{seed}-{k}.npz", **feed)


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare generated models with the reference.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cpu:gpu-plan"])
    parser.add_argument(
        "--save", type=Path, help="a folder for each failure, shrunk, and its inputs"
    )
    flags = parser.parse_args()

    logging.getLogger("plumb").setLevel(logging.ERROR)
    worker = Worker()
    rules: Counter[str] = Counter()
    failed = refused = 0
    for seed in range(flags.first, flags.first + flags.count):
        outcome = worker.call(_try_seed, seed, tuple(flags.devices))
        outcome = outcome or Outcome([(Setting({}), "crashed or hung")])
        rules.update(outcome.rules.keys())
        refused += outcome.peer_refused
        if outcome.failures:
            failed += 1
            setting, why = outcome.failures[0]
            print(f"seed {seed}, first of {len(outcome.failures)}: {why}; {setting}", flush=True)
            if flags.save:
                _save(worker, seed, setting, flags.save)
    print("Models in which each rule fired:")
    for rule, count in rules.most_common():
        print(f"{count:8} {rule}")
    print(f"{failed} of {flags.count} models failed. ONNX Runtime could not run {refused}.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
