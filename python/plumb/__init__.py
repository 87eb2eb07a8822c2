"""Compile ONNX models into engines for NVIDIA GPUs and CPUs, and see how right each result is.

engine = plumb.build("model.onnx", precision="fp16")
outputs = engine.run({"image": image})
print(plumb.check(engine))
"""

from plumb import _core
from plumb.accuracy import check, explain, reduce
from plumb.cancel import cancel_when, deadline
from plumb.commands import bench, build, doctor, gpu_count, inspect, run
from plumb.context import Context, OverflowCounts, TapStatistics
from plumb.engine import Engine, load
from plumb.errors import (
    AccuracyError,
    Cancelled,
    DeviceError,
    Error,
    FileError,
    InputError,
    InternalError,
    ModelError,
    UnsupportedError,
    UsageError,
)
from plumb.files import read_tensors, write_inputs, write_outputs
from plumb.model import Model, ModelProperties, TensorInfo
from plumb.monitor import Monitor
from plumb.network import Network, Value
from plumb.options import BuildOptions
from plumb.quantization import Quantization, quantize
from plumb.results import (
    BenchResult,
    CheckResult,
    Explanation,
    Inspection,
    PrecisionSearch,
    Reduction,
    Survey,
    ToleranceSearch,
)
from plumb.sampling import SamplingCheck, SamplingMetrics

__version__ = _core.version()

__all__ = [
    "AccuracyError",
    "BenchResult",
    "BuildOptions",
    "Cancelled",
    "CheckResult",
    "Context",
    "DeviceError",
    "Engine",
    "Error",
    "Explanation",
    "FileError",
    "InputError",
    "Inspection",
    "InternalError",
    "Model",
    "ModelError",
    "ModelProperties",
    "Monitor",
    "Network",
    "PrecisionSearch",
    "Quantization",
    "Reduction",
    "SamplingCheck",
    "SamplingMetrics",
    "Survey",
    "OverflowCounts",
    "TapStatistics",
    "TensorInfo",
    "ToleranceSearch",
    "UnsupportedError",
    "UsageError",
    "Value",
    "bench",
    "build",
    "cancel_when",
    "check",
    "deadline",
    "doctor",
    "explain",
    "gpu_count",
    "inspect",
    "load",
    "quantize",
    "read_tensors",
    "reduce",
    "run",
    "write_inputs",
    "write_outputs",
]
