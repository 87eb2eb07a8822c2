"""convert: export, build, and hold the result against the module itself."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import numpy as np
import torch
from torch.utils import _pytree as pytree

from plumb._arrays import all_to_host, to_host
from plumb.accuracy import check
from plumb.commands import build
from plumb.engine import Engine
from plumb.errors import AccuracyError, UsageError
from plumb.monitor import Monitor
from plumb.options import BuildKeywords
from plumb.torch._export import export
from plumb.torch._module import EngineModule, Signature

# How far PyTorch's own result may lie from the exact one, by the narrowest type it uses.
_PYTORCH_ERROR = {torch.bfloat16: 1e-1, torch.float16: 2e-2, torch.float32: 5e-4}


def convert(
    module: torch.nn.Module,
    example_inputs: Any,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    tolerance: float | None = None,
    dynamic_shapes: Any = None,
    verify: bool = True,
    monitor: Monitor | None = None,
    **options: Unpack[BuildKeywords],
) -> EngineModule:
    """Compile a module, as it behaves in eval mode, into one that is called in the same way.

    Args:
        example_inputs: A tensor; a tuple or list of arguments, which may be nested; or a dict of
            keyword arguments. Arguments that are not tensors are fixed at their values here.
        tolerance: Keep as much in fp32 as it takes to bound the error on the example.
        dynamic_shapes: As `torch.export.export` takes it. Without it, shapes are fixed.
        verify: Raise AccuracyError if the exported graph does not compute what the module does, or
            if the engine fails `plumb.check` on the example.
        options: Those of `plumb.build`. The device is the example's unless it is given.
    """
    args, kwargs = _arguments(example_inputs, example_kwargs)
    with _inference(module):
        expected = _run_module(module, args, kwargs) if verify else None
        exported = export(module, args, kwargs, dynamic_shapes)
    inputs = exported.signature.to_inputs(args, kwargs)
    tensors = [value for value in inputs.values() if isinstance(value, torch.Tensor)]
    device = next((str(tensor.device) for tensor in tensors if tensor.is_cuda), "cpu")
    settings: Any = {"device": device, **exported.profile, **options}
    if tolerance is not None:
        settings.update(tolerance=tolerance, inputs=inputs)
    engine = build(exported.model, monitor=monitor, **settings)
    if verify:
        types = {tensor.dtype for tensor in (*tensors, *module.parameters())} | {torch.float32}
        allowed = max(_PYTORCH_ERROR.get(dtype, 0) for dtype in types)
        wanted = _by_name(exported.signature, expected)
        _verify(engine, inputs, wanted, allowed, tolerance)
    return EngineModule(engine, exported.signature)


def _arguments(
    inputs: Any, kwargs: Mapping[str, Any] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), {**inputs, **(kwargs or {})}
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), dict(kwargs or {})


@contextlib.contextmanager
def _inference(module: torch.nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    try:
        for part, _ in modes:
            part.training = False
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    settings = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]
    before = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        yield
    finally:
        for setting, precision in zip(settings, before, strict=True):
            setting.fp32_precision = precision


def _run_module(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run on copies of the example, and refuse a module with side effects on tensors."""
    with torch.inference_mode(False), torch.no_grad(), _without_tf32():
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        leaves = [*pytree.tree_leaves((args, kwargs)), *module.buffers()]
        watched = [x for x in leaves if isinstance(x, torch.Tensor) and not x.is_inference()]
        versions = [tensor._version for tensor in watched]
        results = module(*args, **kwargs)
    if versions != [tensor._version for tensor in watched]:
        raise UsageError(
            f"{type(module).__name__} changes an input or a buffer in place, which an engine "
            "cannot do; return the new value, or pass verify=False if the change is not needed"
        )
    return results


def _by_name(signature: Signature, results: Any) -> dict[str, Any]:
    leaves = zip(signature.outputs, pytree.tree_leaves(results), strict=True)
    return {name: to_host(name, value) for (kind, name), value in leaves if kind != "constant"}


def _distance(got: Any, wanted: Any) -> float:
    """Return max|got - wanted| / max|wanted|, or for integers the share that differs."""
    if got.shape != wanted.shape:
        return np.inf
    if wanted.size == 0:
        return 0.0
    if wanted.dtype.kind != "f":
        return float(np.mean(got != wanted))
    finite = np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return np.inf
    exact = wanted[finite].astype(np.float64)
    worst = np.nan_to_num(np.abs(got[finite] - exact), nan=np.inf).max(initial=0)
    return float(worst and worst / np.abs(exact).max(initial=np.finfo(np.float64).tiny))


def _worst(outputs: dict[str, Any], wanted: dict[str, Any]) -> tuple[float, str]:
    return max((_distance(outputs[name], value), name) for name, value in wanted.items())


def _verify(
    engine: Engine,
    inputs: dict[str, Any],
    wanted: dict[str, Any],
    allowed: float,
    tolerance: float | None,
) -> None:
    """Where engine and module differ, let the float64 reference say which step is to blame."""
    if _worst(all_to_host(engine.run(inputs)), wanted)[0] <= allowed:
        return
    exact = build(engine.model, device="reference").run(all_to_host(inputs))
    distance, name = _worst(exact, wanted)
    if distance > allowed:
        raise AccuracyError(
            f"the graph that PyTorch exported is not the module: evaluated exactly, its output "
            f"{name!r} differs from the module's by {distance:.3g}, and rounding explains up to "
            f"{allowed:g}. Does forward() use randomness, Python state, or another path in export?"
        )
    if tolerance is None and not (result := check(engine, inputs)).passed:
        raise AccuracyError(
            f"the engine is inaccurate on the example; give tolerance=... to keep what is at risk "
            f"in fp32, or use verify=False and plumb.explain(converted.engine)\n{result}"
        )
