"""Loops, as ONNX's Loop."""

from typing import Any

import numpy as np

from plumb.network import Subgraph
from plumb.tensorrt._enums import LayerType, LoopOutput, TripLimit
from plumb.tensorrt._graph import ITensor, Owner
from plumb.tensorrt._regions import BoundaryLayer, EntryLayer, ExitLayer, Region
from plumb.tensorrt._translation import Operand, Translation
from plumb.tensorrt._types import PLUMB_TYPES


class ILoopBoundaryLayer(BoundaryLayer):
    @property
    def loop(self) -> "ILoop":
        return self._region

    def _expect_query(self, to: Translation) -> None:
        """Outside its loop, an entry stands for the first trip, which serves to tell shapes."""
        if not to.shapes_only:
            raise to.error("its result is used outside its loop; use loop.add_loop_output")


class ITripLimitLayer(ILoopBoundaryLayer):
    type = LayerType.TRIP_LIMIT
    _output_count = 0


class IRecurrenceLayer(ILoopBoundaryLayer, EntryLayer):
    """Gives input 0 on the first trip, and then what input 1 was on the trip before."""

    type = LayerType.RECURRENCE
    _max_inputs = 2

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        self._expect_query(to)
        return inputs[0]


class IIteratorLayer(ILoopBoundaryLayer, EntryLayer):
    type = LayerType.ITERATOR

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        self._expect_query(to)
        return self._item(to, inputs[0], 0)

    def _item(self, to: Translation, x: Operand, trip: Any, *, clamp: bool = False) -> Operand:
        if clamp:
            last = to.node("Sub", to.node("Gather", to.node("Shape", x), self.axis), 1)
            trip = to.node("Min", trip, last)
        position = to.node("Sub", -1, trip) if self.reverse else trip
        return Operand(to.node("Gather", x, position, axis=self.axis), x.dtype, x.rank - 1)


class ILoopOutputLayer(ILoopBoundaryLayer, ExitLayer):
    """Input 1 is the length of a concatenation, which is padded with zeros to reach it."""

    type = LayerType.LOOP_OUTPUT
    _max_inputs = 2

    def _arranged(self, to: Translation, stacked: Operand, count: ITensor | None) -> Operand:
        """Take the values of all trips, along axis 0."""
        if self.kind == LoopOutput.REVERSE:
            stacked = to.like("Slice", stacked, [-1], [np.iinfo(np.int64).min], [0], [-1])
        length = self.get_input(1)
        if length is not None and length is not count:
            wanted = to.node("Reshape", to.int64(to.operand(length)), [1])
            missing = to.node("Sub", wanted, to.node("Shape", stacked, end=1))
            stacked = to.like("Pad", stacked, to.node("Concat", [0], missing, axis=0), None, [0])
            sizes = to.node("Concat", wanted, to.node("Shape", stacked, start=1), axis=0)
            stacked = to.like("Reshape", stacked, sizes)
        order = list(range(1, stacked.rank))
        order.insert(self.axis % stacked.rank, 0)
        return to.like("Transpose", stacked, perm=order)


