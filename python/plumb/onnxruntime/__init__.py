"""ONNX Runtime's Python API on Plumb. It needs no onnxruntime package.

    import plumb.onnxruntime as ort

`ort.install()` lets packages that import onnxruntime themselves run on Plumb. See
docs/onnxruntime.md.
"""

import logging
import sys
import warnings
from typing import Any

from plumb import _core
from plumb.onnxruntime import _providers
from plumb.onnxruntime._binding import IOBinding
from plumb.onnxruntime._errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from plumb.onnxruntime._metadata import ModelMetadata, NodeArg
from plumb.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from plumb.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from plumb.onnxruntime._session import InferenceSession, set_seed
from plumb.onnxruntime._value import OrtDevice, OrtValue

__version__ = "1.30.0"
"""The release of ONNX Runtime whose API this follows. Programs choose their calls by it."""

# Programs import exceptions and classes from these modules too.
_MODULE_PATHS = (
    "onnxruntime",
    "onnxruntime.capi",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
)
_MODULE = sys.modules[__name__]
capi = _pybind_state = onnxruntime_pybind11_state = onnxruntime_inference_collection = _MODULE
sys.modules.update({f"plumb.{path}": _MODULE for path in _MODULE_PATHS})


def install(**options: Any) -> None:
    """Make every later `import onnxruntime` in this process give this module.

    `options` are keywords of `plumb.build` for every later session. They win over the session's
    providers, so `install(device="cuda")` moves a package that asks for the CPU to the GPU.
    """
    _providers.set_overrides(options)
    if sys.modules.get("onnxruntime") not in (None, _MODULE):
        warnings.warn(
            "onnxruntime is already imported, and the modules that imported it still use it; "
            "call plumb.onnxruntime.install() before importing them",
            stacklevel=2,
        )
    sys.modules.update(dict.fromkeys(_MODULE_PATHS, _MODULE))


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Plumb {_core.version()}"


def set_default_logger_severity(severity: int, /) -> None:
    """Set the level of the logger "plumb": 0 is verbose, and 4 is fatal errors alone."""
    levels = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)
    if severity not in range(len(levels)):
        raise InvalidArgument(f"the severity is {severity}, not one of 0 to 4")
    logging.getLogger("plumb").setLevel(levels[severity])


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Do nothing: Plumb has one level of verbose messages."""


def disable_telemetry_events() -> None:
    """Do nothing: Plumb has no telemetry."""


enable_telemetry_events = disable_telemetry_events


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Do nothing: Plumb finds CUDA's libraries when it needs them."""


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"plumb.onnxruntime does not cover {name}; docs/onnxruntime.md lists what it does"
    )
