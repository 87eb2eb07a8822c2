"""The builder and its settings."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from plumb.commands import build
from plumb.errors import UsageError
from plumb.model import Model
from plumb.options import BuildKeywords
from plumb.tensorrt._coverage import Closed, NotCovered
from plumb.tensorrt._logger import ILogger, LoggerMonitor
from plumb.tensorrt._network import INetworkDefinition
from plumb.tensorrt._runtime import ICudaEngine
from plumb.tensorrt._types import BuilderFlag, Dims, IHostMemory, ProfilingVerbosity

Profile = dict[str, list[Dims]]
"""Each input's min, opt and max shape."""


class IOptimizationProfile(Closed):
    def __init__(self) -> None:
        self._shapes: Profile = {}

    def set_shape(
        self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]
    ) -> None:
        self._shapes[input] = [Dims(min), Dims(opt), Dims(max)]

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes.get(input, [])


class ITimingCache(Closed):
    """The bytes of one of Plumb's timing cache files."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._data)

    def reset(self) -> bool:
        self._data = b""
        return True


class IBuilderConfig(Closed):
    """Limits on memory and on effort are kept but not used: none of them changes a result."""

    def __init__(self) -> None:
        self._profiles: list[IOptimizationProfile] = []
        self._pool_limits: dict[Any, int] = {}
        self._timing_cache: ITimingCache | None = None
        self._declare(
            flags=0,
            max_workspace_size=0,
            builder_optimization_level=3,
            avg_timing_iterations=1,
            min_timing_iterations=1,
            max_aux_streams=0,
            profiling_verbosity=ProfilingVerbosity.LAYER_NAMES_ONLY,
        )

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> int(flag) & 1)

    def set_memory_pool_limit(self, pool: Any, pool_size: int) -> None:
        self._pool_limits[pool] = pool_size

    def get_memory_pool_limit(self, pool: Any) -> int:
        return self._pool_limits.get(pool, 0)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache(bytes(serialized_timing_cache))

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    def _precision(self) -> str:
        names = (name for name in ("FP16", "BF16", "TF32") if self.get_flag(BuilderFlag[name]))
        return next(names, "declared").lower()

    def _joint_profile(self) -> Profile:
        """One engine serves every shape, so several profiles become the one that spans them."""
        joint: Profile = {}
        for profile in self._profiles:
            for name, (low, best, high) in profile._shapes.items():
                so_far = joint.setdefault(name, [low, best, high])
                if not len(low) == len(high) == len(so_far[0]):
                    raise UsageError(f"the profile shapes of {name!r} differ in rank")
                so_far[0] = Dims(map(min, so_far[0], low))
                so_far[2] = Dims(map(max, so_far[2], high))
        return joint


class Builder(Closed):
    """`plumb_options` takes keywords of plumb.build, such as `fusion` and `device`."""

    platform_has_fast_fp16 = True
    platform_has_tf32 = True
    platform_has_fast_int8 = False
    num_DLA_cores = 0

    def __init__(self, logger: ILogger) -> None:
        self._max_batch_size = 1
        self._uses_implicit_batch = False
        self._declare(
            logger=logger,
            plumb_options={},
            fp16_mode=False,
            strict_type_constraints=False,
            max_workspace_size=0,
            debug_sync=False,
        )

    @property
    def max_batch_size(self) -> int:
        return self._max_batch_size

    @max_batch_size.setter
    def max_batch_size(self, size: int) -> None:
        self._max_batch_size = size
        self._uses_implicit_batch = True

    @property
    def int8_mode(self) -> bool:
        return False

    @int8_mode.setter
    def int8_mode(self, wanted: bool) -> None:
        if wanted:
            raise NotCovered("Builder.int8_mode")

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, flags)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine:
        self._uses_implicit_batch = True
        return self.build_engine(network, IBuilderConfig())

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> IHostMemory:
        return self.build_engine(network, config).serialize()

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        model, node_precisions = network._to_model()
        implicit = network.has_implicit_batch_dimension
        profile = self._batch_profile(model) if implicit else config._joint_profile()
        options: BuildKeywords = {
            "precision": "fp16" if self.fp16_mode else config._precision(),
            "node_precisions": node_precisions,
            "min_shapes": {name: shapes[0] for name, shapes in profile.items()},
            "opt_shapes": {name: shapes[1] for name, shapes in profile.items()},
            "max_shapes": {name: shapes[2] for name, shapes in profile.items()},
        }
        options.update(self.plumb_options)
        monitor, cache = LoggerMonitor(self.logger), config._timing_cache
        if cache is None:
            return ICudaEngine(build(model, monitor=monitor, **options))
        with tempfile.TemporaryDirectory() as folder:
            path = options["timing_cache"] = Path(folder, "timing.cache")
            if cache._data:
                path.write_bytes(cache._data)
            engine = build(model, monitor=monitor, **options)
            cache._data = path.read_bytes() if path.exists() else b""
        return ICudaEngine(engine)

    build_engine_with_config = build_engine

    def _batch_profile(self, model: Model) -> Profile:
        batches = (1, self.max_batch_size, self.max_batch_size)
        return {
            info.name: [Dims(batch, *info.shape[1:]) for batch in batches] for info in model.inputs
        }
