"""Engines, and running them on the caller's device pointers."""

from collections.abc import Sequence
from typing import Any

from plumb.engine import Engine, load
from plumb.errors import InputError, UsageError
from plumb.model import TensorInfo
from plumb.tensorrt._coverage import Closed, NotCovered
from plumb.tensorrt._graph import IMPLICIT_BATCH
from plumb.tensorrt._logger import ILogger, LoggerMonitor
from plumb.tensorrt._types import (
    DataType,
    Dims,
    IHostMemory,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    data_type,
    volume,
)

Binding = int | str
"""An input or output, by index or by name."""


class ICudaEngine(Closed):
    """`plumb_engine` is the plumb.Engine inside, for plumb.check, explain and bench."""

    name = "Unnamed Network 0"
    num_optimization_profiles = 1
    refittable = False

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tensors = {info.name: info for info in (*engine.inputs, *engine.outputs)}
        self._names = list(self._tensors)
        declared = engine.model.inputs
        self._batch_axes = int(any(info.dim_names[:1] == (IMPLICIT_BATCH,) for info in declared))

    def _info(self, binding: Binding) -> TensorInfo:
        # Each further profile had its own run of indices.
        name = binding if isinstance(binding, str) else self._names[binding % len(self._names)]
        if name not in self._tensors:
            raise InputError(f"the engine has no tensor {name!r}; it has {', '.join(self._names)}")
        return self._tensors[name]

    @property
    def plumb_engine(self) -> Engine:
        return self._engine

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return bool(self._batch_axes)

    @property
    def max_batch_size(self) -> int:
        return self._engine.options.max_shapes[self._names[0]][0] if self._batch_axes else 1

    @property
    def num_io_tensors(self) -> int:
        return len(self._names)

    num_bindings = num_io_tensors

    @property
    def num_layers(self) -> int:
        return len(self._engine.inspect().kernels)

    @property
    def device_memory_size(self) -> int:
        memory = self._engine.inspect().memory
        return int(memory.arena_bytes + memory.workspace_bytes)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, binding: Binding) -> Any:
        return self.get_binding_index(binding) if isinstance(binding, str) else self._names[binding]

    def get_binding_index(self, name: str) -> int:
        return self._names.index(name) if name in self._names else -1

    def get_tensor_name(self, index: int) -> str:
        return self._names[index]

    def get_tensor_shape(self, name: Binding) -> Dims:
        return Dims(self._info(name).shape[self._batch_axes :])

    def get_tensor_dtype(self, name: Binding) -> DataType:
        return data_type(self._info(name).dtype)

    def binding_is_input(self, name: Binding) -> bool:
        return self._info(name) in self._engine.inputs

    def get_tensor_mode(self, name: str) -> Any:
        if name not in self._tensors:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if self.binding_is_input(name) else TensorIOMode.OUTPUT

    def get_tensor_location(self, name: Binding) -> Any:
        return TensorLocation.DEVICE

    def get_tensor_format(self, name: Binding, profile_index: int = 0) -> Any:
        return TensorFormat.LINEAR

    def is_shape_inference_io(self, name: Binding) -> bool:
        return False

    def get_tensor_profile_shape(self, name: Binding, profile_index: int) -> list[Dims]:
        info, options = self._info(name), self._engine.options
        profile = (options.min_shapes, options.opt_shapes, options.max_shapes)
        return [Dims(shapes.get(info.name, info.shape)[self._batch_axes :]) for shapes in profile]

    def get_profile_shape(self, profile_index: int, binding: Binding) -> list[Dims]:
        return self.get_tensor_profile_shape(binding, profile_index)

    get_binding_name = get_tensor_name
    get_binding_shape = get_tensor_shape
    get_binding_dtype = get_tensor_dtype
    get_binding_format = get_tensor_format
    get_location = get_tensor_location
    is_shape_binding = is_shape_inference_io

    def create_execution_context(self) -> "IExecutionContext":
        return IExecutionContext(self)

    def serialize(self) -> IHostMemory:
        """Return a Plumb engine file."""
        return IHostMemory(self._engine.serialize())


