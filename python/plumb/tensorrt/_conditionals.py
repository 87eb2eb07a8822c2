"""Conditionals, as ONNX's If."""

from typing import Any

from plumb.tensorrt._enums import LayerType
from plumb.tensorrt._graph import ITensor, Owner
from plumb.tensorrt._regions import BoundaryLayer, EntryLayer, ExitLayer, Region
from plumb.tensorrt._translation import Operand, Translation


class IIfConditionalBoundaryLayer(BoundaryLayer):
    @property
    def conditional(self) -> "IIfConditional":
        return self._region


class IConditionLayer(IIfConditionalBoundaryLayer):
    type = LayerType.CONDITION
    _output_count = 0


class IIfConditionalInputLayer(IIfConditionalBoundaryLayer, EntryLayer):
    type = LayerType.CONDITIONAL_INPUT

    def _translate(self, to: Translation, *inputs: Any) -> Operand:
        return inputs[0]


class IIfConditionalOutputLayer(IIfConditionalBoundaryLayer, ExitLayer):
    type = LayerType.CONDITIONAL_OUTPUT


class IIfConditional(Region):
    def __init__(self, network: Owner) -> None:
        super().__init__(network, "Conditional")

    def set_condition(self, condition: ITensor) -> IConditionLayer:
        return self._add(IConditionLayer, [condition])

    def add_input(self, input: ITensor) -> IIfConditionalInputLayer:
        return self._add(IIfConditionalInputLayer, [input])

    def add_output(
        self, true_subgraph_output: ITensor, false_subgraph_output: ITensor
    ) -> IIfConditionalOutputLayer:
        return self._add(IIfConditionalOutputLayer, [true_subgraph_output, false_subgraph_output])

    def _translate(self, to: Translation) -> list[Operand]:
        conditions, exits = self._layers_of(IConditionLayer), self._layers_of(ExitLayer)
        if not conditions:
            raise to.error("its conditional has no condition; call set_condition")
        condition = to.operand(conditions[-1]._inputs[0])
        branches = {}
        for side, attribute in enumerate(("then_branch", "else_branch")):
            with to.network.subgraph() as branches[attribute], to.scope({}):
                for layer in exits:
                    to.network.output(to.operand(layer._inputs[side]).value)
        return [Operand(value) for value in to.node_with(len(exits), "If", condition, **branches)]
