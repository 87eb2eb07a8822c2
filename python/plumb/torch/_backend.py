"""The torch.compile backend."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from plumb.torch._convert import convert


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compile a graph for inference. `options` are the keywords of `convert`."""
    return _CompiledGraph(graph, example_inputs, options or {})


def _is_weight(value: Any) -> bool:
    is_static = getattr(value, "_dynamo_static_input_type", None) is not None
    return isinstance(value, torch.nn.Parameter) or is_static


def _symbol(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else None


class _CompiledGraph:
    """Dynamo passes weights, sizes and data alike as arguments, but only the data are inputs here.

    Weights become constants, so that they can be folded and packed, and sizes are read off the
    data. A call with other weights, or other values of the remaining numbers, builds again.
    """

    def __init__(
        self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]
    ) -> None:
        self._graph = graph
        self._options = options
        traced = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
        tensors = [i for i, value in enumerate(examples) if isinstance(value, torch.Tensor)]
        self._data = [i for i in tensors if not _is_weight(examples[i])] or tensors
        self._weights = [i for i in tensors if i not in self._data]
        self._dynamic = [
            {axis: torch.export.Dim.AUTO for axis, n in enumerate(traced[i].shape) if _symbol(n)}
            for i in self._data
        ]
        places = {
            _symbol(size): (position, axis)
            for position, i in enumerate(self._data)
            for axis, size in enumerate(traced[i].shape)
            if _symbol(size) is not None
        }
        numbers = [i for i in range(len(examples)) if i not in tensors]
        self._sizes = {
            i: places[_symbol(traced[i])] for i in numbers if _symbol(traced[i]) in places
        }
        self._numbers = [i for i in numbers if i not in self._sizes]
        self._built: dict[tuple[Any, ...], tuple[list[int], Any, Any]] = {}

    def __call__(self, *args: Any) -> Any:
        weights = [args[i] for i in self._weights]
        key = (*map(id, weights), *(args[i] for i in self._numbers))
        versions = [0 if weight.is_inference() else weight._version for weight in weights]
        data = tuple(args[i] for i in self._data)
        if key not in self._built or self._built[key][0] != versions:
            dynamic = (tuple(self._dynamic),) if any(self._dynamic) else None
            bound = _BoundGraph(self._graph, args, self._data, self._sizes)
            module = convert(bound, data, dynamic_shapes=dynamic, **self._options)
            # Holding the weights keeps their ids from being reused.
            self._built[key] = (versions, module, weights)
        return self._built[key][1](*data)


class _BoundGraph(torch.nn.Module):
    def __init__(
        self,
        graph: torch.fx.GraphModule,
        args: Sequence[Any],
        data: list[int],
        sizes: dict[int, tuple[int, int]],
    ) -> None:
        super().__init__()
        self.graph, self.data, self.sizes = graph, data, sizes
        self.numbers = [None if isinstance(value, torch.Tensor) else value for value in args]
        for index, value in enumerate(args):
            if isinstance(value, torch.Tensor) and index not in data:
                self.register_buffer(f"weight_{index}", value.detach())

    def forward(self, *data: torch.Tensor) -> Any:
        args = [getattr(self, f"weight_{i}", number) for i, number in enumerate(self.numbers)]
        for index, tensor in zip(self.data, data, strict=True):
            args[index] = tensor
        for index, (position, axis) in self.sizes.items():
            args[index] = data[position].shape[axis]
        return self.graph(*args)
