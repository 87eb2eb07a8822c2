"""The builder."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import plumb
from plumb import _core
from plumb.errors import Cancelled
from plumb.model import Model
from plumb.tensorrt._calibration import Ranges, calibrated_ranges
from plumb.tensorrt._config import IBuilderConfig, IOptimizationProfile, ITimingCache, Profile
from plumb.tensorrt._coverage import Closed, only
from plumb.tensorrt._engine import ICudaEngine
from plumb.tensorrt._enums import Severity
from plumb.tensorrt._logger import ILogger, LoggerMonitor
from plumb.tensorrt._network import INetworkDefinition, Source
from plumb.tensorrt._plugins import IPluginRegistry
from plumb.tensorrt._streams import IStreamWriter, write_all
from plumb.tensorrt._types import Dims, IHostMemory


class Builder(Closed):
    """`plumb_options` takes keywords of plumb.build, such as `fusion` and `device`."""

    platform_has_fast_fp16 = platform_has_tf32 = platform_has_fast_int8 = True
    num_DLA_cores = max_DLA_batch_size = 0
    gpu_allocator = only("gpu_allocator", None)
    error_recorder = only("error_recorder", None)

    def __init__(self, logger: ILogger) -> None:
        self._max_batch_size = 1
        self._uses_implicit_batch = False
        self._declare(
            logger=logger,
            plumb_options={},
            fp16_mode=False,
            int8_mode=False,
            int8_calibrator=None,
            strict_type_constraints=False,
            max_workspace_size=0,
            max_threads=1,
            debug_sync=False,
        )

    @property
    def max_batch_size(self) -> int:
        return self._max_batch_size

    @max_batch_size.setter
    def max_batch_size(self, size: int) -> None:
        self._max_batch_size = size
        self._uses_implicit_batch = True

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, flags)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def get_plugin_registry(self) -> IPluginRegistry:
        return IPluginRegistry()

    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        try:
            plumb.Network(network.to_model()).validate()
        except (plumb.ModelError, plumb.UsageError) as error:
            self.logger.log(Severity.ERROR, str(error))
            return False
        return True

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine | None:
        self._uses_implicit_batch = True
        return self.build_engine(network, IBuilderConfig())

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> IHostMemory | None:
        engine = self.build_engine_with_config(network, config)
        return None if engine is None else engine.serialize()

    def build_serialized_network_to_stream(
        self, network: INetworkDefinition, config: IBuilderConfig, writer: IStreamWriter
    ) -> bool:
        plan = self.build_serialized_network(network, config)
        return plan is not None and write_all(writer, plan)

    def build_engine_with_config(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> ICudaEngine | None:
        """Return None if the progress monitor cancels the build. A failure raises."""
        config._refuse_uncovered_flags()
        network._built_quantized = self._quantized_precision(config) is not None
        source = network._to_source()
        options = self._options(network, config, source)
        try:
            with (
                LoggerMonitor(self.logger, config.progress_monitor) as monitor,
                self._timing_cache_file(config._timing_cache) as timings,
            ):
                model = self._quantized(network, config, source, options, monitor)
                built = plumb.build(model, monitor=monitor, **(options | timings))
        except Cancelled as cancelled:
            self.logger.log(Severity.ERROR, str(cancelled))
            return None
        engine = ICudaEngine(built, self.logger)
        engine.name = network.name
        return engine

    build_engine = build_engine_with_config

    def _options(
        self, network: INetworkDefinition, config: IBuilderConfig, source: Source
    ) -> dict[str, Any]:
        implicit = network.has_implicit_batch_dimension
        batches = (1, self.max_batch_size, self.max_batch_size)
        profile = _batch_profile(source.model, *batches) if implicit else config._joint_profile()
        precision = "fp16" if self.fp16_mode else config._first_flag("FP16", "BF16", "TF32")
        return {
            "precision": precision or "declared",
            "node_precisions": source.node_precisions,
            "min_shapes": {name: shapes[0] for name, shapes in profile.items()},
            "opt_shapes": {name: shapes[1] for name, shapes in profile.items()},
            "max_shapes": {name: shapes[2] for name, shapes in profile.items()},
        } | self.plumb_options

    @contextlib.contextmanager
    def _timing_cache_file(self, cache: ITimingCache | None) -> Iterator[dict[str, Any]]:
        """Give the build option that reads and extends the cache."""
        if cache is None:
            yield {}
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "timing.cache")
            path.write_bytes(cache._data)
            if _core.is_foreign_timing_cache(str(path)):
                self.logger.log(Severity.WARNING, "the timing cache is not Plumb's; it is ignored")
                path.unlink()
            yield {"timing_cache": path}
            cache._data = path.read_bytes() if path.exists() else b""

    def _quantized_precision(self, config: IBuilderConfig) -> str | None:
        return "int8" if self.int8_mode else config._first_flag("INT8", "FP8")

    def _quantized(
        self,
        network: INetworkDefinition,
        config: IBuilderConfig,
        source: Source,
        options: dict[str, Any],
        monitor: LoggerMonitor,
    ) -> Model:
        """Return the model with the Q/DQ nodes that the INT8 or FP8 flag asks for, if any."""
        precision = self._quantized_precision(config)
        if precision is None or network.has_explicit_precision:
            return source.model
        settings: dict[str, Any] = {"precision": precision, "monitor": monitor}
        settings |= {key: options[key] for key in ("device", "node_precisions") if key in options}
        ranges: Ranges = {}
        calibrator = config.int8_calibrator or self.int8_calibrator
        if calibrator is not None:
            shapes = options["opt_shapes"]
            if network.has_implicit_batch_dimension:
                profile = _batch_profile(source.model, calibrator.get_batch_size())
                shapes = {name: only_shape for name, (only_shape,) in profile.items()}
            elif config._calibration_profile is not None:
                shapes = {name: s[1] for name, s in config._calibration_profile._shapes.items()}
            ranges = calibrated_ranges(calibrator, source, shapes, self.logger, **settings)
        ranges |= {name: t.dynamic_range for name, t in source.tensors.items() if t.dynamic_range}
        if not ranges:
            cause = "there is no calibrator, dynamic range or Q/DQ layer"
            self.logger.log(Severity.WARNING, f"nothing runs in {precision}, since {cause}")
            return source.model
        return plumb.quantize(source.model, ranges=ranges, **settings).model


def _batch_profile(model: Model, *batches: int) -> Profile:
    return {info.name: [Dims(batch, *info.shape[1:]) for batch in batches] for info in model.inputs}
