"""The memory and the queue of one stream of calls."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from plumb import _core, _cuda
from plumb._ahead import Allocated, OutputsAhead, Shapes, allocate_alike
from plumb._arrays import FRAMEWORK_OF, Framework, all_to_host, named, to_host
from plumb._buffer import HOST, gpu_of
from plumb.errors import InputError
from plumb.model import tensor_infos
from plumb.options import Shape


class TapStatistics(NamedTuple):
    """A tensor in brief; the last four fields are of its finite elements."""

    element_count: int
    nan_count: int
    inf_count: int
    min: float
    max: float
    mean: float
    rms: float


class OverflowCounts(NamedTuple):
    """The calls that met a value too large for fp16, and those of them that were run again."""

    detected: int
    recovered: int


def leading_array(inputs: Mapping[str, Any]) -> tuple[Framework | None, Any]:
    """Find the input that outputs will be like: one on a GPU, else one that is not NumPy's."""
    leader: tuple[Framework | None, Any] = (None, None)
    for array in named(inputs).values():
        if framework := FRAMEWORK_OF[type(array)]:
            if framework.makes_arrays and framework.on_gpu(array):
                return framework, array
            if framework.makes_arrays or leader[0] is None:
                leader = (framework, array)
    return leader


def stream_handle_of(stream: Any) -> int:
    """Take a CUDA stream's handle, or PyTorch's or CuPy's object for it."""
    return int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)) or 0)


def _lend(name: str, array: Any) -> Any:
    framework = FRAMEWORK_OF[type(array)]
    return framework.lend(array) if framework else to_host(name, array)


