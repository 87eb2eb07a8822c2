"""Quantising a model, by adding standard QuantizeLinear and DequantizeLinear nodes to it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any

from plumb import _core
from plumb._arrays import Arrays, all_to_host
from plumb.files import InputsLike
from plumb.model import Model, ModelLike, to_model
from plumb.monitor import Monitor
from plumb.options import BuildOptions
from plumb.results import Report

EIGHT_BITS = ("int8", "fp8")
BLOCK_SIZE = 32


class Quantization(Report):
    """What `plumb.quantize` gives: `model`, `layers`, `skipped`, `ranges` and `output_errors`."""

    model: Model


def quantize(
    model: ModelLike,
    inputs: InputsLike = None,
    *,
    precision: str | None = None,
    weights: str | None = None,
    block_size: int = BLOCK_SIZE,
    slim: bool = False,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    node_precisions: Mapping[str, str] | Iterable[tuple[str, str]] = (),
    device: str = "auto",
    threads: int = 0,
    monitor: Monitor | None = None,
) -> Quantization:
    """Quantise a model's Conv, Gemm and MatMul layers. Build or save the result's `model`.

    Args:
        inputs: What to calibrate on: a folder, a file, or any iterable of arrays by name. It is
            read once, one item at a time.
        precision: "int8" or "fp8", for both operands of each layer. The default is "int8", unless
            `weights` is given.
        weights: "int8" or "int4". Without a `precision`, the layers' inputs stay floats.
        block_size: How many int4 weights share a scale.
        slim: Store embedding tables as int8 too.
        ranges: The lowest and highest value to cover, for inputs of layers whose range is known.
        node_precisions: As `plumb.build` takes them. A layer that is given a float type stays so.
        device, threads: Where to run a long calibration. It starts on the CPU.
    """
    settings = BuildOptions().updated(
        {
            "precision": precision or ("declared" if weights else "int8"),
            "node_precisions": node_precisions,
            "device": device,
            "threads": threads,
        }
    )
    keywords = {"weights": weights, "block_size": block_size, "slim": slim}
    return _quantize(settings, to_model(model), inputs, keywords, monitor, ranges)


def quantizes_weights(keywords: Mapping[str, Any]) -> bool:
    return bool(keywords.get("weights") or keywords.get("slim"))


def quantizes_activations(settings: BuildOptions) -> bool:
    pins = (precision for _, precision in settings.node_precisions)
    return any(precision in EIGHT_BITS for precision in (settings.precision, *pins))


def quantize_as_asked(
    model: Model,
    settings: BuildOptions,
    keywords: Mapping[str, Any],
    inputs: InputsLike,
    monitor: Monitor | None,
) -> tuple[Model, Quantization | None]:
    """Return the model that `plumb.build` builds for these keywords, and save it if they ask."""
    result = None
    if quantizes_weights(keywords) or quantizes_activations(settings):
        result = _quantize(settings, model, inputs, keywords, monitor)
        model = result.model
    if path := keywords.get("save_onnx"):
        model.save(path)
    return model, result


def _quantize(
    settings: BuildOptions,
    model: Model,
    inputs: InputsLike,
    keywords: Mapping[str, Any],
    monitor: Monitor | None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Quantization:
    source, count = _stream(inputs)
    limits = {name: (float(low), float(high)) for name, (low, high) in (ranges or {}).items()}
    rendered, core = _core.quantize(
        model._core,
        settings,
        keywords.get("weights"),
        keywords.get("block_size", BLOCK_SIZE),
        bool(keywords.get("slim")),
        limits,
        source,
        count,
        monitor or Monitor(),
    )
    result = Quantization._parse(rendered)
    result["ranges"] = {name: tuple(ends) for name, ends in result["ranges"].items()}
    result.model = Model(core)
    return result


def _stream(inputs: InputsLike) -> tuple[str | Callable[[], Arrays | None] | None, int]:
    """Return a path or a function that gives the next arrays, and their number if it is known."""
    if inputs is None or isinstance(inputs, str | os.PathLike):
        return (None if inputs is None else os.fspath(inputs)), 0
    sets: Iterable[Mapping[str, Any]] = [inputs] if isinstance(inputs, Mapping) else inputs
    arrays = map(all_to_host, sets)
    try:
        count = len(sets) if isinstance(sets, Sized) else 0
    except TypeError:  # A DataLoader of an endless data set has a __len__ that refuses.
        count = 0
    return lambda: next(arrays, None), count
