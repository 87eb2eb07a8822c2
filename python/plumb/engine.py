"""Compiled models."""

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from plumb import _core
from plumb._arrays import Arrays, all_to_host
from plumb.context import Context, leading_array
from plumb.model import Model, tensor_infos
from plumb.monitor import Monitor
from plumb.options import BuildOptions, PathLike, Shape, ShapesLike, to_paths, to_shapes
from plumb.quantization import Quantization
from plumb.results import Inspection, PrecisionSearch, ToleranceSearch

# A context holds an arena of device memory, so a program that keeps making streams must not keep
# gaining contexts.
_MAX_STREAMS = 32


class Engine:
    """A compiled model, from `plumb.build` or `plumb.load`. Threads may share it."""

    def __init__(self, core: _core.Engine, operators: Iterable[str] = ()) -> None:
        self._core = core
        self._operators = tuple(operators)
        self._idle_contexts: dict[int, list[Context]] = {}
        self._pool_seeds = itertools.count()
        self.inputs = tensor_infos(core.inputs())
        self.outputs = tensor_infos(core.outputs())
        self.options = BuildOptions().updated(core.options())
        self.state = dict(self.options.state)
        """The input for each output that a context keeps."""
        self.tolerance_search: ToleranceSearch | None = None
        """Set by `plumb.build(..., tolerance=...)`."""
        self.precision_search: PrecisionSearch | None = None
        """Set by `plumb.build(..., precision="auto")`."""
        self.quantization: Quantization | None = None
        """Set by a `plumb.build` that quantises the model."""

    @property
    def device(self) -> str:
        """ "cpu", "cuda:0" or "reference"."""
        return self.options.device

    @property
    def model(self) -> Model:
        """The source graph."""
        return Model(self._core.model())

    def run(self, inputs: Mapping[str, Any], *, taps: Iterable[str] = ()) -> dict[str, Any]:
        """Run on arrays by name, and return the outputs by name, in the model's order.

        The outputs are of the inputs' library and on their device. PyTorch and CuPy arrays on the
        engine's device are used in place, and the work is queued on that library's current stream.
        `taps` names inner tensors of the source graph to return too, as NumPy arrays.
        """
        framework, like = leading_array(inputs)
        # A context from the pool must not go on from another caller's state; the core says so.
        lacks_state = self._lacks_state(inputs)
        if taps and not lacks_state:
            return self._run_in_new_context(inputs, taps)
        if framework is None or lacks_state:
            outputs = self._core.run(all_to_host(inputs))
            return {info.name: outputs[info.name] for info in self.outputs}
        stream = framework.stream(like)
        idle = self._contexts_for(stream)
        try:
            context = idle.pop()
        except IndexError:
            context = self.create_context()
            context.set_seed(next(self._pool_seeds))  # So that no two draw the same numbers.
        try:
            return context._run_as(framework, like, stream, inputs)
        finally:
            idle.append(context)

    def _contexts_for(self, stream: int) -> list[Context]:
        pools = self._idle_contexts
        if stream not in pools and len(pools) >= _MAX_STREAMS:
            pools.clear()
        return pools.setdefault(stream, [])

    def _lacks_state(self, inputs: Mapping[str, Any]) -> bool:
        return any(name not in inputs for name in self.state.values())

    def _run_in_new_context(
        self, inputs: Mapping[str, Any], taps: Iterable[str], seed: int = 0
    ) -> dict[str, Any]:
        taps = [taps] if isinstance(taps, str) else list(taps)
        context = self.create_context()
        context.set_seed(seed)
        for name in taps:
            context.tap(name)
        outputs = context.run(inputs)
        return outputs | {name: context.fetch(name) for name in taps if name not in outputs}

    def synchronize(self) -> None:
        """Wait for the runs queued on GPU arrays. Raises InputError for an index out of range."""
        for idle in list(self._idle_contexts.values()):
            taken = []
            try:
                while idle:
                    taken.append(idle.pop())
                    taken[-1].synchronize()
            finally:
                idle.extend(taken)

    def create_context(self) -> Context:
        return Context(self._core)

    def complete_shapes(self, shapes: ShapesLike = None) -> dict[str, Shape]:
        """Return a shape for every input: those given, else the profile's, else a small one."""
        return to_shapes(self._core.complete_shapes(to_shapes(shapes)))

    def sample_inputs(self, shapes: ShapesLike = None, seed: int = 0) -> Arrays:
        """Return seeded data that is valid for the model, with indices in range."""
        return self._core.sample_inputs(to_shapes(shapes), seed)

    def inspect(self, shapes: ShapesLike = None) -> Inspection:
        """Describe the kernels, tactics, rewrites and memory at `complete_shapes(shapes)`."""
        return Inspection._parse(self._core.inspect(to_shapes(shapes)))

    def with_weights(
        self, weights: Mapping[str, Any], *, monitor: Monitor | None = None
    ) -> "Engine":
        """Refit: return a new engine with these arrays in place of the weights of those names.

        `engine.model.weights` lists the names, shapes and types. The new engine has this one's
        options, and reuses its GPU code and tactic choices. This one stays as it is.
        """
        core = _core.refit(self._core, all_to_host(weights), monitor or Monitor())
        return Engine(core, self._operators)

    def save(self, path: PathLike) -> None:
        """Write the engine file atomically. It needs no other file to run."""
        self._core.save(os.fspath(path))

    def serialize(self) -> bytes:
        """Return the bytes of the engine file, which `plumb.load` takes."""
        return self._core.serialize()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.serialize(), self._operators)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Engine":
        return self

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<plumb.Engine on {self.device}, {self.options.precision}: ({inputs}) -> {outputs}>"


def _unpickle(data: bytes, operators: tuple[str, ...]) -> Engine:
    return load(data, operators=operators)


def load(
    source: PathLike | bytes | bytearray | memoryview,
    *,
    device: str | None = None,
    threads: int = 0,
    strict: bool = False,
    ignore_compiled: bool = False,
    operators: PathLike | Iterable[PathLike] = (),
    monitor: Monitor | None = None,
) -> Engine:
    """Load an engine from its file or its bytes.

    Args:
        device: Run there, and not where the engine was built for.
        threads: Replaces the saved count of CPU threads.
        strict: Refuse an engine from another release or GPU, which otherwise recompiles.
        ignore_compiled: Use none of the file's GPU code and tactics; compile its source graph.
        operators: The shared libraries of the custom operators that it was built with.
    """
    data = os.fspath(source) if isinstance(source, str | os.PathLike) else bytes(source)
    libraries = to_paths(operators)
    core = _core.load(
        data, str(device or ""), threads, strict, ignore_compiled, libraries, monitor or Monitor()
    )
    return Engine(core, libraries)
