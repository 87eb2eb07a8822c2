"""The command line's commands as functions. Keywords mirror the flags."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from plumb import _core
from plumb._arrays import Arrays
from plumb.engine import Engine, load
from plumb.errors import AccuracyError, UsageError
from plumb.files import InputsLike, rereadable, to_iterations
from plumb.model import Model, ModelLike, to_model
from plumb.monitor import Monitor
from plumb.options import BuildKeywords, BuildOptions, PathLike, ShapesLike, to_paths
from plumb.precision_search import asks_for_auto, build_keywords, search_precisions
from plumb.quantization import quantize_as_asked, quantizes_activations, quantizes_weights
from plumb.results import BenchResult, Inspection, Survey, ToleranceSearch

Target = Engine | ModelLike
"""An engine, an engine file's path, or a model to build on the fly."""


def build(
    model: ModelLike,
    *,
    tolerance: float | None = None,
    inputs: InputsLike = None,
    operators: PathLike | Iterable[PathLike] = (),
    monitor: Monitor | None = None,
    **options: Unpack[BuildKeywords],
) -> Engine:
    """Compile a model: an ONNX file's path, its bytes, a ModelProto or a `plumb.Model`.

    Args:
        device: "auto" (the default), "cpu", "cuda", "cuda:N" or "reference".
        as_gpu: An older architecture, such as "sm_86", to whose features the GPU at hand is held.
        precision: "declared" (the default), "fp32", "tf32", "fp16", "bf16", "fp16x3"
            or "bf16x3"; or "int8" or "fp8", which quantise the model, calibrating on `inputs`;
            or "auto", for the fastest mix of them that meets `tolerance`, or `max_loss` in
            `metric`. It searches on half of `inputs`, and validates on the rest. The engine's
            `precision_search` reports on it.
        metric: "top1", "cosine" or "kl", of the first output, or as "OUTPUT:kl". Or a function
            `(got, expected)` of one call's outputs by name and the original's, that gives each
            sample's loss or one for them all. With `labels`, it gets theirs as a third argument.
        max_loss: The most that the mean loss may be.
        labels: Each sample's class, or a file of them. "top1" is then the fall in accuracy, and
            not the share of samples whose class changes.
        confidence: Insist that the held-out samples show `max_loss` to hold this surely.
        plot: Where to write the search's plot of time against loss, as SVG.
        weights, block_size, slim: Quantise the weights, as `plumb.quantize` does.
        save_onnx: Where to write the graph that is built, once it is quantised.
        node_precisions: Precisions by source node name or glob; the last match wins.
        overflow: If a value is too large for fp16: "recover" (the default), "warn", "error"
            or "off".
        min_shapes, opt_shapes, max_shapes: The profile. Without one, any valid shape runs.
        state: The outputs that a context keeps as its next call's inputs: {output: input}, with
            names or globs, or "auto" for `Model.propose_state()`.
        fusion: False computes and rounds each source operator by itself, as `no_fusion=True` does.
        disable: Rules, rewrite ids, tactics or source nodes that are to be left alone.
        threads: CPU threads; all cores by default.
        timing_cache: A file of tactic choices to read and extend.
        options: A cure that `explain` saved, to apply on top of the other keywords.
        tolerance: Keep wide what it takes to bound the error on `inputs`, or on seeded data.
            Of several sets of inputs, the last third only validate. Raises AccuracyError if even
            fp32 misses it.
        inputs: Without a tolerance, keep in fp32 what overflows fp16 on these, or nearly does,
            and compile any further plan that they need.
        operators: Shared libraries of custom operators.
        monitor: Takes messages and progress.
    """
    settings = BuildOptions().updated(build_keywords(options))
    libraries = to_paths(operators)
    source = _with_operators(model, libraries)
    if asks_for_auto(options):
        return search_precisions(source, settings, options, inputs, tolerance, libraries, monitor)
    calibrates = quantizes_activations(settings)
    if tolerance is not None and (calibrates or quantizes_weights(options)):
        raise UsageError('`tolerance` cannot bound a given quantisation; use precision="auto"')
    source, quantization = quantize_as_asked(source, settings, options, inputs, monitor)
    if tolerance is None:
        if inputs is None or calibrates:
            core = _core.build(source._core, settings, monitor or Monitor())
        else:
            core = _with_headroom(source, settings, inputs, monitor)
        engine = Engine(core, libraries)
        engine.quantization = quantization
        return engine
    rendered, core, met = _core.build_to_tolerance(
        source._core, settings, tolerance, to_iterations(inputs, source), monitor or Monitor()
    )
    search = ToleranceSearch._parse(rendered)
    if not met:
        raise AccuracyError(str(search))
    engine = Engine(core, libraries)
    engine.tolerance_search = search
    return engine


