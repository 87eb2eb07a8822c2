"""From a module to a source graph, through torch.export and PyTorch's ONNX exporter."""

import inspect
import os
import tempfile
from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.utils import _pytree as pytree

from plumb.errors import ModelError
from plumb.model import Model
from plumb.options import Shape
from plumb.torch._module import Leaf, Signature

_OPSET = 20


@dataclass(frozen=True)
class Export:
    model: Model
    signature: Signature
    profile: dict[str, dict[str, Shape]]
    """The keywords min_shapes, opt_shapes and max_shapes."""


def export(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> Export:
    try:
        program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        onnx = torch.onnx.export(program, dynamo=True, opset_version=_OPSET, verbose=False)
    except ImportError:
        raise
    except Exception as error:
        raise ModelError(f"PyTorch cannot export {type(module).__name__}: {error}") from error
    # The weights stay mapped after their file is gone.
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, f"{type(module).__name__}.onnx")
        onnx.save(path, external_data=True)
        model = Model.load(path)

    specs = program.graph_signature
    inputs = [spec.arg for spec in specs.input_specs if spec.kind == InputKind.USER_INPUT]
    outputs = [spec.arg for spec in specs.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    signature = Signature(
        parameters=[*_positional_names(module, len(args)), *kwargs],
        arguments=pytree.tree_structure([*args, *kwargs.values()]),
        inputs=_leaves(inputs, [info.name for info in model.inputs]),
        results=program.call_spec.out_spec,
        outputs=_leaves(outputs, [info.name for info in model.outputs]),
    )
    return Export(model, signature, _profile(program, inputs, signature.inputs))


def _positional_names(module: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    names = [item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]
    return (names + [f"args[{i}]" for i in range(len(names), count)])[:count]


def _leaves(arguments: list[Any], names: list[str]) -> list[Leaf]:
    """Pair the program's arguments with the ONNX graph's, which lacks the constant ones."""
    constants = [item for item in arguments if isinstance(item, ConstantArgument)]
    if len(names) == len(arguments) - len(constants):
        skipped = constants
    elif len(names) == sum(getattr(item, "value", "") is not None for item in arguments):
        skipped = [item for item in constants if item.value is None]
    else:
        raise ModelError(f"PyTorch exported {len(names)} tensors for {len(arguments)} values")
    remaining = iter(names)
    leaves: list[Leaf] = []
    for item in arguments:
        name = None if item in skipped else next(remaining)
        if isinstance(item, ConstantArgument):
            leaves.append(("constant", item.value))
        else:
            leaves.append(("tensor" if isinstance(item, TensorArgument) else "number", name))
    return leaves


def _profile(program: Any, arguments: list[Any], leaves: list[Leaf]) -> dict[str, dict[str, Shape]]:
    """Tune for the example's shapes, and accept the range that the export is valid for."""
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    low, best, high = {}, {}, {}
    for argument, (kind, name) in zip(arguments, leaves, strict=True):
        sizes = placeholders[argument.name].meta["val"].shape if kind == "tensor" else ()
        if all(isinstance(size, int) for size in sizes):
            continue
        lows, hints, highs = zip(*(_size_range(program, size) for size in sizes), strict=True)
        best[name] = hints
        if None not in highs:
            low[name], high[name] = lows, highs
    return {"min_shapes": low, "opt_shapes": best, "max_shapes": high}


def _size_range(program: Any, size: Any) -> tuple[int, int, int | None]:
    if isinstance(size, int):
        return size, size, size
    bounds = program.range_constraints.get(size.node.expr)
    hint = int(size.node.hint)
    if bounds is None or not bounds.upper.is_Integer:
        return 1, hint, None
    # torch.export reasons as if sizes were at least 2, but its programs take 1 as well.
    return int(bounds.lower) if bounds.lower > 2 else 1, hint, int(bounds.upper)
