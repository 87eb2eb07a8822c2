"""Results. Each is the object that the command line prints with --json, and prints as its text."""

import html
import json
import math
import sys
from typing import Any, Literal, Self

from plumb._arrays import Arrays
from plumb.model import Model
from plumb.options import BuildOptions


class Record(dict[str, Any]):
    """A dict whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no field {name!r}; there are {', '.join(self)}") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Report(Record):
    """A record that prints as a report, in a terminal and in a notebook."""

    _text = ""

    @classmethod
    def _parse(cls, rendered: tuple[str, str]) -> Self:
        report = cls(json.loads(rendered[0], object_hook=Record, parse_float=_parse_float))
        report._text = rendered[1].rstrip()
        return report

    def __repr__(self) -> str:
        return self._text

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self._text)

    def _repr_html_(self) -> str:
        tables = (
            f"<details><summary>{html.escape(name)}</summary>{_html_table(rows)}</details>"
            for name, rows in self.items()
            if isinstance(rows, list) and rows and isinstance(rows[0], dict)
        )
        return f"<pre>{html.escape(self._text)}</pre>{''.join(tables)}"


def _parse_float(text: str) -> float:
    """Read back an infinity, which JSON has as the largest double."""
    value = float(text)
    return math.copysign(math.inf, value) if abs(value) == sys.float_info.max else value


def _html_table(rows: list[Record]) -> str:
    def line(tag: str, cells: list[Any]) -> str:
        texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"

    columns = list(rows[0])
    body = "".join(line("td", [row.get(column, "") for column in columns]) for row in rows)
    return f"<table>{line('th', columns)}{body}</table>"


class Inspection(Report):
    """What an engine is made of."""

    device: str
    precision: str
    inputs: list[Record]
    outputs: list[Record]
    optional_inputs: list[Record]
    metadata: dict[str, str]
    properties: Record
    profile: Record
    kernels: list[Record]
    rewrites: list[Record]
    memory: Record


class BenchResult(Report):
    """Warm latency and throughput; `kernels` is filled with `profile=True`."""

    device: str
    latency_ms: Record
    calls_per_second: float
    iterations: int
    kernels: list[Record]


class CheckResult(Report):
    """A comparison with the exact results. It is true if they passed."""

    passed: bool
    verdict: Literal["passed", "failed", "inconclusive"]
    outputs: dict[str, Record]
    cases: list[Record]
    left_out: list[Record]
    """The shapes that there was no time to check."""
    metric: Record | None
    """With `metric=`: its `loss`, and the `quantization_loss` alone."""

    def __bool__(self) -> bool:
        return self.passed


class Explanation(Report):
    """Where the error comes from."""

    verdict: Literal["passed", "failed", "inconclusive"]
    first_fault: str | None
    """The name of a source node."""
    cure: Record | None
    """Its `flags` for the command line, and its `keywords` for `plumb.build`."""
    options: BuildOptions | None
    """All the options of the cured engine."""
    kernels: list[Record]
    metric: Record | None
    """As `check` gives it, with the quantised `layers` that cost most first."""
    html: str
    """A page that needs no other file."""

    def _repr_html_(self) -> str:
        # In a frame, the page's styles cannot reach the notebook.
        page = html.escape(self.html)
        return f'<iframe srcdoc="{page}" sandbox style="width:100%;height:40em;border:0"></iframe>'


class Reduction(Report):
    """A small `model` that fails on `inputs` when built with `options`, unless nothing `failed`."""

    failed: bool
    model: Model
    inputs: Arrays
    options: BuildOptions


class ToleranceSearch(Report):
    """What a build to a tolerance kept in fp32, and why."""


class PrecisionSearch(Report):
    """What `precision="auto"` tried, and what each layer got and why."""

    chosen: Record
    trials: list[Record]
    layers: list[Record]
    svg: str
    """A plot of each trial's time against its loss."""

    def _repr_html_(self) -> str:
        return self.svg + super()._repr_html_()


class Survey(Report):
    """The devices and libraries that Plumb finds on this machine."""

    version: str
    findings: list[Record]
