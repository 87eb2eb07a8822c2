"""How many spoiled results `check` catches, and whether it passes the healthy ones.

    python bench/verdict.py [MODEL...] [--precision P] [--rounds N] [--device D]

A MODEL is a glob over the zoo's exports and the pretrained models of verdict_models.py. The zoo is
exported by `pytest tests/zoo --slow`. tests/accuracy/spoilings.py has the ways to spoil a result.
"""

import argparse
import fnmatch
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / folder) for folder in ("build/python", "tests/accuracy", "tests/zoo")]

from spoilings import judge_spoiled  # noqa: E402
from verdict_models import PRETRAINED  # noqa: E402

import plumb  # noqa: E402
import zoo  # noqa: E402


def specimens(globs: list[str], folder: Path) -> Iterator[tuple[str, Any, list[Any]]]:
    """Yield each model's name, the model, and its sets of inputs."""
    for name in [*(f"{name}-script" for name in zoo.ARCHITECTURES), *PRETRAINED]:
        if not any(fnmatch.fnmatch(name, glob) for glob in globs):
            continue
        if name in PRETRAINED:
            model, feed = PRETRAINED[name](folder)
            yield name, model, [feed]
        else:
            zoo.ensure_exported([name])
            yield name, zoo.model_path(name), [feed for feed, _ in zoo.samples(name)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=["*"])
    parser.add_argument("--precision", action="append", help="default: fp32 and fp16")
    parser.add_argument("--rounds", type=int, default=3, help="of each kind of spoiling")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "plumb-bench")
    options = parser.parse_args()
    totals: dict[str, Counter[str]] = {}
    for name, model, feeds in specimens(options.models, options.folder):
        for precision in options.precision or ["fp32", "fp16"]:
            engine = plumb.build(model, device=options.device, precision=precision)
            healthy = plumb.check(engine, feeds)
            as_saved, outcomes = judge_spoiled(engine, feeds[0], options.rounds, options.seed)
            # If even the right outputs do not pass as saved tensors, catching others shows nothing.
            counts = Counter(outcome.verdict for outcome in outcomes if as_saved == "passed")
            counts["healthy runs"] = len(feeds)
            counts["false alarms"] = sum(not case.passed for case in healthy.cases)
            totals.setdefault(precision, Counter()).update(counts)
            print(f"{name}, {precision}: as saved, {as_saved}; {dict(+counts)}", flush=True)
            for case in healthy.cases:
                if not case.passed:
                    print(f"  false alarm: {case.failure}")
            for outcome in outcomes:
                if outcome.verdict == "passed":
                    print(f"  missed: {outcome.spoiling} in '{outcome.output}'")
    for precision, counts in totals.items():
        spoiled = counts["failed"] + counts["inconclusive"] + counts["passed"]
        print(
            f"{precision}: of {spoiled} spoiled results, {counts['failed']} failed,"
            f" {counts['inconclusive']} were inconclusive and {counts['passed']} passed;"
            f" {counts['false alarms']} false alarms in {counts['healthy runs']} healthy runs"
        )


if __name__ == "__main__":
    main()
