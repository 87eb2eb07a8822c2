"""Running an engine on the caller's device pointers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plumb import _cuda
from plumb._buffer import HOST, Buffer, gpu_of
from plumb.commands import bench
from plumb.context import Context, stream_handle_of
from plumb.engine import Engine
from plumb.errors import DeviceError, InputError, UsageError
from plumb.options import Shape
from plumb.tensorrt._coverage import Closed, NotCovered, address_of, only, with_keyword
from plumb.tensorrt._enums import ProfilingVerbosity
from plumb.tensorrt._inspector import layer_name
from plumb.tensorrt._io_tensors import Binding, IoTensors
from plumb.tensorrt._types import Dims, volume

_ALIGNMENT = 256


class IOutputAllocator:
    """Subclass it, and define `notify_shape` and one of the other two."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        """Return the address of at least `size` bytes. `memory` is the address that was set."""
        raise NotImplementedError("a subclass of IOutputAllocator defines reallocate_output")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IProfiler:
    """Subclass it and define `report_layer_time`."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError("a subclass of IProfiler defines report_layer_time")


class Profiler(IProfiler):
    """Prints each layer's time."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IExecutionContext(Closed):
    """It allocates its own memory, so memory that a script gives it for that is left unused."""

    all_shape_inputs_specified = True
    temporary_allocator = only("temporary_allocator", None)
    error_recorder = only("error_recorder", None)

    def __init__(self, engine: Any) -> None:
        self._io: IoTensors = engine._io
        self._gpu = gpu_of(self._io.built.device)
        self._context: tuple[Engine, Context] | None = None
        self._shapes = {name: self._io.infos[name].shape for name in self._io.input_names}
        self._addresses: dict[str, int] = {}
        self._shape_values: dict[str, list[int]] = {}
        self._allocators: dict[str, IOutputAllocator] = {}
        self._found_shapes: dict[str, Shape] = {}
        self._found_types: dict[str, str] = {}
        self._declare(engine=engine, name="", profiler=None, enqueue_emits_profile=True)
        self._declare(active_optimization_profile=0, debug_sync=False, device_memory=0)
        self._declare(persistent_cache_limit=0, nvtx_verbosity=ProfilingVerbosity.NONE)
        if self._io.batch_axes:
            self._set_batch(engine.max_batch_size)

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        self.active_optimization_profile = profile_index
        return True

    def set_device_memory(self, memory: int, size: int) -> None:
        self.device_memory = memory

    def update_device_memory_size_for_shapes(self) -> int:
        return int(self.engine.device_memory_size)

    def set_input_shape(self, name: Binding, shape: Sequence[int]) -> bool:
        name = self._io.info(name).name
        if name not in self._shapes:
            raise InputError(f"{name!r} is an output, whose shape follows from the inputs'")
        self._shapes[name] = (*self._shapes[name][: self._io.batch_axes], *Dims(shape))
        self._found_shapes.clear()
        return True

    def get_tensor_shape(self, name: Binding) -> Dims:
        """A size that depends on data is -1 before a run, and the last run's after it."""
        info = self._io.info(name)
        shape = self._shapes.get(info.name, self._found_shapes.get(info.name))
        if shape is None:
            shape = info.shape if self.infer_shapes() else self._output_shape(info.name)
        return Dims(shape[self._io.batch_axes :])

    def get_tensor_strides(self, name: Binding) -> Dims:
        shape = self.get_tensor_shape(name)
        return Dims([volume(shape[axis + 1 :]) for axis in range(len(shape))])

    def get_max_output_size(self, name: str) -> int:
        self._require_shapes()
        shape = self._output_shape(name)
        if -1 in shape:
            raise _needs_allocator(name)
        return volume(shape) * int(self.engine.get_tensor_dtype(name).itemsize)

    def infer_shapes(self) -> list[str]:
        """Return the inputs whose shapes are still to be set."""
        return [name for name, shape in self._shapes.items() if -1 in shape]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self.infer_shapes()

    def set_tensor_address(self, name: str, memory: Any) -> bool:
        self._addresses[self._io.info(name).name] = address_of(memory)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses.get(name, 0)

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        if self._io.info(name).name not in self._io.output_names:
            raise InputError(f"{name!r} is an input, and only outputs take an allocator")
        self._allocators.pop(name, None)
        if output_allocator is not None:
            self._allocators[name] = output_allocator
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(name)

    def execute_async_v3(self, stream_handle: Any) -> bool:
        return self._run(stream_handle, wait=False)

    def execute_v2(self, bindings: Sequence[Any]) -> bool:
        self._take_bindings(bindings)
        return self._run(0, wait=True)

    def report_to_profiler(self) -> bool:
        """Time each kernel on the present inputs, in a run of its own."""
        if self.profiler is None:
            return False
        self._bound().synchronize()
        inputs = {name: self._input_values(name) for name in self._shapes}
        timed = bench(self._engine(), inputs, warm_up=0, duration=0, iterations=1, profile=True)
        times: Counter[str] = Counter()
        for kernel in timed.kernels:
            times[layer_name(kernel)] += kernel.ms
        for name, milliseconds in times.items():
            self.profiler.report_layer_time(name, milliseconds)
        return True

    # The public calls from here on were removed in release 10.

    set_binding_shape = with_keyword(set_input_shape, binding="name")
    get_binding_shape = with_keyword(get_tensor_shape, binding="name")
    get_strides = get_tensor_strides

    def set_shape_input(self, binding: Binding, shape: Sequence[int]) -> bool:
        self._shape_values[self._io.info(binding).name] = list(shape)
        return True

    def execute_async_v2(self, bindings: Sequence[Any], stream_handle: Any) -> bool:
        self._take_bindings(bindings)
        return self._run(stream_handle, wait=False)

    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[Any] = (), stream_handle: Any = 0
    ) -> bool:
        self._set_batch(batch_size)
        return self.execute_async_v2(bindings, stream_handle)

    def execute(self, batch_size: int = 1, bindings: Sequence[Any] = ()) -> bool:
        self._set_batch(batch_size)
        return self.execute_v2(bindings)

    def _set_batch(self, size: int) -> None:
        if self._io.batch_axes:
            self._shapes = {name: (size, *shape[1:]) for name, shape in self._shapes.items()}
        elif size != 1 and any(shape[:1] != (size,) for shape in self._shapes.values()):
            raise UsageError(
                f"batch_size is {size}, but the engine's batch is part of its shapes; "
                "use set_binding_shape and execute_v2, or set builder.max_batch_size"
            )

    def _take_bindings(self, bindings: Sequence[Any]) -> None:
        names = self._io.names
        if len(bindings) % len(names) or not len(bindings):
            raise InputError(f"{len(bindings)} bindings are given, but the engine has {len(names)}")
        first = self.active_optimization_profile * len(names) % len(bindings)
        for name, address in zip(names, bindings[first:], strict=False):
            self._addresses[name] = address_of(address)

    def _require_shapes(self) -> None:
        if unset := self.infer_shapes():
            raise InputError(f"input {unset[0]!r} has dynamic sizes; call set_input_shape first")

    def _output_shape(self, name: str) -> Shape:
        # An input that holds sizes is read now. Other inputs may not have their buffers yet.
        fixed = {info.name: info.shape for info in self._io.built.inputs if -1 not in info.shape}
        self._examine_index_buffers({key: s for key, s in fixed.items() if len(s) <= 1})
        return self._bound().output_shape(name)

    def _examine_index_buffers(self, shapes: Mapping[str, Shape]) -> None:
        """Find the type in each buffer for an int64 tensor, and refuse one that is too small."""
        types = self._io.index_types
        for name in self._io.int64_names:
            address = self.get_tensor_address(name)
            if not address or name not in shapes or not (count := volume(shapes[name])):
                continue
            room = None if self._gpu == HOST else _cuda.room_at(address)
            if types.chosen is None and name not in self._found_types:
                self._found_types[name] = types.of_buffer(name, address, count, room)
            types.check_room(name, self._dtype(name), count, room)

    def _dtype(self, name: str) -> str:
        found = None if self._io.index_types.chosen else self._found_types.get(name)
        return found or self._io.dtype(name)

    def _engine(self) -> Engine:
        """Return the engine whose types are those of this context's buffers."""
        names = self._io.int64_names
        return self._io.with_int32(tuple(name for name in names if self._dtype(name) == "int32"))

    def _bound_for_run(self, stream: int) -> Context:
        self._require_shapes()
        given = {n: shape for n, shape in self._shapes.items() if n not in self._shape_values}
        for name, shape in given.items():
            self._address_of(name, shape)
        self._examine_index_buffers(given)
        context = self._bound(stream)
        outputs = set(self._io.int64_names) - self._shapes.keys() - self._allocators.keys()
        shapes = {name: context.output_shape(name) for name in outputs}
        self._examine_index_buffers({n: shape for n, shape in shapes.items() if -1 not in shape})
        return context if context is self._current() else self._bound(stream)

    def _run(self, stream_handle: Any, *, wait: bool) -> bool:
        stream = stream_handle_of(stream_handle)
        context = self._bound_for_run(stream)
        self._found_shapes.clear()
        late = [name for name in self._io.output_names if not self._bind_output(name, stream)]
        if wait or late:
            context.execute()
        else:
            context.enqueue()
        for name in late:
            result = Buffer.of(context.output(name), name)
            result.copy_to(self._allocate(name, result, stream), self._gpu, stream)
            self._found_shapes[name] = result.shape
        if self.profiler is not None and (wait or self.enqueue_emits_profile):
            self.report_to_profiler()
        return True

    def _current(self) -> Context:
        """A refit, or an index's new width, gives another engine, which needs its own context."""
        engine = self._engine()
        if self._context is None or self._context[0] is not engine:
            self._context = (engine, engine.create_context())
        return self._context[1]

    def _bound(self, stream: int | None = None) -> Context:
        """Shapes may be asked for before there are addresses, so those can be null here."""
        context = self._current()
        if stream is not None:
            context.set_stream(stream)
        for name, shape in self._shapes.items():
            address, dtype = self.get_tensor_address(name), self._dtype(name)
            if name in self._shape_values or self._is_shape_tensor_on_host(name):
                context.bind_input(name, self._input_values(name))
            else:
                context.bind_input_address(name, address, dtype, shape)
        return context

    def _is_shape_tensor_on_host(self, name: str) -> bool:
        """TensorRT reads an input that holds sizes from the host's memory."""
        could_be = self._dtype(name).startswith("int") and len(self._shapes[name]) <= 1
        if self._gpu == HOST or not (could_be and self.get_tensor_address(name)):
            return False
        return self._input_buffer(name).gpu == HOST

    def _input_buffer(self, name: str) -> Buffer:
        return Buffer.at(self.get_tensor_address(name), self._dtype(name), self._shapes[name])

    def _input_values(self, name: str) -> Any:
        if name not in self._shape_values:
            return self._input_buffer(name).numpy()
        return np.array(self._shape_values[name], self._dtype(name)).reshape(self._shapes[name])

    def _address_of(self, name: str, shape: Sequence[int]) -> int:
        address = self.get_tensor_address(name)
        if not address and volume(shape):
            raise InputError(f"{name!r} has no address; call set_tensor_address first")
        return self._within_reach(name, address)

    def _within_reach(self, name: str, address: int) -> int:
        if self._gpu == HOST and _cuda.gpu_at(address) is not None:
            raise DeviceError(
                f"{name!r} is in a GPU's memory, but this engine runs on the CPU; "
                "`plumb doctor` says whether Plumb can use the GPU, and if not, why"
            )
        return address

    def _bind_output(self, name: str, stream: int) -> bool:
        """Return False if the output's size depends on data, so that it gets its memory later."""
        context = self._current()
        wanted = Buffer(0, self._dtype(name), context.output_shape(name))
        if -1 in wanted.shape:
            if name not in self._allocators:
                raise _needs_allocator(name)
            context.bind_output(name, None)
            return False
        if name in self._allocators:
            address = self._allocate(name, wanted, stream)
        else:
            address = self._address_of(name, wanted.shape)
        context.bind_output_address(name, address, wanted.nbytes)
        return True

    def _allocate(self, name: str, wanted: Buffer, stream: int) -> int:
        allocator, size = self._allocators[name], wanted.nbytes
        given = self.get_tensor_address(name)
        address = address_of(
            allocator.reallocate_output_async(name, given, size, _ALIGNMENT, stream)
        )
        if size and not address:
            raise DeviceError(f"the allocator of {name!r} gave no memory for {size} bytes")
        allocator.notify_shape(name, Dims(wanted.shape[self._io.batch_axes :]))
        return self._within_reach(name, address)


def _needs_allocator(name: str) -> NotCovered:
    return NotCovered(
        f"a fixed buffer for the output {name!r}, whose shape depends on data",
        "give it an IOutputAllocator, with set_output_allocator",
    )
