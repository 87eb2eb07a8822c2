"""The options of a session and of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from plumb.model import Model
from plumb.network import Network
from plumb.onnxruntime._errors import InvalidArgument, Unsupported
from plumb.onnxruntime._value import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgument(f"no configuration entry has the key {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    """The fields after `optimized_model_filepath` tune ONNX Runtime alone, and have no effect."""

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)
    _weights: dict[str, OrtValue] = field(default_factory=dict)
    _providers: list[tuple[str, dict[str, Any]]] = field(default_factory=list)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes[name] = size

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        self._weights[name] = value

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue], /
    ) -> None:
        self._weights.update(zip(names, values, strict=True))

    def add_provider(self, name: str, options: Mapping[str, Any], /) -> None:
        self._providers.append((name, dict(options)))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        raise Unsupported("Plumb reads no denotations; use add_free_dimension_override_by_name")

    def register_custom_ops_library(self, path: str, /) -> None:
        raise Unsupported(
            f"Plumb cannot load {path!r}, a library of ONNX Runtime's operators; write them as "
            "Plumb's custom operators, and give that library as the provider option 'operators'"
        )

    def _applied_to(self, model: Model) -> Model:
        """Return the model with these options' weights and fixed sizes; itself without any."""
        if self._weights:
            model = model.with_weights({k: value.numpy() for k, value in self._weights.items()})
        resized = [info for info in model.inputs if self._sizes.keys() & set(info.dim_names)]
        if not resized:
            return model
        network = Network(model)
        for info in resized:
            sizes = zip(info.shape, info.dim_names, strict=True)
            shape = [self._sizes.get(name, name) if name else size for size, name in sizes]
            network.input(info.name, info.dtype, shape)
        return network.to_model()


@dataclass(slots=True, eq=False)
class RunOptions:
    """`terminate` stops the runs that use these options. The other fields have no effect."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)
