"""How far results are from the exact ones, and why.

"Exact" is the source graph evaluated in float64, and a tensor's error is
max|got - exact| / max|exact|.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from plumb import _core
from plumb._arrays import Arrays
from plumb.commands import Target, source_as_given, to_engine, to_source
from plumb.errors import UsageError
from plumb.files import InputsLike, Iterations, read_tensors, rereadable, to_iterations
from plumb.metrics import KEYWORDS as METRIC_KEYWORDS
from plumb.metrics import Metric, to_metric
from plumb.model import Model, ModelLike, to_model
from plumb.monitor import Monitor
from plumb.options import BuildKeywords, BuildOptions, PathLike, Shape, ShapesLike, to_shapes
from plumb.precision_search import asks_for_auto
from plumb.quantization import quantizes_activations, quantizes_weights
from plumb.results import CheckResult, Explanation, Reduction

Limit = float | Mapping[str, float] | None
"""One for all float outputs, or one for each output named."""

Against = PathLike | Sequence[PathLike] | Iterations | None
"""Another runtime's tensors by their source names: a file, several runtimes' files, or arrays."""


class CheckKeywords(BuildKeywords, total=False):
    """What `check`, `explain` and `reduce` take besides the keywords of `build`."""

    shapes: ShapesLike
    seed: int
    sweep: bool
    seconds: float
    steps: int
    tolerance: Limit
    atol: Limit
    rtol: Limit
    reference_model: ModelLike | None


@dataclass
class _Limits:
    tolerance: float | None = None
    atol: float | None = None
    rtol: float | None = None


@dataclass
class _Request:
    inputs: list[Arrays]
    shapes: dict[str, Shape]
    seed: int
    sweep: bool
    seconds: float | None
    steps: int | None
    reference_model: _core.Model | None
    metric: Metric | None
    limits: _Limits = field(default_factory=_Limits)
    output_limits: dict[str, _Limits] = field(default_factory=dict)
    find_cure: bool = True
    bisect: bool = False


def _split(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keywords that say how to judge, and those that say how to build."""
    own = CheckKeywords.__optional_keys__ - BuildKeywords.__optional_keys__
    own |= set(METRIC_KEYWORDS)
    judging = {name: value for name, value in keywords.items() if name in own}
    options = {name: value for name, value in keywords.items() if name not in own}
    if asks_for_auto(options):
        if isinstance(judging.get("tolerance"), Mapping):
            raise UsageError('precision="auto" takes one tolerance for all outputs')
        options |= {name: judging.get(name) for name in (*METRIC_KEYWORDS, "tolerance")}
    return judging, options


