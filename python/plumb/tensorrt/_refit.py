"""Refitting, on `plumb.Engine.with_weights`."""

from typing import Any

from plumb import _cuda
from plumb._buffer import HOST, gpu_of
from plumb.errors import FileError, InputError, ModelError
from plumb.model import Model, TensorInfo
from plumb.network import Network
from plumb.tensorrt._coverage import Closed, NotCovered, only
from plumb.tensorrt._engine import ICudaEngine
from plumb.tensorrt._enums import TensorLocation, WeightsRole
from plumb.tensorrt._logger import ILogger, LoggerMonitor
from plumb.tensorrt._parser import ErrorList, parse_model
from plumb.tensorrt._types import Weights, data_type, volume

_REPORTED = (FileError, ModelError, InputError, NotCovered)
_ROLES_OF_INPUTS = {1: WeightsRole.KERNEL, 2: WeightsRole.BIAS}


def _layer_and_role(name: str) -> tuple[str, Any] | None:
    layer, _, role = name.rpartition(" ")
    return (layer, WeightsRole[role]) if role in WeightsRole.__members__ else None


def _weights_by_role(model: Model) -> dict[tuple[str, Any], str]:
    """Return the name of the weights that each layer has in each role."""
    names, by_role = model.weights, {}
    # Layers that a script added name their weights "LAYER ROLE", or a Reshape of them.
    sources = {name: name for name in names}
    for node in Network(model).nodes:
        if node.op_type == "Reshape" and node.inputs[0] in names:
            sources[node.name] = node.inputs[0]
        elif node.op_type in ("Conv", "ConvTranspose", "Gemm"):
            for index, name in enumerate(node.inputs):
                if index in _ROLES_OF_INPUTS and name in names and not _layer_and_role(name):
                    by_role[node.name, _ROLES_OF_INPUTS[index]] = name
    for label, name in sources.items():
        if key := _layer_and_role(label):
            by_role[key] = name
    return by_role


class Refitter(Closed):
    """It needs no flag, and any weights can be refitted alone. Contexts follow the refit."""

    error_recorder = only("error_recorder", None)

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self._io = engine._io
        self._infos = engine.plumb_engine.model.weights
        self._by_role = _weights_by_role(engine.plumb_engine.model)
        self._given: dict[str, tuple[Weights, Any]] = {}
        self._declare(logger=logger, weights_validation=True, max_threads=1)

    def _info(self, name: str) -> TensorInfo:
        if name not in self._infos and f"{name}/codes" in self._infos:
            advice = "build again, with the same calibration cache"
            raise NotCovered(f"refitting {name!r}, which the INT8 or FP8 flag quantised", advice)
        if name not in self._infos:
            raise InputError(f"the engine has no weights {name!r}; get_all_weights lists them")
        return self._infos[name]

    def get_all_weights(self) -> list[str]:
        return list(self._infos)

    def get_all(self) -> tuple[list[str], list[Any]]:
        return [layer for layer, _ in self._by_role], [role for _, role in self._by_role]

    def get_missing_weights(self) -> list[str]:
        return []

    def get_missing(self) -> tuple[list[str], list[Any]]:
        return [], []

    def get_weights_prototype(self, weights_name: str) -> Weights:
        info = self._info(weights_name)
        return Weights._prototype(data_type(info.dtype), volume(info.shape))

    def set_named_weights(
        self, name: str, weights: Any, location: Any = TensorLocation.HOST
    ) -> bool:
        """The elements are read by `refit_cuda_engine`, and not now."""
        weights, count = Weights(weights), volume(self._info(name).shape)
        if weights.size != count:
            raise InputError(f"{weights.size} weights are given for {name!r}, which has {count}")
        self._given[name] = (weights, location)
        return True

    def set_weights(self, layer_name: str, role: Any, weights: Any) -> bool:
        if (layer_name, role) not in self._by_role:
            raise InputError(f"layer {layer_name!r} has no weights as {role}; get_all lists them")
        return self.set_named_weights(self._by_role[layer_name, role], weights)

    def get_named_weights(self, weights_name: str) -> Weights:
        return self._given[weights_name][0] if weights_name in self._given else Weights()

    def get_weights_location(self, weights_name: str) -> Any:
        return self._given[weights_name][1] if weights_name in self._given else TensorLocation.HOST

    def unset_named_weights(self, weights_name: str) -> bool:
        return self._given.pop(weights_name, None) is not None

    def refit_cuda_engine(self) -> bool:
        if (gpu := gpu_of(self._io.built.device)) != HOST:
            # Work on any stream may still be writing weights that are on the device.
            _cuda.synchronize(gpu)
        arrays = {
            name: weights.numpy().reshape(self._infos[name].shape)
            for name, (weights, _) in self._given.items()
        }
        self._io.set_engine(self._io.built.with_weights(arrays, monitor=LoggerMonitor(self.logger)))
        return True

    def refit_cuda_engine_async(self, stream_handle: Any) -> bool:
        return self.refit_cuda_engine()

    def release_refit_resources(self) -> None:
        self._given.clear()


class OnnxParserRefitter(ErrorList):
    """Gives a Refitter all the weights of an ONNX model with the engine's graph."""

    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        super().__init__(logger)
        self._refitter = refitter

    def refit_from_bytes(self, model: Any, path: str | None = None) -> bool:
        return self._succeeds(lambda: self._take(parse_model(model, path)), *_REPORTED)

    def refit_from_file(self, model: str) -> bool:
        return self._succeeds(lambda: self._take(Model.load(model)), *_REPORTED)

    def _take(self, model: Model) -> None:
        infos = model.weights
        for name, info in infos.items():
            if info.shape != (shape := self._refitter._info(name).shape):
                raise InputError(f"the weights {name!r} are {info.shape}, but the engine's {shape}")
        for name in infos:
            self._refitter.set_named_weights(name, model.read_weight(name))
