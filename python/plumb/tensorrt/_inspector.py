"""The engine inspector. A layer of an engine is one of Plumb's kernels."""

import json
from typing import Any

from plumb.tensorrt._coverage import Closed
from plumb.tensorrt._enums import LayerInformationFormat
from plumb.tensorrt._io_tensors import IoTensors


def layer_name(kernel: Any) -> str:
    """Name a kernel as TensorRT names fused layers."""
    return " + ".join(kernel.sources) or kernel.name


class EngineInspector(Closed):
    """With an `execution_context`, it tells of the tactics for that context's shapes."""

    def __init__(self, io: IoTensors) -> None:
        self._io = io
        self._declare(execution_context=None)

    def _layers(self) -> list[dict[str, str]]:
        known = self.execution_context._shapes if self.execution_context else {}
        shapes = {name: shape for name, shape in known.items() if -1 not in shape}
        return [
            {
                "Name": layer_name(kernel),
                "LayerType": kernel.kind,
                "Precision": kernel.precision,
                "TacticName": kernel.tactic,
                "Metadata": "".join(f"[ONNX Layer: {node}]" for node in kernel.sources),
            }
            for kernel in self._io.built.inspect(shapes).kernels
        ]

    def get_layer_information(self, layer_index: int, format: Any) -> str:
        layer = self._layers()[layer_index]
        return (
            json.dumps(layer, indent=2) if format == LayerInformationFormat.JSON else _line(layer)
        )

    def get_engine_information(self, format: Any) -> str:
        layers, names = self._layers(), self._io.names
        if format == LayerInformationFormat.JSON:
            return json.dumps({"Layers": layers, "Bindings": names}, indent=2)
        return "\n".join(["Layers:", *map(_line, layers), "", "Bindings:", *names, ""])


def _line(layer: dict[str, str]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in layer.items())
