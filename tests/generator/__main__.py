"""PYTHONPATH=build/python:tests python -m generator --count 1000"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from generator import shrink
from generator.graphs import MOTIFS
from generator.settings import Setting
from generator.trial import Outcome, Request, record_seed, try_seed
from generator.worker import Worker


def _outcome_of(seed: int, request: Request, worker: Worker, other: Worker | None) -> Outcome:
    crash = Outcome([(Setting({}), "crashed or hung")])
    recorded = other.call(record_seed, seed, request) if other else None
    if other and not recorded:
        return crash
    if outcome := worker.call(try_seed, seed, request, recorded):
        return outcome
    # Some empty tensors crash ONNX Runtime.
    print(f"seed {seed} crashed; trying it without ONNX Runtime", flush=True)
    return worker.call(try_seed, seed, replace(request, with_peer=False), recorded) or crash


def _work_through(seeds: Iterator[int], flags: argparse.Namespace) -> list[Outcome]:
    outcomes, start = [], time.monotonic()
    request = Request(tuple(flags.devices), tuple(flags.motifs))
    with Worker() as worker, Worker(flags.other_build) as other:
        while time.monotonic() - start < flags.seconds and (seed := next(seeds, None)) is not None:
            outcome = _outcome_of(seed, request, worker, other if flags.other_build else None)
            outcomes.append(outcome)
            if not outcome.failures:
                continue
            setting, why = outcome.failures[0]
            print(f"seed {seed}, first of {len(outcome.failures)}: {why}; {setting}", flush=True)
            if flags.save and not worker.call(
                shrink.save_reduced, seed, request, setting, flags.save
            ):
                shrink.save_whole(seed, request, flags.save)
    return outcomes


def _summarize(outcomes: list[Outcome]) -> None:
    print("Models in which each rule fired:")
    for rule, count in Counter(rule for o in outcomes for rule in o.rules).most_common():
        print(f"{count:8} {rule}")
    failed = [outcome for outcome in outcomes if outcome.failures]
    print("Models with each hazard, and those of them that failed:")
    for hazard, count in Counter(name for o in outcomes for name in o.hazards).most_common():
        print(f"{count:8} {sum(hazard in o.hazards for o in failed):6} {hazard}")
    print(
        f"{len(failed)} of {len(outcomes)} models failed."
        f" {sum(o.inconclusive for o in outcomes)} of {sum(o.runs for o in outcomes)} checks were"
        f" inconclusive, and {sum(o.underflows for o in outcomes)} rightly reported an underflow."
        f" ONNX Runtime could not run {sum(o.peer_refused for o in outcomes)} models."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare generated models with the reference.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none after this")
    parser.add_argument("--jobs", type=int, default=1, help="models at once")
    parser.add_argument("--devices", nargs="+", default=Request.devices)
    parser.add_argument("--save", type=Path, help="a folder for a test of each failure")
    names = sorted(motif.__name__ for motif in MOTIFS)
    parser.add_argument("--motifs", nargs="+", default=[], choices=names, help="use only these")
    parser.add_argument(
        "--other-build", type=Path, help="judge the results of the Python package in this folder"
    )
    flags = parser.parse_args()

    seeds = iter(range(flags.first, flags.first + flags.count))
    with ThreadPoolExecutor(flags.jobs) as pool:
        shares = pool.map(lambda _: _work_through(seeds, flags), range(flags.jobs))
        outcomes = [outcome for share in shares for outcome in share]
    _summarize(outcomes)
    return int(any(outcome.failures for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