class ILoop(Region):
    def __init__(self, network: Owner) -> None:
        super().__init__(network, "Loop")

    def add_trip_limit(self, tensor: ITensor, kind: Any) -> ITripLimitLayer:
        return self._add(ITripLimitLayer, [tensor], kind=kind)

    def add_recurrence(self, initial_value: ITensor) -> IRecurrenceLayer:
        return self._add(IRecurrenceLayer, [initial_value])

    def add_iterator(self, tensor: ITensor, axis: int = 0, reverse: bool = False) -> IIteratorLayer:
        return self._add(IIteratorLayer, [tensor], axis=axis, reverse=reverse)

    def add_loop_output(self, tensor: ITensor, kind: Any, axis: int = 0) -> ILoopOutputLayer:
        return self._add(ILoopOutputLayer, [tensor], kind=kind, axis=axis)

    def _limit(self, kind: Any) -> ITensor | None:
        limits = (layer for layer in self._layers_of(ITripLimitLayer) if layer.kind == kind)
        return next((layer._inputs[0] for layer in limits), None)

    def _translate(self, to: Translation) -> list[Operand]:
        count, condition = self._limit(TripLimit.COUNT), self._limit(TripLimit.WHILE)
        if count is None and condition is None:
            raise to.error("its loop has no trip limit; call add_trip_limit")
        recurrences, exits = self._layers_of(IRecurrenceLayer), self._layers_of(ExitLayer)
        collected = [layer for layer in exits if layer.kind != LoopOutput.LAST_VALUE]
        initial = [to.operand(layer._inputs[0]) for layer in recurrences]
        trips = count and to.node("Squeeze", to.int64(to.operand(count)))
        goes_on = condition and self._condition_before(to, 0, initial)
        body, items = self._body(to, initial, [layer._inputs[0] for layer in collected])
        values = to.node_with(len(initial + items), "Loop", trips, goes_on, *initial, body=body)

        last_values = {layer._outputs[0]: v for layer, v in zip(recurrences, values, strict=False)}
        results = {}
        for layer, item, value in zip(collected, items, values[len(initial) :], strict=True):
            stacked = Operand(value, item.dtype, item.rank + 1)
            results[layer] = layer._arranged(to, stacked, None if condition else count)
        for layer in (layer for layer in exits if layer not in results):
            if layer._inputs[0] not in last_values:
                raise to.error("LAST_VALUE takes the output of one of the loop's recurrences")
            results[layer] = Operand(last_values[layer._inputs[0]])
        return [results[layer] for layer in exits]

    def _body(
        self, to: Translation, initial: list[Operand], collected: list[ITensor]
    ) -> tuple[Subgraph, list[Operand]]:
        """Return the body, and what one trip gives for each tensor that is collected."""
        network, recurrences = to.network, self._layers_of(IRecurrenceLayer)
        if any(layer.get_input(1) is None for layer in recurrences):
            raise to.error("a recurrence of its loop has no next value; call set_input(1, ...)")
        with network.subgraph() as body:
            trip, goes_on = network.input("", "int64", []), network.input("", "bool", [])
            state = [
                Operand(network.input("", PLUMB_TYPES[x.dtype], x.value.shape), x.dtype, x.rank)
                for x in initial
            ]
            with to.scope(self._entries(to, trip, state)):
                following = [
                    to.cast(to.operand(layer._inputs[1]), x.dtype)
                    for layer, x in zip(recurrences, state, strict=True)
                ]
                items = [to.operand(tensor) for tensor in collected]
                # Types and ranks can be inferred only while the body is open.
                items = [Operand(item.value, item.dtype, item.rank) for item in items]
            if self._limit(TripLimit.WHILE):
                goes_on = self._condition_before(to, to.node("Add", trip, 1), following)
            for value in (goes_on, *(operand.value for operand in following + items)):
                network.output(value)
        return body, items

    def _condition_before(self, to: Translation, trip: Any, state: list[Operand]) -> Any:
        """TensorRT tests before a trip, and ONNX after the one before, even if that is the last."""
        condition = self._limit(TripLimit.WHILE)
        assert condition is not None
        with to.scope(self._entries(to, trip, state, clamp=True)):
            return to.node("Squeeze", to.operand(condition))

    def _entries(
        self, to: Translation, trip: Any, state: list[Operand], *, clamp: bool = False
    ) -> dict[ITensor, Operand]:
        carried = (layer._outputs[0] for layer in self._layers_of(IRecurrenceLayer))
        return dict(zip(carried, state, strict=True)) | {
            layer._outputs[0]: layer._item(to, to.operand(layer._inputs[0]), trip, clamp=clamp)
            for layer in self._layers_of(IIteratorLayer)
        }
