"""Fit the constants of the estimate that ranks Hopper's matrix kernels (hopper/cost_model.h).

python bench/fit_hopper_costs.py time timings.jsonl MODEL.onnx...   # on an H100 or an H200
python bench/fit_hopper_costs.py fit timings.jsonl [--write]        # anywhere
"""

import argparse
import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "build" / "python"))

import plumb  # noqa: E402

HEADER = ROOT / "src/backend/cuda/hopper/cost_model.h"
CONSTANT = re.compile(r"^constexpr double (k\w+) = ([\d.e-]+);", re.MULTILINE)
HANDICAP = "kTwin"
"""This one is no time, so timings say nothing of it."""
SLOWEST_KEPT = 3
"""The tuner times a tactic that is this many times slower than the best only once, and roughly."""
PULL = 0.05
"""How strongly a constant is held to its present value. It settles those that no timing shows."""

Timing = dict[str, Any]
Floats = NDArray[np.float64]


class TimingLog(plumb.Monitor):
    """Gathers the tuner's timings. Each follows a line that begins with its kernel's name."""

    def __init__(self, model: Path) -> None:
        self.timings: list[Timing] = []
        self._model, self._kernel = model, ""

    def log(self, level: str, message: str) -> None:
        if not message.startswith("cost inputs: "):
            self._kernel = f"{self._model} {message.partition(':')[0]}"
            return
        tactic, microseconds, *inputs = message.split()[2:]
        self.timings.append(
            {
                "kernel": self._kernel,
                "tactic": tactic,
                "us": float(microseconds),
                "inputs": [float(value) for value in inputs],
            }
        )


def time_model(model: Path, rounds: int) -> list[Timing]:
    """A build times only the likeliest tactics, so each round switches off those timed before."""
    log = TimingLog(model)
    for _ in range(rounds):
        timed = sorted({f"tactic:{timing['tactic']}" for timing in log.timings})
        with tempfile.TemporaryDirectory() as cache:
            os.environ.update(PLUMB_CACHE_DIR=cache, PLUMB_LOG_COST_INPUTS="1")
            off = ["tactic:cublas*", "tactic:cudnn*", *timed]
            plumb.build(model, device="cuda", precision="fp16", disable=off, monitor=log)
    return log.timings


class Estimator:
    """The header's own code, compiled with its constants as variables."""

    def __init__(self, header: str, folder: Path) -> None:
        found = CONSTANT.findall(header)
        self.names = [name for name, _ in found if name != HANDICAP]
        self.present = np.array([float(value) for name, value in found if name != HANDICAP])
        assignments = "".join(f"{name} = constants[{k}];" for k, name in enumerate(self.names))
        source = CONSTANT.sub(r"double \1;", header.replace("#pragma once", "")) + (
            "using namespace plumb::backend::cuda::hopper::cost;"
            'extern "C" int input_count() { return sizeof(CostInputs) / sizeof(double); }'
            'extern "C" void estimate(double* constants, CostInputs* in, double* out, int count) {'
            f"{assignments} for (int k = 0; k < count; ++k) out[k] = Model(in[k]).total(); }}"
        )
        library = folder / "estimator.so"
        command = ["c++", "-std=c++20", "-O1", "-shared", "-fPIC", "-xc++", "-", "-o", str(library)]
        subprocess.run(command, input=source, text=True, check=True)
        self._library = ctypes.CDLL(str(library))

    def __call__(self, constants: Floats, inputs: Floats) -> Floats:
        if inputs.shape[1] != self._library.input_count():
            sys.exit("the timings were taken with other CostInputs than the header's; time again")
        times = np.empty(len(inputs))
        self._library.estimate(constants.ctypes, inputs.ctypes, times.ctypes, len(inputs))
        return times


def by_kernel(timings: list[Timing]) -> list[list[Timing]]:
    groups = defaultdict(list)
    for timing in timings:
        groups[timing["kernel"]].append(timing)
    return [
        [one for one in group if one["us"] <= SLOWEST_KEPT * min(t["us"] for t in group)]
        for group in groups.values()
    ]


def as_arrays(timings: list[Timing]) -> tuple[Floats, Floats]:
    return np.array([t["inputs"] for t in timings]), np.array([t["us"] for t in timings])


def fit(estimator: Estimator, kernels: list[list[Timing]]) -> Floats:
    """Least squares on logarithms, which keeps the constants positive and weighs kernels alike."""
    inputs, measured = as_arrays([timing for group in kernels for timing in group])

    def residuals(change: Floats) -> Floats:
        estimated = estimator(estimator.present * np.exp(change), inputs)
        return np.concatenate([np.log(estimated / measured), PULL * change])

    start = np.zeros(len(estimator.names))
    return np.asarray(estimator.present * np.exp(least_squares(residuals, start).x))


def quality(estimator: Estimator, constants: Floats, kernels: list[list[Timing]]) -> str:
    errors: list[float] = []
    losses = []
    for group in kernels:
        inputs, measured = as_arrays(group)
        estimated = estimator(constants, inputs)
        errors.extend(np.log(estimated / measured))
        losses.append(measured[np.argsort(estimated)[:4]].min() / measured.min() - 1)
    return (
        f"estimates are {np.sqrt(np.mean(np.square(errors))):.1%} off (rms); the best of the four "
        f"likeliest tactics is {np.mean(losses):.1%} slower than the best"
    )


def refit(timings: list[Timing], write: bool) -> None:
    header, kernels = HEADER.read_text(), by_kernel(timings)
    with tempfile.TemporaryDirectory() as folder:
        estimator = Estimator(header, Path(folder))
    held_out = kernels[1::2]
    print(f"{sum(map(len, kernels))} timings of {len(kernels)} kernels. On every second kernel:")
    print("  as they are:         ", quality(estimator, estimator.present, held_out))
    print("  fitted to the others:", quality(estimator, fit(estimator, kernels[::2]), held_out))
    fitted = dict(zip(estimator.names, fit(estimator, kernels), strict=True))
    for name, present in zip(estimator.names, estimator.present, strict=True):
        print(f"{name:20} {present:10.3g} -> {fitted[name]:.3g}")
    if write:
        HEADER.write_text(
            CONSTANT.sub(
                lambda m: f"constexpr double {m[1]} = {fitted.get(m[1], float(m[2])):.3g};", header
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["time", "fit"])
    parser.add_argument("timings", type=Path, help="a file that `time` adds to and `fit` reads")
    parser.add_argument("models", type=Path, nargs="*", help="as bench/gpu --keep leaves them")
    parser.add_argument("--rounds", type=int, default=4, help="builds of each model")
    parser.add_argument("--write", action="store_true", help="put the fit in the header")
    options = parser.parse_args()
    if options.action == "fit":
        refit(list(map(json.loads, options.timings.read_text().splitlines())), options.write)
        return
    for model in options.models:
        lines = [json.dumps(timing) + "\n" for timing in time_model(model, options.rounds)]
        with options.timings.open("a") as file:
            file.writelines(lines)


if __name__ == "__main__":
    main()
