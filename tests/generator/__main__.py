"""PYTHONPATH=build/python:tests python -m generator --count 1000"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from generator import shrink
from generator.trial import Outcome, Setting, try_seed
from generator.worker import Worker


@dataclass
class Tally:
    tried: int = 0
    failed: int = 0
    refused: int = 0
    rules: Counter[str] = field(default_factory=Counter)


def _work_through(seeds: Iterator[int], flags: argparse.Namespace) -> Tally:
    tally, start = Tally(), time.monotonic()
    with Worker() as worker:
        while time.monotonic() - start < flags.seconds and (seed := next(seeds, None)) is not None:
            outcome = worker.call(try_seed, seed, tuple(flags.devices))
            if not outcome:
                # Some empty tensors crash ONNX Runtime.
                print(f"seed {seed} crashed; trying it without ONNX Runtime", flush=True)
                outcome = worker.call(try_seed, seed, tuple(flags.devices), False)
            outcome = outcome or Outcome([(Setting({}), "crashed or hung")])
            tally.tried += 1
            tally.rules.update(outcome.rules.keys())
            tally.refused += outcome.peer_refused
            if not outcome.failures:
                continue
            tally.failed += 1
            setting, why = outcome.failures[0]
            print(f"seed {seed}, first of {len(outcome.failures)}: {why}; {setting}", flush=True)
            if flags.save and not worker.call(shrink.save_reduced, seed, setting, flags.save):
                shrink.save_whole(seed, tuple(flags.devices), flags.save)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare generated models with the reference.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none after this")
    parser.add_argument("--jobs", type=int, default=1, help="models at once")
    parser.add_argument("--devices", nargs="+", default=["cpu", "cpu:gpu-plan"])
    parser.add_argument("--save", type=Path, help="a folder for a test of each failure")
    flags = parser.parse_args()

    seeds = iter(range(flags.first, flags.first + flags.count))
    with ThreadPoolExecutor(flags.jobs) as pool:
        tallies = list(pool.map(lambda _: _work_through(seeds, flags), range(flags.jobs)))
    print("Models in which each rule fired:")
    for rule, count in sum((tally.rules for tally in tallies), Counter[str]()).most_common():
        print(f"{count:8} {rule}")
    tried, failed, refused = (
        sum(getattr(tally, name) for tally in tallies) for name in ("tried", "failed", "refused")
    )
    print(f"{failed} of {tried} models failed. ONNX Runtime could not run {refused}.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