def _with_operators(model: ModelLike, libraries: list[str]) -> Model:
    source = to_model(model)
    return Model(source._core.with_operators(libraries)) if libraries else source


def _with_headroom(
    model: Model, settings: BuildOptions, inputs: InputsLike, monitor: Monitor | None
) -> _core.Engine:
    core, had_use = _core.build_with_headroom(
        model._core, settings, to_iterations(inputs, model), monitor or Monitor()
    )
    if not had_use:
        raise UsageError(
            "build uses `inputs` only to meet a `tolerance`, for int8 or fp8, to keep fp16 from "
            "overflowing, or to compile further plans; this engine stores nothing in fp16, and "
            "they need no further plan"
        )
    return core


def _loaded(target: Target, monitor: Monitor | None, options: Mapping[str, Any]) -> Target:
    if isinstance(target, str | os.PathLike) and _core.is_engine_file(os.fspath(target)):
        operators = options.get("operators", ())
        return load(target, device=options.get("device"), operators=operators, monitor=monitor)
    return target


def to_source(
    target: Target, monitor: Monitor | None, options: Mapping[str, Any], inputs: InputsLike = None
) -> tuple[Model, BuildOptions]:
    """Return the model that `to_engine` would build, and the options that it would use."""
    if asks_for_auto(options):
        raise UsageError('precision="auto" cannot be used here; build an engine with it first')
    model, settings = source_as_given(target, monitor, options)
    return quantize_as_asked(model, settings, options, inputs, monitor)[0], settings


def source_as_given(
    target: Target, monitor: Monitor | None, options: Mapping[str, Any]
) -> tuple[Model, BuildOptions]:
    """As `to_source`, but with the model as it is before the options quantise it."""
    target = _loaded(target, monitor, options)
    options = build_keywords(options)
    libraries = to_paths(options.pop("operators", ()))
    if isinstance(target, Engine):
        keywords = {name: value for name, value in options.items() if name != "options"}
        own, given = target.options, target.options.updated(keywords)
        if "node_precisions" in options:
            given = replace(given, node_precisions=own.node_precisions + given.node_precisions)
        if "disable" in options:
            given = replace(given, disable=own.disable + given.disable)
        return target.model, given.updated({"options": options.get("options")})
    return _with_operators(target, libraries), BuildOptions().updated(options)


def to_engine(
    target: Target, monitor: Monitor | None, options: Mapping[str, Any], inputs: InputsLike = None
) -> Engine:
    """Open a target. Options given with an engine go on top of its own, in a new build.

    A precision of int8 or fp8 is calibrated on `inputs`, which must bear being read again.
    """
    target = _loaded(target, monitor, options)
    if asks_for_auto(options):
        keywords = dict(options)
        tolerance = keywords.pop("tolerance", None)
        model, settings = source_as_given(target, monitor, keywords)
        given = to_paths(keywords.pop("operators", ()))
        libraries = target._operators if isinstance(target, Engine) else given
        return search_precisions(model, settings, keywords, inputs, tolerance, libraries, monitor)
    if not isinstance(target, Engine):
        deciding = options.keys() & {"precision", "node_precisions", "options"}
        asked = BuildOptions().updated({name: options[name] for name in deciding})
        calibration = inputs if quantizes_activations(asked) else None
        return build(target, inputs=calibration, monitor=monitor, **options)
    model, settings = to_source(target, monitor, options, inputs)
    if settings == target.options and not quantizes_weights(options):
        return target
    return Engine(_core.build(model._core, settings, monitor or Monitor()), target._operators)


