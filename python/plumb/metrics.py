"""Task metrics: what a narrower precision loses over a data set."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plumb import _core
from plumb._arrays import Arrays, to_host
from plumb.errors import UsageError

KEYWORDS = ("metric", "max_loss", "labels", "confidence")


@dataclass(frozen=True)
class Metric:
    """The keywords that name a metric and bound its loss, as the core takes them."""

    name: str
    function: Callable[..., Any] | None
    labels: list[int]
    max_loss: float | None
    confidence: float | None

    def losses(self, got: Arrays, expected: Arrays, labels: NDArray[Any] | None) -> list[float]:
        assert self.function is not None
        arguments = (got, expected) if labels is None else (got, expected, labels)
        result = self.function(*arguments)
        if result is None:
            raise UsageError("the metric gave None, but must give a loss, or one for each sample")
        return [float(loss) for loss in to_host("the metric's result", result).ravel()]


def to_metric(keywords: Mapping[str, Any]) -> Metric | None:
    metric, max_loss, labels, confidence = (keywords.get(name) for name in KEYWORDS)
    if metric is None:
        if any(value is not None for value in (max_loss, labels, confidence)):
            raise UsageError("`max_loss`, `labels` and `confidence` need a `metric`")
        return None
    return Metric(
        name="" if callable(metric) else str(metric),
        function=metric if callable(metric) else None,
        labels=_to_labels(labels),
        max_loss=None if max_loss is None else float(max_loss),
        confidence=None if confidence is None else float(confidence),
    )


def _to_labels(labels: Any) -> list[int]:
    if labels is None:
        return []
    if isinstance(labels, str | os.PathLike):
        return _core.read_labels(os.fspath(labels))
    # A list may hold an array for each batch, of any size.
    parts = [labels] if hasattr(labels, "shape") else list(labels)
    values = np.concatenate([[], *(to_host("labels", part).ravel() for part in parts)])
    if values.size == 0 or not np.all(np.isfinite(values) & (values == np.trunc(values))):
        raise UsageError("`labels` must hold the number of each sample's class")
    return [int(value) for value in values]
