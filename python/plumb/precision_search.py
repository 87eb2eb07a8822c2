"""What `precision="auto"` does."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from plumb import _core, metrics
from plumb.engine import Engine
from plumb.errors import AccuracyError, UsageError
from plumb.files import InputsLike, to_iterations
from plumb.model import Model
from plumb.monitor import Monitor
from plumb.options import BuildOptions
from plumb.quantization import BLOCK_SIZE, quantizes_weights
from plumb.results import PrecisionSearch

_SEARCHING = (*metrics.KEYWORDS, "plot")
_QUANTIZING = ("weights", "block_size", "slim", "save_onnx")


def asks_for_auto(keywords: Mapping[str, Any]) -> bool:
    return keywords.get("precision") == "auto"


def build_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `plumb.build`'s keywords that are `BuildOptions`."""
    others = {*_SEARCHING, *_QUANTIZING}
    if asks_for_auto(keywords):
        others.add("precision")
    elif given := [name for name in _SEARCHING if keywords.get(name) is not None]:
        raise UsageError(f'`{given[0]}` serves a search for precisions; add precision="auto"')
    return {name: value for name, value in keywords.items() if name not in others}


def search_precisions(
    model: Model,
    settings: BuildOptions,
    keywords: Mapping[str, Any],
    inputs: InputsLike,
    tolerance: float | None,
    operators: Iterable[str],
    monitor: Monitor | None,
) -> Engine:
    if quantizes_weights(keywords):
        raise UsageError('precision="auto" chooses the formats itself; omit `weights` and `slim`')
    rendered, svg, core = _core.search_precisions(
        model._core,
        settings,
        to_iterations(inputs, model),
        metrics.to_metric(keywords),
        None if tolerance is None else float(tolerance),
        keywords.get("block_size", BLOCK_SIZE),
        monitor or Monitor(),
    )
    search = PrecisionSearch._parse(rendered)
    search.svg = svg
    if path := keywords.get("plot"):
        _core.write_text(os.fspath(path), svg)
    if not search["met"]:
        raise AccuracyError(str(search))
    engine = Engine(core, operators)
    engine.precision_search = search
    if path := keywords.get("save_onnx"):
        engine.model.save(path)
    return engine
