"""Inference sessions."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from plumb import _core
from plumb._arrays import numpy_name
from plumb._buffer import gpu_of
from plumb.cancel import cancel_when
from plumb.commands import build
from plumb.context import Context
from plumb.engine import Engine, load
from plumb.errors import Error
from plumb.model import Model, TensorInfo
from plumb.onnxruntime._binding import IOBinding, check_type
from plumb.onnxruntime._errors import Fail, InvalidArgument, NoSuchFile, translated_errors
from plumb.onnxruntime._metadata import ModelMetadata, NodeArg, plumb_type
from plumb.onnxruntime._options import RunOptions, SessionOptions
from plumb.onnxruntime._profile import Profile
from plumb.onnxruntime._providers import ProviderOptions, Providers, choose_provider
from plumb.onnxruntime._value import OrtValue
from plumb.options import PathLike

Names = Sequence[str] | None
Item = TypeVar("Item")

_ENGINE_MAGIC = b"PLUMBENG"
_LOAD_KEYWORDS = ("device", "threads", "operators", "monitor")


_seed = 0


def set_seed(seed: int, /) -> None:
    """Seed the random operators of the sessions that are made from now on."""
    global _seed
    _seed = seed


class InferenceSession:
    """A model, or a Plumb engine, from a path or from bytes. Threads may share a session.

    `plumb_engine` is the plumb.Engine inside, for plumb.check, explain and bench.
    """

    plumb_engine: Engine

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not a {type(path_or_bytes).__name__}")
        # Programs read these three of ONNX Runtime's private fields.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = options = sess_options or SessionOptions()
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self.set_providers(providers or options._providers, provider_options)

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        """Build the model again, for these providers."""
        provider = choose_provider(providers, provider_options)
        threads = {"threads": max(self._sess_options.intra_op_num_threads, 0)}
        with translated_errors():
            engine = self._open(threads | provider.build_keywords())
            if self._sess_options.optimized_model_filepath:
                engine.model.save(self._sess_options.optimized_model_filepath)
        self.plumb_engine, self._provider = engine, provider
        self._inputs = {info.name: info for info in (*engine.inputs, *engine.model.optional_inputs)}
        self._outputs = {info.name: info for info in engine.outputs}
        self._idle_bindings: list[IOBinding] = []
        self._idle_contexts: list[Context] = []
        self._seeds = itertools.count(_seed << 32)

    def _create_context(self) -> Context:
        """Each context has a seed of its own, so that no two draw the same numbers."""
        context = self.plumb_engine.create_context()
        context.set_seed(next(self._seeds))
        return context

    def _open(self, keywords: dict[str, Any]) -> Engine:
        path, data = self._model_path, self._model_bytes or b""
        if path is not None and not os.path.exists(path):
            raise NoSuchFile(f"cannot load the model {path!r}: there is no such file")
        if _core.is_engine_file(path) if path else data.startswith(_ENGINE_MAGIC):
            engine = load(path or data, **{k: keywords[k] for k in _LOAD_KEYWORDS if k in keywords})
            model = self._sess_options._applied_to(source := engine.model)
            if model is source and keywords.keys() <= set(_LOAD_KEYWORDS):
                return engine
            return build(model, **(vars(engine.options) | keywords))
        entry = "session.model_external_initializers_file_folder_path"
        folder = self._sess_options._entries.get(entry, "")
        model = Model.load(path) if path else Model.parse(data, folder)
        return build(self._sess_options._applied_to(model), **keywords)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg._of(info) for info in self.plumb_engine.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(NodeArg._of, self.plumb_engine.model.outputs, self.plumb_engine.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg._of(info) for info in self.plumb_engine.model.optional_inputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata._of(self.plumb_engine.model)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._provider.providers_for(self.plumb_engine.device)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        providers, gpu = self.get_providers(), gpu_of(self.plumb_engine.device)
        options = {name: {"device_id": str(gpu)} for name in providers[:-1]}
        options[providers[-1]] = {}
        options[providers[0]] |= {key: str(value) for key, value in self._provider.options.items()}
        return options

    def disable_fallback(self) -> None:
        """Do nothing: a session that fails on a GPU never moves to the CPU."""

    enable_fallback = disable_fallback

    def run(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Return the named outputs, or all of them, as NumPy arrays."""
        names = self._begin_run(output_names, input_feed, run_options)
        start_ns = time.time_ns()
        with translated_errors(), _until_terminated(run_options):
            inputs = {n: self._as_array(n, v) for n, v in input_feed.items() if v is not None}
            idle = self._idle_contexts
            context = _take(idle, self._create_context)
            outputs = context.run(inputs)
            idle.append(context)
        if self._profile:
            self._profile.add_run(start_ns, inputs)
        return [outputs[name] for name in names]

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, error_text)`."""
        names, feed = self._begin_run(output_names, input_feed, None), dict(input_feed)

        def work() -> None:
            try:
                outputs, failure = self.run(names, feed, run_options), ""
            except Error as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Use values on the session's device in place. The outputs are on the CPU."""
        names = self._begin_run(output_names, input_dict_ort_values, run_options)
        binding = _take(self._idle_bindings, self.io_binding)
        for name, value in input_dict_ort_values.items():
            binding.bind_ortvalue_input(name, value)
        for name in names:
            binding.bind_output(name)
        self.run_with_iobinding(binding, run_options)
        outputs = [OrtValue(binding._results[name]) for name in names]
        binding.clear_binding_inputs()
        binding.clear_binding_outputs()
        self._idle_bindings.append(binding)
        return outputs

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run on `user_compute_stream`, or else on CUDA's default stream, and wait."""
        if iobinding._session is not self:
            raise ValueError("this IOBinding belongs to another session")
        _check_not_terminated(run_options)
        start_ns = time.time_ns()
        with translated_errors(), _until_terminated(run_options):
            iobinding._run(self._provider.stream)
        if self._profile:
            self._profile.add_run(start_ns, {n: OrtValue(b) for n, b in iobinding._inputs.items()})

    def end_profiling(self) -> str:
        """Write the profile and return its path, which is empty if profiling is off."""
        profile, self._profile = self._profile, None
        return profile.write(self.plumb_engine) if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def _begin_run(
        self, output_names: Names, fed: Iterable[str], run_options: RunOptions | None
    ) -> list[str]:
        """Check a run's arguments, and return the names of the outputs that it wants."""
        if missing := [info.name for info in self.plumb_engine.inputs if info.name not in fed]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({[*fed]}).")
        if isinstance(output_names, str):
            raise TypeError(f"output_names is a list of names, such as [{output_names!r}]")
        _check_not_terminated(run_options)
        return [self._output(name).name for name in output_names or self._outputs]

    def _input(self, name: str) -> TensorInfo:
        if name not in self._inputs:
            raise InvalidArgument(f"Invalid input name: {name}; there are {[*self._inputs]}")
        return self._inputs[name]

    def _output(self, name: str) -> TensorInfo:
        if name not in self._outputs:
            raise InvalidArgument(f"Invalid output name: {name}; there are {[*self._outputs]}")
        return self._outputs[name]

    def _as_array(self, name: str, value: Any) -> NDArray[Any]:
        """An array must have the input's type, and a list is converted to it."""
        info = self._input(name)
        if isinstance(value, OrtValue):
            check_type("input", info, value._buffer.dtype)
            return value.numpy()
        if isinstance(value, list | tuple):
            return np.array(value, "float32" if info.dtype == "bf16" else numpy_name(info.dtype))
        array = np.asarray(value)
        check_type(
            "input", info, plumb_type(array.dtype) if array.dtype.kind in "biuf" else "string"
        )
        return array


def _take(idle: list[Item], create: Callable[[], Item]) -> Item:
    """Return an idle item or a new one. One `pop` is safe across threads."""
    try:
        return idle.pop()
    except IndexError:
        return create()


def _until_terminated(run_options: RunOptions | None) -> AbstractContextManager[None]:
    return nullcontext() if run_options is None else cancel_when(lambda: run_options.terminate)


def _check_not_terminated(run_options: RunOptions | None) -> None:
    if run_options is not None and run_options.terminate:
        raise Fail("the run was stopped, because RunOptions.terminate is set")