class Context:
    """Made by `Engine.create_context`. Use it from one thread at a time.

    Either call `run`, or bind buffers and call `enqueue` or `execute`. It keeps bound arrays alive.
    """

    def __init__(self, engine: _core.Engine) -> None:
        self._core = _core.Context(engine)
        self._outputs = {info.name: info.dtype for info in tensor_infos(engine.outputs())}
        options = engine.options()
        self._state: dict[str, str] = dict(options["state"])
        self._gpu = gpu_of(options["device"])
        self._on_gpu = self._gpu != HOST
        self._stream: int | None = None  # None is the context's own.
        self._views: dict[str, Any] = {}
        self._ahead = OutputsAhead()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run as `Engine.run` does, going on from the state for the inputs that are left out.

        An output that is state is returned only if its input was given. With state, the call waits
        for the device, so that one that fails can leave the state as it was.
        """
        framework, like = leading_array(inputs)
        if framework is None:
            outputs = self._core.run(all_to_host(inputs))
            return {name: outputs[name] for name in self._outputs if name in outputs}
        return self._run_as(framework, like, framework.stream(like), inputs)

    def _run_as(
        self, framework: Framework, like: Any, stream: int, inputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        core, self._stream = self._core, stream
        shapes = core.begin({name: _lend(name, array) for name, array in inputs.items()}, stream)
        if self._views:
            self._forget_own_views(inputs)
        in_place = framework.makes_arrays and framework.on_gpu(like) == self._on_gpu
        ready = self._ahead.take(shapes, (framework, stream)) if in_place else None
        outputs, lent = ready or self._allocate(framework if in_place else None, like, shapes)
        waits = bool(self._state) or not (in_place and framework.stream_ordered)
        core.finish(lent, waits)
        if self._on_gpu and not waits and (coming := self._ahead.forecast(shapes)):
            self._ahead.keep(coming, (framework, stream), self._allocate(framework, like, coming))
        for name in [name for name, array in outputs.items() if array is None]:
            source = core.view(name) if in_place else core.fetch(name)
            outputs[name] = framework.copy(source, self._outputs[name], like)
        return outputs

    def _allocate(self, framework: Framework | None, like: Any, shapes: Shapes) -> Allocated:
        """An array is None if it has to be copied out of the context's memory after the run."""
        made = self._allocate_growing(framework, like, shapes) if framework else {}
        outputs: dict[str, Any] = {}
        lent: list[Any] = []
        for (name, dtype), shape in zip(self._outputs.items(), shapes, strict=True):
            if shape is None:  # It is state, and stays in the context.
                lent.append(None)
                continue
            array = None
            if made and (shape, dtype) in made:
                array = next(made[shape, dtype])
            elif framework and -1 not in shape:
                array = framework.empty(shape, dtype, like)
            outputs[name] = array
            lent.append(framework.lend(array) if framework and array is not None else None)
        return outputs, lent

    def _allocate_growing(
        self, framework: Framework, like: Any, shapes: Shapes
    ) -> dict[tuple[Shape, str], Iterator[Any]]:
        if not (framework.stream_ordered and (growing := self._ahead.growing(shapes))):
            return {}
        counts = Counter(zip(shapes, self._outputs.values(), strict=True))
        return {
            (shape, dtype): iter(allocate_alike(framework, shape, dtype, count, like))
            for (shape, dtype), count in counts.items()
            if shape in growing and shape
        }

    def reset_state(self) -> None:
        """Start a new sequence: a cache is empty, and any other state is zeros."""
        self._core.reset_state()

    def read_state(self) -> dict[str, NDArray[Any]]:
        """Copy the state to the host, by the names of its inputs."""
        return {name: self._core.read_state(name) for name in self._state.values()}

    def set_state(self, arrays: Mapping[str, Any]) -> None:
        """Replace some or all of the state, by the names of its inputs."""
        self._core.set_state(all_to_host(arrays))

    def reorder_state(self, rows: Iterable[int], axis: int = 0) -> None:
        """For beam search: make row k of the state the old row `rows[k]`, along the batch's axis.

        Rows may repeat, and their number may change if the model's batch is dynamic.
        """
        listed = rows.tolist() if hasattr(rows, "tolist") else rows
        self._core.reorder_state([operator.index(row) for row in listed], axis)

    def set_stream(self, stream: Any) -> None:
        """Queue later work on a CUDA stream: its handle, or PyTorch's or CuPy's object for it."""
        self._stream = stream_handle_of(stream)
        self._core.set_stream(self._stream)

    def set_seed(self, seed: int) -> None:
        """Start the draws of random operators again. A new context has the seed 0."""
        self._core.set_seed(seed % 2**64)

    def bind_input(self, name: str, array: Any) -> None:
        """Use an array on the engine's device in place, or copy one from the host.

        If the array's library is working on another stream than this context, this waits for it.
        """
        self._core.bind_input(name, _lend(name, array))
        self._wait_for_producer(array)
        self._forget_own_views({name: array})

    def _wait_for_producer(self, array: Any) -> None:
        framework = FRAMEWORK_OF[type(array)]
        if not (self._on_gpu and framework and framework.on_gpu(array)) or self._is_own_view(array):
            return
        if (stream := framework.stream(array)) != self._stream:
            _cuda.wait_for_stream(self._gpu, stream)

    def _is_own_view(self, array: Any) -> bool:
        return any(array is view for view in self._views.values())

    def use_default_inputs(self) -> None:
        """Return the model's optional inputs to their default values, after binding some."""
        self._core.use_default_inputs()

    def _forget_own_views(self, inputs: Mapping[str, Any]) -> None:
        """A view keeps this context alive, so holding on to one would keep both for ever."""
        for name, array in inputs.items():
            if self._is_own_view(array):
                self._core.forget_input(name)

    def bind_output(self, name: str, array: Any) -> None:
        """Have an output written to an array on the engine's device; None undoes that."""
        if array is None:
            self._core.bind_output_address(name, 0, 0)
            return
        if not getattr(getattr(array, "flags", None), "writeable", True):
            raise InputError(f"the array for {name!r} is read-only")
        self._core.bind_output(name, array)
        self._wait_for_producer(array)

    def bind_input_address(self, name: str, address: int, dtype: str, shape: Sequence[int]) -> None:
        """Use dense row-major elements on the engine's device, which the caller keeps alive."""
        self._core.bind_input_address(name, address, dtype, list(shape))

    def bind_output_address(self, name: str, address: int, capacity_bytes: int) -> None:
        """Have an output written to memory on the engine's device, which the caller keeps alive."""
        self._core.bind_output_address(name, address, capacity_bytes)

    def output_shape(self, name: str) -> Shape:
        """Return the shape for the inputs now bound, with -1 where a size depends on data."""
        return self._core.output_shape(name)

    def enqueue(self) -> None:
        """Start a run on the bound inputs. An overflow of fp16 is reported by a later call."""
        self._core.enqueue()

    def execute(self) -> None:
        """Run on the bound inputs and wait, recovering from an overflow of fp16 as `run` does."""
        self._core.execute()

    @property
    def overflow_counts(self) -> OverflowCounts:
        return OverflowCounts(*self._core.overflow_counts())

    def synchronize(self) -> None:
        """Wait for the device. Raises InputError if a run met an index out of range."""
        self._core.synchronize()

    def output(self, name: str) -> Any:
        """Return a DLPack view of an output or tap of the last run, valid until the next."""
        self._views[name] = self._core.view(name)
        return self._views[name]

    def fetch(self, name: str) -> NDArray[Any]:
        """Copy an output or tap of the last run to the host."""
        return self._core.fetch(name)

    def tap(self, name: str, *, statistics_only: bool = False) -> str:
        """Keep a tensor of the source graph in each later run, changing no bit of the outputs.

        Returns how it is obtained: "stored", "fused" or "recomputed".
        """
        return self._core.tap(name, statistics_only)

    def tap_statistics(self, name: str) -> TapStatistics:
        return TapStatistics(*self._core.tap_statistics(name))

    def clear_taps(self) -> None:
        self._core.clear_taps()