def _first_inputs(engine: Engine, inputs: InputsLike, shapes: ShapesLike, seed: int) -> Arrays:
    iterations = to_iterations(inputs, engine.model, shapes)
    return iterations[0] if iterations else engine.sample_inputs(shapes, seed)


def run(
    target: Target,
    inputs: InputsLike = None,
    *,
    shapes: ShapesLike = None,
    seed: int = 0,
    taps: Iterable[str] = (),
    monitor: Monitor | None = None,
    **options: Unpack[BuildKeywords],
) -> dict[str, Any]:
    """Run a target once, on `inputs` (their first iteration) or on seeded data at `shapes`.

    A `seed` other than 0 also starts the draws of random operators.
    """
    inputs = rereadable(inputs)
    engine = to_engine(target, monitor, options, inputs)
    if not isinstance(inputs, Mapping):
        inputs = _first_inputs(engine, inputs, shapes, seed)
    if seed and not engine._lacks_state(inputs):
        return engine._run_in_new_context(inputs, taps, seed)
    return engine.run(inputs, taps=taps)


def bench(
    target: Target,
    inputs: InputsLike = None,
    *,
    shapes: ShapesLike = None,
    seed: int = 0,
    warm_up: float = 200,
    duration: float = 1,
    iterations: int = 10,
    streams: int = 1,
    transfers: bool = False,
    profile: bool = False,
    generate: int = 0,
    random_shapes: int = 0,
    monitor: Monitor | None = None,
    **options: Unpack[BuildKeywords],
) -> BenchResult:
    """Measure warm latency and throughput. On a GPU the clock is the device's.

    Args:
        warm_up: Milliseconds to run before measuring.
        duration: Measure for at least this many seconds...
        iterations: ...and at least this many calls.
        streams: Contexts running side by side.
        transfers: Include copies from and to the host.
        profile: Also time each kernel.
        generate: Instead, time this many tokens after the inputs, going on from the state.
        random_shapes: Instead, time this many calls at random shapes inside the profile.
            Both are timed by the wall clock, with no warm-up.
    """
    inputs = rereadable(inputs)
    engine = to_engine(target, monitor, options, inputs)
    arrays = {} if random_shapes else _first_inputs(engine, inputs, shapes, seed)
    settings = warm_up, duration, iterations, streams, transfers, profile, generate, random_shapes
    return BenchResult._parse(engine._core.bench(arrays, *settings, monitor or Monitor()))


def inspect(
    target: Target,
    *,
    shapes: ShapesLike = None,
    monitor: Monitor | None = None,
    **options: Unpack[BuildKeywords],
) -> Inspection:
    """Describe a target's inputs, outputs, profile, kernels, tactics, rewrites and memory."""
    return to_engine(target, monitor, options).inspect(shapes)


def doctor(
    *, self_test: bool = False, device: str = "auto", monitor: Monitor | None = None
) -> Survey:
    """Show the devices and libraries that Plumb finds on this machine.

    Args:
        self_test: Also build small models on `device`, and check them against the reference.
    """
    if self_test:
        options = BuildOptions(device=device)
        return Survey._parse(_core.doctor_with_self_test(options, monitor or Monitor()))
    return Survey._parse(_core.doctor())


def gpu_count() -> int:
    """Return 0 where there is no driver, or this build has no CUDA backend."""
    return _core.gpu_count()
