"""The ONNX parser."""

import os
from collections.abc import Callable
from typing import Any

from plumb.errors import Error, FileError, ModelError, UnsupportedError
from plumb.model import Model
from plumb.network import Network
from plumb.tensorrt._coverage import Closed, Flags, bytes_of
from plumb.tensorrt._enums import ErrorCode, OnnxParserFlag, Severity
from plumb.tensorrt._graph import ITensor
from plumb.tensorrt._logger import ILogger
from plumb.tensorrt._network import INetworkDefinition


class ParserError(Closed):
    def __init__(self, error: Exception) -> None:
        self._error = error

    def code(self) -> Any:
        if isinstance(self._error, UnsupportedError):
            return ErrorCode.UNSUPPORTED_NODE
        unreadable = isinstance(self._error, FileError)
        return ErrorCode.MODEL_DESERIALIZE_FAILED if unreadable else ErrorCode.INVALID_GRAPH

    def desc(self) -> str:
        return str(self._error)

    def node(self) -> int:
        """Return -1: the description names the nodes."""
        return -1

    def node_name(self) -> str:
        """Return "": the description tells where the error is."""
        return ""

    line = node
    node_operator = file = func = node_name
    __str__ = __repr__ = desc


def parse_model(model: Any, path: str | None) -> Model:
    """Parse a model's bytes. Its external data is looked for beside `path`."""
    return Model.parse(bytes_of(model, "parsing a model"), os.path.dirname(path or "") or ".")


class ErrorList(Closed):
    """An object whose methods report a failure by returning False."""

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger
        self._errors: list[ParserError] = []

    def _succeeds(self, work: Callable[[], object], *reported: type[Error]) -> bool:
        try:
            work()
        except reported as error:
            self._errors.append(ParserError(error))
            self._logger.log(Severity.ERROR, str(error))
            return False
        return True

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()


class OnnxParser(ErrorList, Flags):
    """Its flags choose among TensorRT's implementations, and have no effect."""

    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        super().__init__(logger)
        self._network = network
        self._declare(flags=1 << OnnxParserFlag.NATIVE_INSTANCENORM)

    def parse(self, model: Any, path: str | None = None) -> bool:
        return self._succeeds(lambda: self._adopt(parse_model(model, path)), FileError, ModelError)

    def parse_from_file(self, model: str) -> bool:
        return self._succeeds(lambda: self._adopt(Model.load(model)), FileError, ModelError)

    parse_with_weight_descriptors = parse

    def _adopt(self, model: Model) -> None:
        Network(model).validate()
        self._network._adopt(model)

    def get_layer_output_tensor(self, name: str, i: int) -> ITensor | None:
        return next(
            (layer.get_output(i) for layer in self._network._layers if layer.name == name), None
        )

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []
