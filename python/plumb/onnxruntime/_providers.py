"""Execution providers and their options, as keywords of `plumb.build`."""

import contextlib
import inspect
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from plumb.commands import build, gpu_count
from plumb.errors import UsageError
from plumb.onnxruntime._errors import Unsupported
from plumb.options import BuildKeywords

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions = Sequence[Mapping[Any, Any]] | None

_BUILD_KEYWORDS = {*BuildKeywords.__annotations__, *inspect.getfullargspec(build).kwonlyargs}
# Of those that are on, the last wins.
_PRECISION_SWITCHES = {"use_tf32": "tf32", "trt_bf16_enable": "bf16", "trt_fp16_enable": "fp16"}
_PROFILE_OPTIONS = {
    f"trt_profile_{kind}_shapes": f"{kind}_shapes" for kind in ("min", "opt", "max")
}
_ONNX_RUNTIME_OPTION = re.compile(
    "(trt|cudnn|gpu|tunable_op|enable|use|do_copy|arena|default_memory|prefer|fuse|sdpa|has_user|"
    "user)_.*|device_id"
)

_overrides: dict[str, Any] = {}


def set_overrides(keywords: Mapping[str, Any]) -> None:
    if unknown := keywords.keys() - _BUILD_KEYWORDS:
        known = ", ".join(sorted(_BUILD_KEYWORDS))
        raise UsageError(f"there is no build option {min(unknown)!r}; there are {known}")
    _overrides.clear()
    _overrides.update(keywords)


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_available_providers() -> list[str]:
    return get_all_providers() if gpu_count() else [CPU]


def get_device() -> str:
    return "GPU" if gpu_count() else "CPU"


@dataclass
class ProviderChoice:
    """The first available provider of a session's list, which runs the whole model."""

    name: str | None
    """None where the session names no providers."""
    options: Mapping[str, Any]

    @property
    def stream(self) -> int:
        return int(self.options.get("user_compute_stream", 0))

    def build_keywords(self) -> dict[str, Any]:
        options = {key: _parsed(value) for key, value in self.options.items()}
        keywords: dict[str, Any] = {}
        if self.name:
            gpu = int(options.get("device_id", 0))
            keywords["device"] = "cpu" if self.name == CPU else f"cuda:{gpu}"
        for switch, precision in _PRECISION_SWITCHES.items():
            if options.get(switch):
                keywords["precision"] = precision
        if options.get("trt_int8_enable") and options.get("trt_int8_calibration_table_name"):
            raise Unsupported(
                "Plumb reads no calibration table; give the provider options precision='int8' and "
                "inputs=<data to calibrate on>"
            )
        for key, value in options.items():
            if key in _BUILD_KEYWORDS or key in _PROFILE_OPTIONS:
                keywords[_PROFILE_OPTIONS.get(key, key)] = value
            elif not _ONNX_RUNTIME_OPTION.fullmatch(key):
                warnings.warn(f"the provider option {key!r} is unknown and ignored", stacklevel=4)
        return keywords | _overrides

    def providers_for(self, device: str) -> list[str]:
        """Return what ONNX Runtime would list for an engine on this device."""
        if not device.startswith("cuda"):
            return [CPU]
        return [TENSORRT, CUDA, CPU] if self.name == TENSORRT else [CUDA, CPU]


def _parsed(value: Any) -> Any:
    """ONNX Runtime's options are text, so "1", "False" and "1e-3" stand for their values."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return json.loads(value.lower() if value in ("True", "False") else value)
    return value


def _pairs(providers: Providers, options: ProviderOptions) -> list[tuple[str, Mapping[Any, Any]]]:
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError("'providers' must be a list of names or of (name, options) pairs")
    if options and len(options) != len(providers):
        raise ValueError("'provider_options' must have a dict for each of 'providers'")
    pairs: list[Any] = [(item, {}) if isinstance(item, str) else item for item in providers]
    if options:
        pairs = list(zip(providers, options, strict=True))
    for pair in pairs:
        if not (len(pair) == 2 and isinstance(pair[0], str) and isinstance(pair[1], Mapping)):
            raise ValueError(f"{pair!r} is not a provider's name with a dict of options")
    return pairs


def choose_provider(providers: Providers, options: ProviderOptions) -> ProviderChoice:
    """Skip unavailable providers with a warning, and end at the CPU, as ONNX Runtime does."""
    if not providers:
        return ProviderChoice(None, options[0] if options else {})
    for name, settings in _pairs(providers, options):
        # Asking for GPUs starts CUDA, which a process that forks later must not do needlessly.
        if name == CPU or name in (available := get_available_providers()):
            return ProviderChoice(name, settings)
        warnings.warn(
            f"the provider {name!r} is not available; there are {', '.join(available)}",
            stacklevel=4,
        )
    return ProviderChoice(CPU, {})
