"""Inputs and outputs that are bound to memory ahead of a run."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from plumb import _cuda
from plumb._buffer import HOST, Buffer, gpu_of
from plumb.context import Context
from plumb.engine import Engine
from plumb.model import TensorInfo
from plumb.onnxruntime._errors import InvalidArgument
from plumb.onnxruntime._metadata import plumb_type, tensor_type
from plumb.onnxruntime._value import OrtValue, gpu_named


class Session(Protocol):
    """What a binding needs of its InferenceSession."""

    plumb_engine: Engine

    def _create_context(self) -> Context: ...
    def _input(self, name: str) -> TensorInfo: ...
    def _output(self, name: str) -> TensorInfo: ...


def check_type(role: str, info: TensorInfo, given: str) -> None:
    """ONNX Runtime converts no array, so neither does this."""
    if given != info.dtype:
        raise InvalidArgument(
            f"Unexpected {role} data type. Actual: ({tensor_type(given)}) , expected: "
            f"({tensor_type(info.dtype)}) for {info.name!r}"
        )


def _buffer_at(
    name: str, gpu: int, element_type: Any, shape: Sequence[int], address: int
) -> Buffer:
    buffer = Buffer(int(address), plumb_type(element_type), tuple(map(int, shape)), gpu)
    if buffer.nbytes and not buffer.address:
        raise InvalidArgument(f"the pointer for {name!r} is null")
    return buffer


class IOBinding:
    """Memory on the session's device is used in place. Other memory is copied in each run."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._inputs: dict[str, Buffer] = {}
        # A GPU's number, or HOST, asks for new memory there in each run.
        self._outputs: dict[str, Buffer | int] = {}
        self._results: dict[str, Buffer] = {}
        self._context: tuple[Engine, Context] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        buffer = _buffer_at(
            name, gpu_named(device_type, device_id), element_type, shape, buffer_ptr
        )
        self.bind_ortvalue_input(name, OrtValue(buffer))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        check_type("input", self._session._input(name), ortvalue._buffer.dtype)
        self._inputs[name] = ortvalue._buffer

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        gpu = gpu_named(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[self._session._output(name).name] = gpu
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("give element_type and shape with buffer_ptr")
        else:
            buffer = _buffer_at(name, gpu, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, OrtValue(buffer))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        check_type("output", self._session._output(name), ortvalue._buffer.dtype)
        self._outputs[name] = self._results[name] = ortvalue._buffer

    def synchronize_inputs(self) -> None:
        """Wait for every stream of the GPUs that hold inputs."""
        for gpu in {buffer.gpu for buffer in self._inputs.values()} - {HOST}:
            _cuda.synchronize(gpu)

    def synchronize_outputs(self) -> None:
        """Do nothing: a run has already waited for its outputs."""

    def get_outputs(self) -> list[OrtValue]:
        """Return the outputs in the order that they were bound in."""
        if missing := [name for name in self._outputs if name not in self._results]:
            raise InvalidArgument(f"{missing[0]!r} has no value yet; call run_with_iobinding first")
        return [OrtValue(self._results[name]) for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value._buffer.copy(HOST).numpy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def _run(self, stream: int) -> None:
        if not self._outputs:
            raise InvalidArgument("no output is bound; call bind_output for at least one")
        engine = self._session.plumb_engine
        gpu = gpu_of(engine.device)
        context = self._context_for(engine)
        context.set_stream(stream)
        # This keeps the copies alive until the run ends.
        inputs = {n: b if b.gpu == gpu else b.copy(gpu, stream) for n, b in self._inputs.items()}
        for name, buffer in inputs.items():
            context.bind_input_address(name, buffer.address, buffer.dtype, buffer.shape)
        in_place = {info.name: self._bind_in_place(context, info, gpu) for info in engine.outputs}
        context.execute()
        for name, target in self._outputs.items():
            self._results[name] = in_place[name] or self._copied(context, name, target, stream)

    def _context_for(self, engine: Engine) -> Context:
        """A context remembers its inputs, and none may stand in for one that is not bound now."""
        if missing := [info.name for info in engine.inputs if info.name not in self._inputs]:
            raise InvalidArgument(f"the input {missing[0]!r} is missing; bind it")
        if self._context is None or self._context[0] is not engine:
            self._context = (engine, self._session._create_context())
        self._context[1].use_default_inputs()
        return self._context[1]

    def _bind_in_place(self, context: Context, info: TensorInfo, gpu: int) -> Buffer | None:
        """Return the memory that the run will write the output to, unless it is the context's."""
        target, shape = self._outputs.get(info.name), context.output_shape(info.name)
        if -1 not in shape and target == gpu:
            target = Buffer.allocate(info.dtype, shape, gpu)
        if -1 in shape or not isinstance(target, Buffer) or target.gpu != gpu:
            context.bind_output(info.name, None)
            return None
        _check_shape(info.name, target, shape)
        context.bind_output_address(info.name, target.address, target.nbytes)
        return target

    @staticmethod
    def _copied(context: Context, name: str, target: Buffer | int, stream: int) -> Buffer:
        result = Buffer.of(context.output(name), name)
        if not isinstance(target, Buffer):
            return result.copy(target, stream)
        _check_shape(name, target, result.shape)
        result.copy_to(target.address, target.gpu, stream)
        return target


def _check_shape(name: str, bound: Buffer, shape: Sequence[int]) -> None:
    if bound.shape != tuple(shape):
        raise InvalidArgument(
            f"the output {name!r} is {list(shape)}, but its memory is bound as {list(bound.shape)}"
        )
