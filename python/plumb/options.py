"""Build options, and the forms that their values may take."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypedDict

from plumb import _core
from plumb.errors import UsageError

PathLike = str | os.PathLike[str]
Shape = tuple[int, ...]
ShapesLike = str | Mapping[str, Sequence[int]] | None
"""Shapes by input name, or as the command line takes them: "a:1x3x224x224,b:1x128"."""


class BuildKeywords(TypedDict, total=False):
    """The keywords of `plumb.build`, which every function that builds on the fly also takes."""

    device: str
    as_gpu: str
    precision: str
    node_precisions: Mapping[str, str] | Iterable[tuple[str, str]]
    min_shapes: ShapesLike
    opt_shapes: ShapesLike
    max_shapes: ShapesLike
    fusion: bool
    no_fusion: bool
    disable: str | Iterable[str]
    threads: int
    timing_cache: PathLike | None
    options: PathLike | None
    overflow: str
    state: str | Mapping[str, str] | Iterable[tuple[str, str]] | None
    weights: str | None
    block_size: int
    slim: bool
    save_onnx: PathLike | None
    metric: str | Callable[..., Any] | None
    max_loss: float | None
    labels: Any
    confidence: float | None
    plot: PathLike | None


@dataclass(frozen=True)
class BuildOptions:
    """Everything that decides what an engine computes."""

    device: str = "auto"
    precision: str = "declared"
    node_precisions: tuple[tuple[str, str], ...] = ()
    min_shapes: dict[str, Shape] = field(default_factory=dict)
    opt_shapes: dict[str, Shape] = field(default_factory=dict)
    max_shapes: dict[str, Shape] = field(default_factory=dict)
    fusion: bool = True
    disable: tuple[str, ...] = ()
    threads: int = 0
    timing_cache: str = ""
    overflow: str = "recover"
    as_gpu: str = ""
    state: tuple[tuple[str, str], ...] = ()

    def updated(self, keywords: Mapping[str, Any]) -> Self:
        """Return these options with some replaced, given as `plumb.build` takes them."""
        changes = dict(keywords)
        if (path := changes.pop("options", None)) is not None:
            base = self.updated(changes)
            return base.updated(_core.read_options(os.fspath(path), base))
        if changes.pop("no_fusion", False):
            changes["fusion"] = False
        for name, value in changes.items():
            if name not in _CONVERTERS:
                known = ", ".join(BuildKeywords.__annotations__)
                raise UsageError(f"there is no build option {name!r}; there are {known}")
            try:
                changes[name] = _CONVERTERS[name](value)
            except UsageError:
                raise
            except (TypeError, ValueError) as error:
                raise UsageError(f"{name} cannot be {value!r}: {error}") from None
        return replace(self, **changes)


def to_shapes(shapes: ShapesLike) -> dict[str, Shape]:
    if not shapes:
        return {}
    by_name = _core.parse_shapes(shapes) if isinstance(shapes, str) else shapes
    try:
        return {name: tuple(map(operator.index, shape)) for name, shape in by_name.items()}
    except (AttributeError, TypeError):
        raise UsageError(
            f"{shapes!r} is not shapes by input name, like {{'x': (1, 3, 224, 224)}}"
        ) from None


def to_paths(paths: PathLike | Iterable[PathLike]) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def _to_pairs(pairs: Any) -> tuple[tuple[str, str], ...]:
    if pairs and isinstance(pairs, str):
        raise TypeError("give a dict, or a list of pairs")
    items = pairs.items() if isinstance(pairs, Mapping) else pairs
    return tuple((str(nodes), str(precision)) for nodes, precision in items)


def _to_state(state: Any) -> tuple[tuple[str, str], ...]:
    return _to_pairs(_core.parse_state_pair(state) if isinstance(state, str) else state or ())


_CONVERTERS: dict[str, Any] = {
    "device": str,
    "as_gpu": lambda name: str(name or ""),
    "precision": str,
    "node_precisions": _to_pairs,
    "overflow": str,
    "state": _to_state,
    "min_shapes": to_shapes,
    "opt_shapes": to_shapes,
    "max_shapes": to_shapes,
    "fusion": bool,
    "disable": lambda names: (names,) if isinstance(names, str) else tuple(map(str, names)),
    "threads": operator.index,
    "timing_cache": lambda path: os.fspath(path or ""),
}