class IExecutionContext(Closed):
    def __init__(self, engine: ICudaEngine) -> None:
        self._context = engine.plumb_engine.create_context()
        self._inputs = engine.plumb_engine.inputs
        self._shapes = {info.name: info.shape for info in self._inputs}
        self._addresses: dict[str, int] = {}
        self._declare(engine=engine, name="", active_optimization_profile=0, debug_sync=False)
        if engine.has_implicit_batch_dimension:
            self._set_batch(engine.max_batch_size)

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        self.active_optimization_profile = profile_index
        return True

    def set_input_shape(self, name: Binding, shape: Sequence[int]) -> bool:
        info = self.engine._info(name)
        if info.name not in self._shapes:
            raise InputError(f"{info.name!r} is an output, whose shape follows from the inputs'")
        self._shapes[info.name] = (
            *self._shapes[info.name][: self.engine._batch_axes],
            *Dims(shape),
        )
        return True

    def get_tensor_shape(self, name: Binding) -> Dims:
        info = self.engine._info(name)
        shape = self._shapes.get(info.name, info.shape)
        if info.name not in self._shapes and self.all_binding_shapes_specified:
            self._bind_inputs()
            shape = self._context.output_shape(info.name)
        return Dims(shape[self.engine._batch_axes :])

    set_binding_shape = set_input_shape
    get_binding_shape = get_tensor_shape

    def infer_shapes(self) -> list[str]:
        """Return the inputs whose shapes are still to be set."""
        return [name for name, shape in self._shapes.items() if -1 in shape]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self.infer_shapes()

    all_shape_inputs_specified = True

    def set_tensor_address(self, name: str, memory: Any) -> bool:
        self._addresses[self.engine._info(name).name] = int(memory or 0)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses.get(name, 0)

    def execute_async_v3(self, stream_handle: int) -> bool:
        if unset := self.infer_shapes():
            raise InputError(f"input {unset[0]!r} has dynamic sizes; call set_input_shape first")
        self._context.set_stream(stream_handle)
        self._bind_inputs()
        for info in self._inputs:
            self._address_of(info.name, self._shapes[info.name])
        for info in self.engine.plumb_engine.outputs:
            shape = self._context.output_shape(info.name)
            if -1 in shape:
                raise NotCovered(f"the output {info.name!r}, whose shape depends on data")
            size = volume(shape) * data_type(info.dtype).itemsize
            self._context.bind_output_address(info.name, self._address_of(info.name, shape), size)
        self._context.enqueue()
        return True

    def execute_async_v2(self, bindings: Sequence[Any], stream_handle: int) -> bool:
        count = len(self.engine)
        if len(bindings) % count or not bindings:
            raise InputError(f"{len(bindings)} bindings are given, but the engine has {count}")
        first = self.active_optimization_profile * count % len(bindings)
        for name, address in zip(self.engine._names, bindings[first:], strict=False):
            self._addresses[name] = int(address or 0)
        return self.execute_async_v3(stream_handle)

    def execute_v2(self, bindings: Sequence[Any]) -> bool:
        self.execute_async_v2(bindings, 0)
        self._context.synchronize()
        return True

    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[Any] = (), stream_handle: int = 0
    ) -> bool:
        self._set_batch(batch_size)
        return self.execute_async_v2(bindings, stream_handle)

    def execute(self, batch_size: int = 1, bindings: Sequence[Any] = ()) -> bool:
        self._set_batch(batch_size)
        return self.execute_v2(bindings)

    def _set_batch(self, size: int) -> None:
        if self.engine.has_implicit_batch_dimension:
            self._shapes = {name: (size, *shape[1:]) for name, shape in self._shapes.items()}
        elif size != 1 and any(shape[:1] != (size,) for shape in self._shapes.values()):
            raise UsageError(
                f"batch_size is {size}, but the engine's batch is part of its shapes; "
                "use set_binding_shape and execute_v2, or set builder.max_batch_size"
            )

    def _address_of(self, name: str, shape: Sequence[int]) -> int:
        address = self.get_tensor_address(name)
        if not address and volume(shape):
            raise InputError(f"{name!r} has no address; call set_tensor_address first")
        return address

    def _bind_inputs(self) -> None:
        """Shapes may be asked for before there are addresses, so those can be null here."""
        for info in self._inputs:
            address, shape = self.get_tensor_address(info.name), self._shapes[info.name]
            self._context.bind_input_address(info.name, address, info.dtype, shape)


class Runtime(Closed):
    def __init__(self, logger: ILogger) -> None:
        self._declare(logger=logger, engine_host_code_allowed=False)

    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine:
        """Load a Plumb engine. One of TensorRT's own is recognised, and refused with advice."""
        return ICudaEngine(load(bytes(serialized_engine), monitor=LoggerMonitor(self.logger)))
