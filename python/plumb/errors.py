"""What Plumb raises. Every message names the cause and, where there is one, the remedy."""


class Error(Exception):
    """The base of all of Plumb's exceptions."""


class UsageError(Error, ValueError):
    """An option or a call that makes no sense."""


class FileError(Error, OSError):
    """A file that cannot be read or written, or that is not what it should be."""


class ModelError(Error, ValueError):
    """A model that breaks the ONNX specification or one of Plumb's limits."""


class UnsupportedError(ModelError):
    """A valid model that uses an operator, type or attribute value that Plumb lacks."""


class InputError(Error, ValueError):
    """A wrong input name, type or shape, or a value that the model cannot take."""


class AccuracyError(Error):
    """A result that is further from the exact one than was asked for."""


class DeviceError(Error, RuntimeError):
    """The device or one of its libraries is missing, failed, or ran out of memory."""


class Cancelled(Error):
    """The work was asked to stop."""


class InternalError(Error, RuntimeError):
    """A fault in Plumb itself."""
