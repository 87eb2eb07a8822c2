"""ONNX Runtime's exceptions, and Plumb's as those."""

import contextlib
from collections.abc import Iterator

from plumb import errors


class _StatusError(errors.Error, RuntimeError):
    """ONNX Runtime raises a plain RuntimeError for IO bindings, so each of these is one too."""

    status = ""

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.status} : {super().__str__()}"


class Fail(_StatusError):
    status = "1 : FAIL"


class InvalidArgument(_StatusError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_StatusError):
    status = "3 : NO_SUCHFILE"


class RuntimeException(_StatusError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_StatusError):
    status = "7 : INVALID_PROTOBUF"


class NotImplemented(_StatusError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_StatusError):
    status = "10 : INVALID_GRAPH"


class EPFail(_StatusError):
    status = "11 : EP_FAIL"


Unsupported = NotImplemented
"""For `raise`, where ONNX Runtime's name would read as Python's constant."""

_EQUIVALENTS: dict[type[errors.Error], type[_StatusError]] = {
    errors.UsageError: InvalidArgument,
    errors.InputError: InvalidArgument,
    errors.FileError: InvalidProtobuf,
    errors.UnsupportedError: NotImplemented,
    errors.ModelError: InvalidGraph,
    errors.DeviceError: EPFail,
}


@contextlib.contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except _StatusError:
        raise
    except errors.Error as error:
        raise _EQUIVALENTS.get(type(error), Fail)(str(error)) from error
