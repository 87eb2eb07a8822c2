"""What happens when a script reaches for a part of TensorRT that is not here."""

import re
from typing import Any

from plumb.errors import UsageError

_ADVICE = {
    "int8|calib|dynamic_range|quantiz|fp8|int4": (
        "Plumb does not calibrate or quantise. For speed within a bound on the error, use "
        "plumb.build(model, precision='fp16', tolerance=..., inputs=...)"
    ),
    "plugin": "write a custom operator, and give its library as plumb.build(operators=...)",
    "refit": "build the engine again from the new weights",
    "profiler": "use plumb.bench(engine.plumb_engine, profile=True)",
    "inspector": "use engine.plumb_engine.inspect()",
    "debug": "use engine.plumb_engine.run(inputs, taps=[...])",
    "tactic|algorithm": "use plumb.build(disable=..., timing_cache=...)",
    "dla": "Plumb runs on NVIDIA GPUs and on CPUs only",
    "uff|caffe": "export the model to ONNX, and read it with OnnxParser",
    "^add_|layer$": "plumb.Network takes any ONNX operator; or export the model to ONNX",
}
_GENERAL_ADVICE = "use plumb.build(...) and engine.run(...); docs/tensorrt.md lists what is covered"


class NotCovered(UsageError):
    """A part of TensorRT that plumb.tensorrt lacks."""

    def __init__(self, what: str) -> None:
        name = what.rpartition(".")[2].lower()
        matches = (text for pattern, text in _ADVICE.items() if re.search(pattern, name))
        super().__init__(f"plumb.tensorrt does not cover {what}: {next(matches, _GENERAL_ADVICE)}")


class MissingName(NotCovered, AttributeError):
    """The kind that `hasattr` takes for a missing attribute."""


class Closed:
    """An object that can be neither asked nor told what it does not know.

    So a setting that would have no effect is an error. Like TensorRT's, it works with `with`.
    """

    def __getattr__(self, name: str) -> Any:
        raise MissingName(f"{type(self).__name__}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name.startswith("_") or name in vars(self) or hasattr(type(self), name)):
            raise MissingName(f"{type(self).__name__}.{name}")
        super().__setattr__(name, value)

    def _declare(self, **settings: Any) -> None:
        vars(self).update(settings)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        pass
