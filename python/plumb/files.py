"""Tensor files: .npz, .npy, Polygraphy's JSON, ONNX TensorProto .pb and raw .bin."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from plumb import _core
from plumb._arrays import Arrays, all_to_host
from plumb.model import Model
from plumb.options import PathLike, ShapesLike, to_shapes

Iterations = Mapping[str, Any] | Iterable[Mapping[str, Any]]
InputsLike = Iterations | PathLike | None
"""Arrays by name, several sets of them, or a file as `--inputs` takes it."""


def read_tensors(path: PathLike) -> list[Arrays]:
    """Read a file's arrays by name, one dict per iteration. An unnamed array has the name ""."""
    return _core.read_tensors(os.fspath(path))


def write_inputs(path: PathLike, arrays: Iterations) -> None:
    """Write atomically, as the extension says. Only Polygraphy's .json holds several iterations."""
    _core.write_tensors(os.fspath(path), _host_iterations(arrays), False)


def write_outputs(path: PathLike, arrays: Iterations) -> None:
    """Write as `write_inputs` does, except that .json is Polygraphy's format for outputs."""
    _core.write_tensors(os.fspath(path), _host_iterations(arrays), True)


def _host_iterations(arrays: Iterations) -> list[Arrays]:
    return [all_to_host(one) for one in ([arrays] if isinstance(arrays, Mapping) else arrays)]


def rereadable(inputs: InputsLike) -> InputsLike:
    return list(inputs) if isinstance(inputs, Iterator) else inputs


def to_iterations(inputs: InputsLike, model: Model, shapes: ShapesLike = None) -> list[Arrays]:
    if isinstance(inputs, str | os.PathLike):
        return _core.read_inputs([os.fspath(inputs)], model._core, to_shapes(shapes))
    return [] if inputs is None else _host_iterations(inputs)
