"""What an engine and its contexts share: the plumb.Engine, and its inputs and outputs."""

from plumb import _core
from plumb.engine import Engine
from plumb.errors import InputError
from plumb.model import TensorInfo
from plumb.tensorrt._index_types import IndexTypes
from plumb.tensorrt._logger import ILogger, LoggerMonitor
from plumb.tensorrt._translation import IMPLICIT_BATCH

Binding = int | str
"""An input or output, by index or by name."""


class IoTensors:
    def __init__(self, engine: Engine, logger: ILogger) -> None:
        self.logger = logger
        self.infos = {info.name: info for info in (*engine.inputs, *engine.outputs)}
        self.names = list(self.infos)
        self.input_names = [info.name for info in engine.inputs]
        self.output_names = [info.name for info in engine.outputs]
        declared = engine.model.inputs
        self.batch_axes = int(any(info.dim_names[:1] == (IMPLICIT_BATCH,) for info in declared))
        self.int64_names = [name for name, info in self.infos.items() if info.dtype == "int64"]
        self.index_types = IndexTypes(logger, "set engine.plumb_index_type to the type it holds")
        self.set_engine(engine)

    def set_engine(self, engine: Engine) -> None:
        """Take the engine as built, or its refit."""
        self.built = engine
        self._variants: dict[tuple[str, ...], Engine] = {(): engine}

    def with_int32(self, names: tuple[str, ...]) -> Engine:
        """Return the engine in which these int64 tensors are int32."""
        if names not in self._variants:
            model = self.built.model.with_types(dict.fromkeys(names, "int32"))
            core = _core.build(model._core, self.built.options, LoggerMonitor(self.logger))
            self._variants[names] = Engine(core, self.built._operators)
        return self._variants[names]

    def info(self, binding: Binding) -> TensorInfo:
        # Each further profile had its own run of indices.
        name = binding if isinstance(binding, str) else self.names[binding % len(self.names)]
        if name not in self.infos:
            raise InputError(f"the engine has no tensor {name!r}; it has {', '.join(self.names)}")
        return self.infos[name]

    def dtype(self, binding: Binding) -> str:
        """Return the type that the script is told."""
        dtype = self.info(binding).dtype
        return (self.index_types.chosen or dtype) if dtype == "int64" else dtype
