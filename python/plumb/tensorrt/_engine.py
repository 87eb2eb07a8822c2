"""Engines, and the runtime that loads them."""

from typing import Any

from plumb.engine import Engine, load
from plumb.errors import UsageError
from plumb.tensorrt._context import IExecutionContext
from plumb.tensorrt._coverage import Closed, Flags, bytes_of, only, with_keyword
from plumb.tensorrt._enums import (
    EngineCapability,
    HardwareCompatibilityLevel,
    ProfilingVerbosity,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)
from plumb.tensorrt._inspector import EngineInspector
from plumb.tensorrt._io_tensors import Binding, IoTensors
from plumb.tensorrt._logger import ILogger, Logger, LoggerMonitor
from plumb.tensorrt._plugins import IPluginRegistry
from plumb.tensorrt._streams import IStreamReader, IStreamReaderV2, read_all
from plumb.tensorrt._types import PLUMB_TYPES, DataType, Dims, IHostMemory, data_type


class ISerializationConfig(Flags):
    """Its flags have no effect: an engine file always holds its weights."""

    def __init__(self) -> None:
        self._declare(flags=0)


class IRuntimeConfig(Closed):
    """The strategy has no effect: a context always allocates its own memory."""

    _strategy: Any = None

    def set_execution_context_allocation_strategy(self, strategy: Any = None) -> None:
        self._strategy = strategy

    def get_execution_context_allocation_strategy(self) -> Any:
        return self._strategy


