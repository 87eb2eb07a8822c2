"""The settings of a build."""

from collections.abc import Sequence
from typing import Any

from plumb.errors import UsageError
from plumb.tensorrt._coverage import Closed, Flags, NotCovered, bytes_of, only
from plumb.tensorrt._enums import (
    BuilderFlag,
    DeviceType,
    EngineCapability,
    HardwareCompatibilityLevel,
    ProfilingVerbosity,
    RuntimePlatform,
    TilingOptimizationLevel,
)
from plumb.tensorrt._types import Dims, IHostMemory

Profile = dict[str, list[Dims]]
"""Each input's min, opt and max shape."""


class IOptimizationProfile(Closed):
    """The ranges of shape inputs' values are kept but not used: any valid value runs."""

    def __init__(self) -> None:
        self._shapes: Profile = {}
        self._values: dict[str, list[list[int]]] = {}
        self._declare(extra_memory_target=1.0)

    def set_shape(
        self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]
    ) -> None:
        self._shapes[input] = [Dims(min), Dims(opt), Dims(max)]

    def get_shape(self, input: str) -> list[Dims]:
        return list(map(Dims, self._shapes.get(input, [])))

    def set_shape_input(
        self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]
    ) -> None:
        self._values[input] = [list(min), list(opt), list(max)]

    def get_shape_input(self, input: str) -> list[list[int]]:
        return self._values.get(input, [])


class ITimingCache(Closed):
    """The bytes of one of Plumb's timing cache files."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._data)

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        """Keep the larger of the two. A choice that it lacks is timed again."""
        self._data = max(input_cache._data, self._data, key=len)
        return True

    def reset(self) -> bool:
        self._data = b""
        return True


class IBuilderConfig(Flags):
    """What only tunes TensorRT is kept but not used: none of it changes a result."""

    default_device_type = only("default_device_type, for DLA", DeviceType.GPU)
    DLA_core = only("DLA_core", -1)
    engine_capability = only("engine_capability", EngineCapability.STANDARD)
    runtime_platform = only("runtime_platform", RuntimePlatform.SAME_AS_BUILD)
    algorithm_selector = only("algorithm_selector", None)
    plugins_to_serialize = only("plugins_to_serialize", [])

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._timing_cache: ITimingCache | None = None
        self._pool_limits: dict[Any, int] = {}
        self._previews: dict[Any, bool] = {}
        self._tactic_sources = 0
        self._declare(flags=0, int8_calibrator=None, progress_monitor=None)
        self._declare(
            quantization_flags=0,
            max_workspace_size=0,
            builder_optimization_level=3,
            avg_timing_iterations=1,
            min_timing_iterations=1,
            max_aux_streams=0,
            max_num_tactics=-1,
            l2_limit_for_tiling=-1,
            profile_stream=0,
            profiling_verbosity=ProfilingVerbosity.LAYER_NAMES_ONLY,
            hardware_compatibility_level=HardwareCompatibilityLevel.NONE,
            tiling_optimization_level=TilingOptimizationLevel.NONE,
        )

    def set_memory_pool_limit(self, pool: Any, pool_size: int) -> None:
        self._pool_limits[pool] = pool_size

    def get_memory_pool_limit(self, pool: Any) -> int:
        return self._pool_limits.get(pool, 0)

    def set_preview_feature(self, feature: Any, enable: bool) -> None:
        self._previews[feature] = enable

    def get_preview_feature(self, feature: Any) -> bool:
        return self._previews.get(feature, False)

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_quantization_flag(self, flag: Any) -> None:
        self.quantization_flags |= 1 << int(flag)

    def clear_quantization_flag(self, flag: Any) -> None:
        self.quantization_flags &= ~(1 << int(flag))

    def get_quantization_flag(self, flag: Any) -> bool:
        return bool(self.quantization_flags >> int(flag) & 1)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache(bytes_of(serialized_timing_cache, "a timing cache"))

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    def _first_flag(self, *names: str) -> str | None:
        """Return the first of these flags that is set, as the name of one of Plumb's precisions."""
        return next((name.lower() for name in names if self.get_flag(BuilderFlag[name])), None)

    def _refuse_uncovered_flags(self) -> None:
        for flag in (BuilderFlag.SAFETY_SCOPE, BuilderFlag.ERROR_ON_TIMING_CACHE_MISS):
            if self.get_flag(flag):
                raise NotCovered(str(flag))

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
