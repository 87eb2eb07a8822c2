"""Time Plumb beside torch.compile on a GPU: python bench/gpu [WORKLOAD...]"""

import argparse
import fnmatch
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from files import Files
from remote import Remote
from report import Figures, table
from suite import SUITE, SUITES, Workload

Action = Callable[["Trial"], Figures | None]


class Trial:
    """One workload's processes and figures."""

    def __init__(self, workload: Workload, root: Path, options: argparse.Namespace) -> None:
        self.name = str(workload)
        self.figures: Figures = {}
        files = Files(root / self.name)
        files.folder.mkdir(parents=True)
        self.torch = Remote("torch_side", "TorchSide", workload, files, options.precision)
        # Loading is timed in a process that has built nothing.
        settings = options.precision, options.as_gpu, options.disable
        self.builder = Remote("plumb_side", "PlumbSide", files, *settings)
        self.runner = Remote("plumb_side", "PlumbSide", files, *settings)

    def attempt(self, action: Action) -> None:
        if "failure" in self.figures:
            return
        try:
            self.figures |= action(self) or {}
        except Exception as error:
            self.figures["failure"] = f"{type(error).__name__}: {error}"
            print(f"{self.name} failed: {self.figures['failure']}", file=sys.stderr)

    def close(self) -> None:
        for remote in (self.torch, self.builder, self.runner):
            remote.close()


def _stage(title: str, trials: list[Trial], at_once: int, action: Action) -> None:
    start = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda trial: trial.attempt(action), trials))
    print(f"{title}: {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)


def _run(trials: list[Trial], options: argparse.Namespace) -> dict[str, Figures]:
    everyone, seconds = len(trials), options.seconds
    stages: list[tuple[str, int, Action]] = [
        ("exported", everyone, lambda t: t.torch.call("export", not options.torchscript)),
        ("built", options.jobs, lambda t: t.builder.call("build")),
        ("rebuilt", options.jobs, lambda t: t.builder.call("rebuild")),
        ("timed Plumb", 1, lambda t: t.runner.call("measure", seconds, options.profile)),
    ]
    if options.watch_cost:
        stages.append(("timed the watch", 1, lambda t: t.runner.call("measure_watch", seconds)))
    if not options.alone:
        stages += [
            ("compiled the peer", everyone, lambda t: t.torch.call("compile")),
            ("timed the peer", 1, lambda t: t.torch.call("measure", seconds)),
        ]
    results = {trial.name: trial.figures for trial in trials}
    for title, at_once, action in stages:
        _stage(title, trials, at_once, action)
        # After every stage, so that a run which is cut short leaves what it has.
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    return results


def _parse() -> tuple[list[Workload], argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="python bench/gpu", description=__doc__)
    known = [workload for suite in SUITES.values() for workload in suite]
    names = ", ".join(map(str, [*SUITES, *known]))
    parser.add_argument("workloads", nargs="*", help=f"globs of {names}; the first ten by default")
    parser.add_argument("--precision", choices=["fp16", "tf32", "fp32"], default="fp16")
    parser.add_argument("--alone", action="store_true", help="leave out torch.compile")
    parser.add_argument("--profile", action="store_true", help="print each kernel's time too")
    parser.add_argument(
        "--watch-cost", action="store_true", help="also time the overflow watch on against off"
    )
    parser.add_argument("--as-gpu", default="", help="hold Plumb to an older GPU, such as sm_86")
    parser.add_argument(
        "--disable", action="append", default=[], help="as for plumb build, such as 'tactic:cudnn*'"
    )
    parser.add_argument("--seconds", type=float, default=1, help="to time each side for")
    parser.add_argument("--jobs", type=int, default=1, help="builds at once; they slow each other")
    parser.add_argument(
        "--torchscript", action="store_true", help="use the older, quicker exporter"
    )
    parser.add_argument("--json", type=Path, help="write the figures and the builds' logs here")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the models and engines in")
    options = parser.parse_args()
    chosen: dict[Workload, None] = {}
    for glob in options.workloads:
        matches = SUITES.get(glob) or [w for w in known if fnmatch.fnmatch(str(w), glob)]
        if not matches:
            parser.error(f"no workload matches {glob!r}; there are {names}")
        chosen |= dict.fromkeys(matches)
    return list(chosen) or SUITE, options


def main() -> int:
    workloads, options = _parse()
    sys.path.append(str(Path(__file__).resolve().parents[2] / "build" / "python"))
    with tempfile.TemporaryDirectory() as scratch:
        # The peer starts cold too, and its compilers share the cores.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(
            max(1, (os.cpu_count() or 1) // len(workloads))
        )
        trials = [Trial(workload, options.keep or Path(scratch), options) for workload in workloads]
        try:
            results = _run(trials, options)
            for name, figures in results.items():
                if options.profile and "profile" in figures:
                    print(f"{name}\n{figures['profile']}\n")
            print(table(results), flush=True)
        finally:
            with ThreadPoolExecutor(len(trials)) as pool:
                pool.map(Trial.close, trials)
    return int(any("failure" in figures for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())
