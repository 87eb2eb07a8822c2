"""What loops and conditionals share.

A script adds their layers to the network like any others. Only *boundary layers* mark where a
region begins and ends, so its inside is whatever the layers at its exits need.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from plumb.tensorrt._coverage import Closed
from plumb.tensorrt._graph import ILayer, ITensor, Owner
from plumb.tensorrt._translation import Operand, Translation


class Region(Closed):
    """A loop or a conditional."""

    def __init__(self, network: Owner, kind: str) -> None:
        self._network = network
        self._boundary: list[BoundaryLayer] = []
        self._declare(name=f"(Unnamed {kind}* {network.num_layers})")

    def _add(self, kind: Any, inputs: Sequence[ITensor], /, **settings: Any) -> Any:
        layer = self._network._add(kind, inputs, **settings)
        layer._region = self
        self._boundary.append(layer)
        return layer

    def _layers_of(self, kind: Any) -> list[Any]:
        return [layer for layer in self._boundary if isinstance(layer, kind)]

    def _reads(self) -> list[ITensor]:
        return [tensor for layer in self._boundary for tensor in layer._inputs if tensor]

    def _invariants(self, to: Translation) -> list[ITensor]:
        """Return what the region reads that no entry leads to, and that is computed outside."""
        entries = [layer._outputs[0] for layer in self._layers_of(EntryLayer)]
        readers: dict[ITensor, list[ITensor]] = defaultdict(list)
        stack, seen = self._reads(), set(entries)
        while stack:
            tensor = stack.pop()
            if tensor._layer and tensor not in seen and tensor not in to.operands:
                seen.add(tensor)
                for source in filter(None, tensor._layer._reads()):
                    readers[source].append(tensor)
                    stack.append(source)
        inside: dict[ITensor, None] = {}
        stack = list(entries)
        while stack:
            if (tensor := stack.pop()) not in inside:
                inside[tensor] = None
                stack += readers[tensor]
        read_inside = [source for source, users in readers.items() if inside.keys() & users]
        return [tensor for tensor in (*self._reads(), *read_inside) if tensor not in inside]

    def _translate(self, to: Translation) -> list[Operand]:
        """Return a result for each ExitLayer."""
        raise NotImplementedError


class BoundaryLayer(ILayer):
    _region: Any

    def _reads(self) -> Sequence[ITensor]:
        # A region is translated whole, so it stands wherever any of its parts must.
        return self._region._reads()


class EntryLayer(BoundaryLayer):
    """Its output is inside the region. Input 0 is outside."""

    def _operands_needed(self, to: Translation) -> Sequence[ITensor | None]:
        return self._inputs[:1]


class ExitLayer(BoundaryLayer):
    """Its output is outside the region."""

    def _operands_needed(self, to: Translation) -> Sequence[ITensor | None]:
        return self._region._invariants(to)

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        exits = self._region._layers_of(ExitLayer)
        for layer, result in zip(exits, self._region._translate(to), strict=True):
            to.operands[layer._outputs[0]] = result
        return to.operands[self._outputs[0]]