def _with_original(
    judging: dict[str, Any], target: Target, monitor: Monitor | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    """A metric, or a search's tolerance, holds a model that is quantised here to the one given."""
    searches = asks_for_auto(options)
    if judging.get("reference_model") is not None or not (searches or judging.get("metric")):
        return judging
    keywords = {name: value for name, value in options.items() if name != "tolerance"}
    model, settings = source_as_given(target, monitor, keywords)
    asks = "precision" in options or "node_precisions" in options
    quantizes = searches or quantizes_weights(options) or (asks and quantizes_activations(settings))
    return judging | {"reference_model": model} if quantizes else judging


def _request(model: Model, inputs: InputsLike, judging: Mapping[str, Any]) -> _Request:
    shapes, original = judging.get("shapes"), judging.get("reference_model")
    request = _Request(
        inputs=to_iterations(inputs, model, shapes),
        shapes=to_shapes(shapes),
        seed=int(judging.get("seed", 0)),
        sweep=bool(judging.get("sweep", False)),
        seconds=float(judging["seconds"]) if "seconds" in judging else None,
        steps=int(judging["steps"]) if "steps" in judging else None,
        reference_model=None if original is None else to_model(original)._core,
        metric=to_metric(judging),
    )
    for kind in ("tolerance", "atol", "rtol"):
        limit = judging.get(kind)
        if isinstance(limit, Mapping):
            for name, value in limit.items():
                setattr(request.output_limits.setdefault(name, _Limits()), kind, float(value))
        elif limit is not None:
            setattr(request.limits, kind, float(limit))
    return request


def _saved_runs(against: Any, model: Model) -> dict[str, list[Arrays]]:
    is_one = isinstance(against, str | os.PathLike | Mapping)
    items: list[Any] = [against] if is_one else list(against)
    if all(isinstance(item, Mapping) for item in items):
        return {"the given tensors": to_iterations(items, model)}
    return {os.fspath(path): read_tensors(path) for path in items}


def _subject(
    target: Target,
    inputs: InputsLike,
    against: Against,
    monitor: Monitor | None,
    options: Mapping[str, Any],
) -> tuple[Model, tuple[Any, ...]]:
    """Return the source graph, and what to judge: an engine, or saved runs of that graph."""
    if against is None:
        engine = to_engine(target, monitor, options, inputs)
        return engine.model, (engine._core,)
    model, settings = to_source(target, monitor, options)
    return model, (model._core, settings, _saved_runs(against, model))


def check(
    target: Target,
    inputs: InputsLike = None,
    *,
    against: Against = None,
    monitor: Monitor | None = None,
    **keywords: Unpack[CheckKeywords],
) -> CheckResult:
    """Compare a target's outputs with the exact ones. The result is true if they pass.

    Its `verdict` is "passed", "failed" or "inconclusive". The last is no pass: nothing was found
    wrong, but nothing was shown to be right.

    Args:
        inputs: Without them, seeded data: at `shapes`, or else across the dynamic sizes.
        against: Judge another runtime's tensors, computed in `precision`, and not Plumb's.
            A list of mappings has one for each of `inputs`; equal inputs share one reference.
        sweep: Go across the dynamic sizes even if inputs or shapes are given.
        seconds: The time to spend on that; 20 by default. `left_out` lists what it did not allow.
        steps: With state, the calls in a row that are also judged; 4 by default.
        tolerance: The largest error. Without any limit, the error is held against what rounding to
            the engine's precision explains.
        atol, rtol: An element fails if |got - exact| > atol + rtol * |exact|.
        reference_model: Take the exact results from this model: the original of one that another
            tool has changed.
        metric, max_loss, labels, confidence: As `plumb.build` takes them. Judge the mean loss over
            all of `inputs`, beside the original in fp32. Only the inputs that lose most are then
            compared with the exact results, to tell whether the kernels are right.
    """
    judging, options = _split(keywords)
    inputs = rereadable(inputs)
    model, subject = _subject(target, inputs, against, monitor, options)
    request = _request(model, inputs, _with_original(judging, target, monitor, options))
    return CheckResult._parse(_core.check(request, monitor or Monitor(), *subject))


def explain(
    target: Target,
    inputs: InputsLike = None,
    *,
    against: Against = None,
    find_cure: bool = True,
    bisect: bool = False,
    save_cure: PathLike | None = None,
    monitor: Monitor | None = None,
    **keywords: Unpack[CheckKeywords],
) -> Explanation:
    """Say where the error comes from, in the source graph's names. Takes what `check` does.

    Args:
        find_cure: Try build options that may cure a fault.
        bisect: Search all rewrites and tactics for the one behind a failure.
        save_cure: Write the cure, if one is found, to this file, for `options=` to read.
    """
    if save_cure is not None and (against is not None or not (find_cure or bisect)):
        raise UsageError(
            "save_cure needs a search for a cure, and there is none with `against`, or with "
            "find_cure=False"
        )
    judging, options = _split(keywords)
    inputs = rereadable(inputs)
    model, subject = _subject(target, inputs, against, monitor, options)
    request = _request(model, inputs, _with_original(judging, target, monitor, options))
    request.find_cure, request.bisect = bool(find_cure), bool(bisect)
    rendered, page, cure = _core.explain(request, monitor or Monitor(), *subject)
    result = Explanation._parse(rendered)
    result.html = page
    result.options = None if cure is None else BuildOptions().updated(cure)
    if save_cure is not None and result.options is not None:
        _core.write_options(os.fspath(save_cure), result.options)
    return result


def reduce(
    target: Target,
    inputs: InputsLike = None,
    *,
    against: Against = None,
    monitor: Monitor | None = None,
    **keywords: Unpack[CheckKeywords],
) -> Reduction:
    """Shrink a model that fails to a small one that fails in the same way."""
    judging, options = _split(keywords)
    inputs = rereadable(inputs)
    model, settings = to_source(target, monitor, options, inputs)
    runs = {} if against is None else _saved_runs(against, model)
    if len(runs) > 1:
        raise UsageError("reduce takes the tensors of one runtime at a time")
    rendered, small, arrays, reduced_options = _core.reduce(
        model._core, settings, runs, _request(model, inputs, judging), monitor or Monitor()
    )
    result = Reduction._parse(rendered)
    result.model, result.inputs = Model(small), arrays
    result.options = BuildOptions().updated(reduced_options)
    return result
