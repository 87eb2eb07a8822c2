"""What an engine and its contexts share: the plumb.Engine, and the width of its indices."""

from plumb import _core
from plumb.engine import Engine
from plumb.errors import InputError
from plumb.model import TensorInfo
from plumb.tensorrt._enums import Severity
from plumb.tensorrt._logger import ILogger, LoggerMonitor
from plumb.tensorrt._translation import IMPLICIT_BATCH

Binding = int | str
"""An input or output, by index or by name."""


class IoTensors:
    """An engine's inputs and outputs, as the script has them.

    Before release 10, TensorRT made every int64 input and output int32, and scripts allocate four
    bytes an element. So each int64 tensor gets its width once, when the script first asks for its
    type or else when it first runs: 32 bits through the calls that release 10 removed, else 64.
    """

    def __init__(self, engine: Engine, logger: ILogger) -> None:
        self.logger = logger
        self.infos = {info.name: info for info in (*engine.inputs, *engine.outputs)}
        self.names = list(self.infos)
        self.input_names = [info.name for info in engine.inputs]
        self.output_names = [info.name for info in engine.outputs]
        declared = engine.model.inputs
        self.batch_axes = int(any(info.dim_names[:1] == (IMPLICIT_BATCH,) for info in declared))
        self.uses_old_calls = False
        self._undecided = [name for name, info in self.infos.items() if info.dtype == "int64"]
        self._narrowed: dict[str, str] = {}
        self.set_engine(engine)

    def set_engine(self, engine: Engine) -> None:
        """Take the engine as built, or its refit."""
        self.built = engine
        self._running: Engine | None = None

    @property
    def running(self) -> Engine:
        """The engine with the script's types."""
        if self._running is None:
            engine = self.built
            if self._narrowed:
                model = engine.model.with_types(self._narrowed)
                core = _core.build(model._core, engine.options, LoggerMonitor(self.logger))
                engine = Engine(core, engine._operators)
            self._running = engine
        return self._running

    def info(self, binding: Binding) -> TensorInfo:
        # Each further profile had its own run of indices.
        name = binding if isinstance(binding, str) else self.names[binding % len(self.names)]
        if name not in self.infos:
            raise InputError(f"the engine has no tensor {name!r}; it has {', '.join(self.names)}")
        return self.infos[name]

    def dtype(self, name: str) -> str:
        return self._narrowed.get(name) or self.infos[name].dtype

    def decide(self, name: str, *, narrow: bool) -> None:
        """Fix an int64 tensor's width, unless that is already done."""
        if name in self._undecided:
            self._undecided.remove(name)
            if narrow:
                self._narrowed[name] = "int32"
                self._running = None

    def decide_the_rest(self, *, narrow: bool) -> None:
        for name in list(self._undecided):
            self.decide(name, narrow=narrow)
            self.logger.log(
                Severity.WARNING,
                f"{name!r} is int64 in the model, and the script has not asked for its type, so "
                f"its buffer is taken to hold {self.dtype(name)}; to choose, first call "
                "get_tensor_dtype for int64 or get_binding_dtype for int32",
            )
