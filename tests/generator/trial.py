"""Runs one seed's model, and judges the results by `check` and by what its motifs promise."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import onnxruntime

import plumb
from generator.graphs import Case, generate
from generator.settings import Setting, draw_settings

Results = list[dict[str, np.ndarray]]
"""The tensors of each feed."""

# A precise tensor is a few roundings away from exact ones. fp32 itself costs a sampling coordinate
# or an angle up to 1e-3.
PRECISE_TOLERANCE = {"bf16": 8 * 2.0**-8}
USUAL_PRECISE_TOLERANCE = 8 * 2.0**-11
# A model without promises is run in ONNX Runtime only at these seeds, as a test of the reference.
PEER_PERIOD = 4


@dataclass(frozen=True)
class Request:
    devices: tuple[str, ...] = ("cpu", "cpu:gpu-plan")
    motifs: tuple[str, ...] = ()
    """If any, the models are made of these alone."""
    with_peer: bool = True


@dataclass
class Outcome:
    failures: list[tuple[Setting, str]] = field(default_factory=list)
    rules: Counter[str] = field(default_factory=Counter)
    hazards: frozenset[str] = frozenset()
    runs: int = 0
    inconclusive: int = 0
    underflows: int = 0
    peer_refused: bool = False


def _build(case: Case, setting: Setting) -> plumb.Engine:
    return plumb.build(case.model, **{"threads": 1, **setting.options})


def _run(engine: plumb.Engine, case: Case, setting: Setting) -> Results:
    return [engine.run(feed, taps=setting.taps) for feed in case.feeds]


def _peer(case: Case) -> Results | None:
    """ONNX Runtime, unoptimised, so that it computes the model as written."""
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


def _first_failure(report: plumb.CheckResult) -> str:
    return next((case.failure for case in report.cases if case.failure), str(report))


def _only_underflows(report: plumb.CheckResult) -> bool:
    """Whether each output that fails is all fp16 subnormals, and is at most two steps off."""
    step, least_normal = 2.0**-24, 2.0**-14
    failed = [output for output in report.outputs.values() if not output["passed"]]
    return bool(failed) and all(
        output["exact_max"] < least_normal and output["error"] * output["exact_max"] <= 2 * step
        for output in failed
    )


class Trial:
    """One seed's model."""

    def __init__(self, seed: int, request: Request) -> None:
        self.case = generate(seed, request.motifs)
        self.settings = draw_settings(seed, self.case, request.devices)
        self.outcome = Outcome(hazards=self.case.hazards)
        # It computes half models in fp32, and lacks many kernels of doubles.
        self._asks_peer = request.with_peer and self.case.dtype is np.float32
        # Its integer sums saturate on some processors.
        self._tests_reference = seed % PEER_PERIOD == 0 and not self.case.is_quantized
        self._as_written: Results = []

    def run(self, recorded: list[Results | str] | None = None) -> Outcome:
        """Judges what `record` gave for another build, if that is given, in place of this build."""
        if self._asks_peer and (self.case.as_written or self._tests_reference):
            self._consult_peer()
        for k, setting in enumerate(self.settings):
            try:
                why = self._judge_saved(setting, recorded[k]) if recorded else self._judge(setting)
            except plumb.Error as error:
                why = f"{type(error).__name__}: {error}"
            if why:
                self.outcome.failures.append((setting, why))
        return self.outcome

    def record(self) -> list[Results | str]:
        """Each setting's results, or its error. It needs nothing that an older build lacks."""
        recorded: list[Results | str] = []
        for setting in self.settings:
            try:
                recorded.append(_run(_build(self.case, setting), self.case, setting))
            except plumb.Error as error:
                recorded.append(f"{type(error).__name__}: {error}")
        return recorded

    def _consult_peer(self) -> None:
        self._as_written = _peer(self.case) or []
        self.outcome.peer_refused = not self._as_written
        if not self._as_written or not self._tests_reference:
            return
        # This looks for a misread specification, and not at another runtime's last digits.
        feeds = self.case.feeds[: len(self._as_written)]
        report = plumb.check(
            self.case.model, feeds, against=self._as_written, atol=2e-3, rtol=2e-3, threads=1
        )
        if report.verdict == "failed":
            why = f"ONNX Runtime differs from the reference: {_first_failure(report)}"
            self.outcome.failures.append((Setting({}), why))

    def _judge(self, setting: Setting) -> str:
        engine = _build(self.case, setting)
        shapes = {name: x.shape for name, x in self.case.feeds[0].items()}
        self.outcome.rules.update(rewrite.rule for rewrite in engine.inspect(shapes).rewrites)
        # Saved results do not show which code a value at a midpoint got, so ask the engine.
        if setting.taps and self.case.is_quantized:
            why = self._changed_by_taps(engine, setting)
            return why or self._count(setting, plumb.check(engine, self.case.feeds))
        if setting.taps:
            return self._judge_saved(setting, _run(engine, self.case, setting))
        why = self._count(
            setting, plumb.check(engine, self.case.feeds, tolerance=self._limits(setting))
        )
        if why or not (self.case.as_written or self.case.all_ones):
            return why
        return self._broken_promise(setting, _run(engine, self.case, setting))

    def _changed_by_taps(self, engine: plumb.Engine, setting: Setting) -> str:
        for feed, tapped in zip(self.case.feeds, _run(engine, self.case, setting), strict=True):
            for name, plain in engine.run(feed).items():
                if plain.tobytes() != tapped[name].tobytes():
                    return f"taps change '{name}'"
        return ""

    def _judge_saved(self, setting: Setting, results: Results | str) -> str:
        if isinstance(results, str):
            return results
        report = plumb.check(
            self.case.model,
            self.case.feeds,
            against=results,
            tolerance=self._limits(setting),
            threads=1,
            **{k: v for k, v in setting.options.items() if k in ("precision", "node_precisions")},
        )
        return self._count(setting, report) or self._broken_promise(setting, results)

    def _limits(self, setting: Setting) -> dict[str, float]:
        limit = PRECISE_TOLERANCE.get(setting.options.get("precision", ""), USUAL_PRECISE_TOLERANCE)
        return dict.fromkeys([] if setting.narrows_by_name else self.case.precise, limit)

    def _count(self, setting: Setting, report: plumb.CheckResult) -> str:
        self.outcome.runs += 1
        self.outcome.inconclusive += report.verdict == "inconclusive"
        if report.verdict != "failed":
            return ""
        in_fp16 = self.case.dtype is np.float16 or setting.options.get("precision") == "fp16"
        if (in_fp16 or setting.narrows_by_name) and _only_underflows(report):
            self.outcome.underflows += 1
            return ""
        return _first_failure(report)

    def _broken_promise(self, setting: Setting, results: Results) -> str:
        """`check` would excuse a value on the wrong side of an edge as a tie, so this does not."""
        if setting.narrows_by_name:
            return ""
        for name in self.case.all_ones:
            if not all(got[name].all() for got in results):
                return f"'{name}' shows a row in which no element equals one that was selected"
        for k, (got, written) in enumerate(zip(results, self._as_written, strict=False)):
            for name in self.case.as_written:
                if not np.array_equal(got[name], written[name]):
                    return f"'{name}' of feed {k} is not what the model gives as it is written"
        return ""


def try_seed(seed: int, request: Request, recorded: list[Results | str] | None = None) -> Outcome:
    return Trial(seed, request).run(recorded)


def record_seed(seed: int, request: Request) -> list[Results | str]:
    return Trial(seed, request).record()
