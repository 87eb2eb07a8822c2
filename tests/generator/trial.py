"""Runs one seed's model every way, and compares each with the float64 reference."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
import onnxruntime
from onnx import numpy_helper

import plumb
from generator.graphs import Case, generate

Results = list[dict[str, np.ndarray]]

# Errors are relative to an output's largest magnitude, or to 1 if that is less. The floors suit
# well-conditioned graphs. For the others, ONNX Runtime's own error shows how much rounding grows.
FLOOR = {"fp32": 2e-5, "fp16x3": 1e-4, "bf16x3": 6e-4, "fp16": 2e-2, "bf16": 1.6e-1}
UNIT = {"fp32": 2.0**-24, "fp16x3": 2.0**-19, "bf16x3": 2.0**-16, "fp16": 2.0**-11, "bf16": 2.0**-8}
MARGIN = 30
PEER_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Setting:
    options: dict[str, Any]
    dtype: type = np.float32
    taps: tuple[str, ...] = ()

    def precision(self) -> str:
        asked = [self.options.get("precision"), *self.options.get("node_precisions", {}).values()]
        asked.append("fp16" if self.dtype is np.float16 else "fp32")
        return max(filter(None, asked), key=UNIT.__getitem__)


@dataclass
class Outcome:
    failures: list[tuple[Setting, str]] = field(default_factory=list)
    rules: Counter[str] = field(default_factory=Counter)
    peer_refused: bool = False


def error_of(got: np.ndarray, exact: np.ndarray) -> float:
    if got.shape != exact.shape:
        return np.inf
    got = got.astype(np.float64)
    same = (got == exact) | (np.isnan(got) & np.isnan(exact))
    scale = np.abs(exact[np.isfinite(exact)]).max(initial=1)
    return float(
        np.nan_to_num(np.abs(got[~same] - exact[~same]), nan=np.inf).max(initial=0) / scale
    )


def _worst(got: Results, exact: Results) -> tuple[float, str]:
    """`got` may lack the last feeds."""
    return max(
        (error_of(run[name], wanted[name]), f"{name} of feed {k}")
        for k, (run, wanted) in enumerate(zip(got, exact, strict=False))
        for name in run
    )


def _run(case: Case, taps: tuple[str, ...] = (), **options: Any) -> tuple[Results, plumb.Engine]:
    engine = plumb.build(case.model, **{"threads": 1, **options})
    return [engine.run(feed, taps=taps) for feed in case.feeds], engine


def _peer(case: Case) -> Results | None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    names = [output.name for output in case.model.graph.output]
    # It lacks kernels for some empty tensors, and an empty batch can crash it.
    feeds = list(takewhile(lambda f: all(x.shape[:1] != (0,) for x in f.values()), case.feeds))
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        return [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds]
    except Exception:
        return None


def _profile(case: Case) -> dict[str, dict[str, list[int]]]:
    shapes = {
        name: np.array([feed[name].shape for feed in case.feeds], int) for name in case.feeds[0]
    }
    return {
        "min_shapes": {name: rows.min(0).tolist() for name, rows in shapes.items()},
        "max_shapes": {name: rows.max(0).tolist() for name, rows in shapes.items()},
    }


def _fits_fp16(case: Case) -> bool:
    """A node that is made fp16 by name is obeyed even where a mask then becomes infinite."""
    constants = map(numpy_helper.to_array, case.model.graph.initializer)
    return not any(
        np.any(np.isfinite(x) & (np.abs(x) > 65504)) for x in constants if x.dtype.kind == "f"
    )


def _settings(seed: int, case: Case, devices: tuple[str, ...]) -> Iterator[Setting]:
    choose = random.Random(seed)
    for device in devices:
        yield Setting({"device": device})
    labels = [node.name for node in case.model.graph.node]
    some = choose.sample(labels, min(len(labels), 2))
    yield Setting(
        {"device": choose.choice(devices), **choose.choice([{"fusion": False}, {"disable": ["*"]}])}
    )
    yield Setting(
        {"device": choose.choice(devices), "precision": choose.choice(["fp16", "fp16", "bf16"])}
    )
    device = {"device": choose.choice(devices)}
    yield choose.choice(
        [
            Setting({**device, "disable": some}),
            Setting(
                {
                    **device,
                    "node_precisions": dict.fromkeys(some, "fp16" if _fits_fp16(case) else "fp32"),
                }
            ),
            Setting(device, taps=tuple(choose.sample(case.inner, min(len(case.inner), 3)))),
            Setting({**device, **_profile(case)}),
            Setting({**device, "threads": 2}),
            Setting({"device": devices[-1], "precision": choose.choice(["fp16x3", "bf16x3"])}),
            Setting(device, np.float16),
            Setting(device, np.float64),
        ]
    )


class Trial:
    """One seed's model."""

    def __init__(self, seed: int, with_peer: bool = True) -> None:
        self.seed, self.with_peer = seed, with_peer
        self.case = generate(seed)
        self.outcome = Outcome()
        self._exact: Results = []
        self._noise = 0.0

    def run(self, devices: tuple[str, ...]) -> Outcome:
        if self._consult_references():
            for setting in _settings(self.seed, self.case, devices):
                try:
                    self._compare(setting)
                except plumb.Error as error:
                    self.outcome.failures.append((setting, f"{type(error).__name__}: {error}"))
        return self.outcome

    def _consult_references(self) -> bool:
        reference = Setting({"device": "reference"})
        try:
            self._exact = _run(self.case, **reference.options)[0]
        except plumb.Error as error:
            self.outcome.failures.append((reference, f"{type(error).__name__}: {error}"))
            return False
        peer = _peer(self.case) if self.with_peer else None
        self.outcome.peer_refused = not peer
        noise, where = _worst(peer, self._exact) if peer else (0.0, "")
        if noise > PEER_TOLERANCE:
            self.outcome.failures.append((reference, f"ONNX Runtime is {noise:.2g} off in {where}"))
        else:
            self._noise = noise
        return True

    def _compare(self, setting: Setting) -> None:
        case, exact = self.case, self._exact
        if setting.dtype is not np.float32 or setting.taps:
            case = generate(self.seed, setting.dtype)
            exact = _run(case, setting.taps, device="reference")[0]
        got, engine = _run(case, setting.taps, **setting.options)
        shapes = {name: x.shape for name, x in case.feeds[0].items()}
        self.outcome.rules.update(rewrite.rule for rewrite in engine.inspect(shapes).rewrites)
        precision = setting.precision()
        allowed = max(FLOOR[precision], MARGIN * self._noise * UNIT[precision] / UNIT["fp32"])
        error, where = _worst(got, exact)
        if error > allowed:
            self.outcome.failures.append((setting, f"error {error:.2g} > {allowed:.2g} in {where}"))


def try_seed(seed: int, devices: tuple[str, ...], with_peer: bool = True) -> Outcome:
    return Trial(seed, with_peer).run(devices)