class ICudaEngine(Closed):
    """`plumb_engine` is the plumb.Engine inside, for plumb.check, explain and bench."""

    name = "Unnamed Network 0"
    num_optimization_profiles = 1
    num_aux_streams = streamable_weights_size = tactic_sources = 0
    refittable = True
    engine_capability = EngineCapability.STANDARD
    hardware_compatibility_level = HardwareCompatibilityLevel.NONE
    profiling_verbosity = ProfilingVerbosity.DETAILED
    error_recorder = only("error_recorder", None)

    def __init__(self, engine: Engine, logger: ILogger | None = None) -> None:
        self._io = IoTensors(engine, logger or Logger())

    @property
    def plumb_engine(self) -> Engine:
        return self._io.built

    @property
    def plumb_index_type(self) -> DataType | None:
        """The type of every int64 input and output, or None to go by each one's buffer."""
        chosen = self._io.index_types.chosen
        return data_type(chosen) if chosen else None

    @plumb_index_type.setter
    def plumb_index_type(self, dtype: DataType | None) -> None:
        if dtype not in (None, DataType.INT32, DataType.INT64):
            raise UsageError(f"plumb_index_type is {dtype}, not trt.int32, trt.int64 or None")
        self._io.index_types.chosen = None if dtype is None else PLUMB_TYPES[dtype]

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return bool(self._io.batch_axes)

    @property
    def num_io_tensors(self) -> int:
        return len(self._io.names)

    @property
    def num_layers(self) -> int:
        return len(self.plumb_engine.inspect().kernels)

    @property
    def device_memory_size(self) -> int:
        memory = self.plumb_engine.inspect().memory
        return int(memory.arena_bytes + memory.workspace_bytes)

    device_memory_size_v2 = device_memory_size

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        return self.device_memory_size

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    def __len__(self) -> int:
        return len(self._io.names)

    def __getitem__(self, binding: Binding) -> Any:
        by_name = isinstance(binding, str)
        return self.get_binding_index(binding) if by_name else self._io.names[int(binding)]

    def get_tensor_name(self, index: int) -> str:
        return self._io.names[index]

    def get_tensor_shape(self, name: Binding) -> Dims:
        return Dims(self._io.info(name).shape[self._io.batch_axes :])

    def get_tensor_dtype(self, name: Binding) -> DataType:
        self._io.index_types.told.add(self._io.info(name).name)
        return data_type(self._io.dtype(name))

    def get_tensor_mode(self, name: str) -> Any:
        if name not in self._io.infos:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if name in self._io.input_names else TensorIOMode.OUTPUT

    def get_tensor_location(self, name: Binding) -> Any:
        return TensorLocation.DEVICE

    def get_tensor_format(self, name: Binding, profile_index: int = 0) -> Any:
        return TensorFormat.LINEAR

    def get_tensor_format_desc(self, name: Binding, profile_index: int = 0) -> str:
        return f"Row major linear {self._io.dtype(name).upper()} format"

    def get_tensor_vectorized_dim(self, name: Binding, profile_index: int = 0) -> int:
        return -1

    def get_tensor_components_per_element(self, name: Binding, profile_index: int = 0) -> int:
        return 1

    def get_tensor_bytes_per_component(self, name: Binding, profile_index: int = 0) -> int:
        return int(self.get_tensor_dtype(name).itemsize)

    def is_shape_inference_io(self, name: Binding) -> bool:
        return False

    is_debug_tensor = is_shape_binding = is_shape_inference_io

    def get_tensor_profile_shape(self, name: Binding, profile_index: int) -> list[Dims]:
        info, options = self._io.info(name), self.plumb_engine.options
        profile = (options.min_shapes, options.opt_shapes, options.max_shapes)
        return [
            Dims(shapes.get(info.name, info.shape)[self._io.batch_axes :]) for shapes in profile
        ]

    def create_execution_context(
        self, strategy: Any = None, *, runtime_config: Any = None
    ) -> IExecutionContext:
        return IExecutionContext(self)

    create_execution_context_without_device_memory = create_execution_context

    def create_runtime_config(self) -> IRuntimeConfig:
        return IRuntimeConfig()

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector(self._io)

    def create_serialization_config(self) -> ISerializationConfig:
        return ISerializationConfig()

    def serialize(self) -> IHostMemory:
        """Return a Plumb engine file."""
        return IHostMemory(self.plumb_engine.serialize())

    def serialize_with_config(self, config: ISerializationConfig) -> IHostMemory:
        return self.serialize()

    # The calls from here on were removed in release 10.

    @property
    def max_batch_size(self) -> int:
        shapes = self.plumb_engine.options.max_shapes
        return shapes[self._io.names[0]][0] if self._io.batch_axes else 1

    def get_binding_index(self, name: Any) -> int:
        return self._io.names.index(name) if name in self._io.names else -1

    def get_binding_name(self, index: int) -> str:
        return self._io.info(index).name

    def get_binding_dtype(self, name: Binding) -> DataType:
        return data_type(self._io.dtype(name))

    def binding_is_input(self, name: Binding) -> bool:
        return self._io.info(name).name in self._io.input_names

    def get_profile_shape(self, profile_index: int, binding: Binding) -> list[Dims]:
        return self.get_tensor_profile_shape(binding, profile_index)

    def is_execution_binding(self, binding: Binding) -> bool:
        return True

    num_bindings = num_io_tensors
    get_binding_shape = with_keyword(get_tensor_shape, index="name")
    get_binding_dtype = with_keyword(get_binding_dtype, index="name")
    binding_is_input = with_keyword(binding_is_input, index="name")
    get_binding_format = get_tensor_format
    get_binding_format_desc = get_tensor_format_desc
    get_binding_vectorized_dim = get_tensor_vectorized_dim
    get_binding_components_per_element = get_tensor_components_per_element
    get_location = get_tensor_location


class Runtime(Closed):
    num_DLA_cores = 0
    DLA_core = only("DLA_core", -1)
    gpu_allocator = only("gpu_allocator", None)
    error_recorder = only("error_recorder", None)

    def __init__(self, logger: ILogger) -> None:
        self._declare(
            logger=logger,
            engine_host_code_allowed=False,
            max_threads=1,
            temporary_directory=None,
            tempfile_control_flags=0,
        )

    def get_plugin_registry(self) -> IPluginRegistry:
        return IPluginRegistry()

    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine:
        """Load a Plumb engine from bytes or a stream reader. TensorRT's are refused with advice."""
        if isinstance(serialized_engine, IStreamReader | IStreamReaderV2):
            serialized_engine = read_all(serialized_engine)
        data = bytes_of(serialized_engine, "loading an engine")
        engine = load(data, monitor=LoggerMonitor(self.logger))
        return ICudaEngine(engine, self.logger)
