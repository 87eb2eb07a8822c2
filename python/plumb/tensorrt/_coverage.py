"""What happens when a script reaches for a part of TensorRT that is not here."""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Any

from plumb.errors import UsageError

_ADVICE = {
    "dynamic_?quantiz": "use plumb.build(model, weights='int4'), or export Q/DQ nodes",
    "plugin|creator": "write a custom operator, and give its library as plumb.build(operators=...)",
    "debug": "use engine.plumb_engine.run(inputs, taps=[...])",
    "tactic|algorithm": "use plumb.build(disable=..., timing_cache=...)",
    "allocator": "Plumb allocates its own memory; only outputs take an allocator",
    "recorder": "Plumb raises its errors, as plumb.Error",
    "dla": "Plumb runs on NVIDIA GPUs and on CPUs only",
    "uff|caffe": "export the model to ONNX, and read it with OnnxParser",
    "^add_|layer$": "plumb.Network takes any ONNX operator; or export the model to ONNX",
}
_GENERAL_ADVICE = "use plumb.build(...) and engine.run(...); docs/tensorrt.md lists what is covered"


class NotCovered(UsageError):
    """A part of TensorRT that plumb.tensorrt lacks."""

    def __init__(self, what: str, advice: str = "") -> None:
        name = what.rpartition(".")[2].lower()
        matches = (text for pattern, text in _ADVICE.items() if re.search(pattern, name))
        advice = advice or next(matches, _GENERAL_ADVICE)
        super().__init__(f"plumb.tensorrt does not cover {what}: {advice}")


class MissingName(NotCovered, AttributeError):
    """The kind that `hasattr` takes for a missing attribute."""


class MissingOverload(NotCovered, TypeError):
    """The kind for a known call with other arguments, for which TensorRT raises TypeError."""


def checks_arguments(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method raise MissingOverload where it fails on arguments that do not fit it."""

    @functools.wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except (TypeError, AttributeError):
            signature = inspect.signature(method)
            if mismatch := _mismatch(signature, arguments, keywords):
                takes = ", ".join(list(signature.parameters)[1:])
                what = f"{method.__qualname__} with these arguments"
                raise MissingOverload(what, f"{mismatch}; it takes ({takes})") from None
            raise

    return checked


def _mismatch(signature: inspect.Signature, arguments: Any, keywords: Any) -> str | None:
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as error:
        return str(error)
    for name, value in bound.arguments.items():
        wanted = signature.parameters[name].annotation
        if type(wanted) is type and issubclass(wanted, Closed) and not isinstance(value, wanted):
            return f"{name} is of type {type(value).__name__}, not {wanted.__name__}"
    return None


def with_keyword(function: Callable[..., Any], **names: str) -> Callable[..., Any]:
    """Let a function take TensorRT's keywords too, as in `binding="name"`."""

    @functools.wraps(function)
    def renamed(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{names.get(key, key): v for key, v in keywords.items()})

    return renamed


def address_of(memory: Any) -> int:
    """Take an integer, None, or an allocation that converts to its address, such as PyCUDA's."""
    try:
        return 0 if memory is None else int(memory)
    except (TypeError, ValueError):
        advice = "give an integer, such as tensor.data_ptr() or array.ctypes.data"
        raise MissingOverload(f"{type(memory).__name__} as an address", advice) from None


def bytes_of(data: Any, what: str) -> bytes:
    # `bytes` would take a number as a length, and a path as its name.
    if not isinstance(data, int | os.PathLike):
        with contextlib.suppress(TypeError):
            return bytes(data)
    raise MissingOverload(f"{what} from {type(data).__name__}", "give the file's bytes")


class Scoped:
    """Like TensorRT's objects, it works with `with`."""

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class Closed(Scoped):
    """An object that raises NotCovered for an attribute or an argument that it does not have.

    So a script cannot set something that would silently have no effect.
    """

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
                setattr(cls, name, checks_arguments(member))

    def __getattr__(self, name: str) -> Any:
        raise MissingName(f"{type(self).__name__}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name.startswith("_") or name in vars(self) or hasattr(type(self), name)):
            raise MissingName(f"{type(self).__name__}.{name}")
        super().__setattr__(name, value)

    def _declare(self, **settings: Any) -> None:
        vars(self).update(settings)


class Flags(Closed):
    """An object with a bit for each member of an enumeration, in `flags`."""

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> int(flag) & 1)


def only(name: str, value: Any) -> Any:
    """Make a setting that takes no value but its default."""

    def refuse_others(self: Any, wanted: Any) -> None:
        if wanted != value:
            raise NotCovered(f"{type(self).__name__}.{name}")

    return property(lambda self: value, refuse_others)


@functools.cache
def uncovered_class(name: str) -> type:
    """Make a class that a script may subclass or name in annotations, but that nothing takes."""

    def construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        if type(self) is made:
            raise NotCovered(name)

    made = type(name, (), {"__init__": construct})
    return made
