"""Calibrators and their caches, on Plumb's quantiser."""

from collections.abc import Iterator, Mapping
from typing import Any

import plumb
from plumb import _core, _cuda
from plumb._arrays import Arrays
from plumb._buffer import Buffer
from plumb.errors import InputError, UsageError
from plumb.model import Model
from plumb.options import Shape
from plumb.tensorrt._coverage import address_of
from plumb.tensorrt._enums import CalibrationAlgoType
from plumb.tensorrt._index_types import IndexTypes
from plumb.tensorrt._logger import ILogger
from plumb.tensorrt._network import Source
from plumb.tensorrt._types import volume

Ranges = dict[str, tuple[float, float]]

_ALGORITHM_NAMES = (
    "LegacyCalibration",
    "EntropyCalibration",
    "EntropyCalibration2",
    "MinMaxCalibration",
)


class IInt8Calibrator:
    """Subclass it and define `get_batch`. Plumb finds ranges in its own way for every algorithm."""

    _algorithm = CalibrationAlgoType.MINMAX_CALIBRATION

    def get_algorithm(self) -> Any:
        return self._algorithm

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> list[int] | None:
        """Return the address of the next batch of each named input, or None after the last."""
        raise NotImplementedError("a subclass of a calibrator defines get_batch(names)")

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: memoryview) -> None:
        pass


class IInt8LegacyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.LEGACY_CALIBRATION


class IInt8EntropyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8EntropyCalibrator2(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION_2


class IInt8MinMaxCalibrator(IInt8Calibrator):
    pass


def _next_addresses(calibrator: IInt8Calibrator, names: list[str]) -> list[int]:
    try:
        return list(map(address_of, calibrator.get_batch(names) or ()))
    except StopIteration:
        # TensorRT ends the calibration here too, and scripts rely on it.
        return []


def _copy_of(name: str, address: int, dtype: str, shape: Shape, index_types: IndexTypes) -> Any:
    """The calibrator reuses its memory for the next batch."""
    if dtype != "int64":
        return Buffer.at(address, dtype, shape).numpy().copy()
    held = index_types.of_buffer(name, address, volume(shape), _cuda.room_at(address))
    return Buffer.at(address, held, shape).numpy().astype(dtype)


def _batches(
    calibrator: IInt8Calibrator, model: Model, shapes: Mapping[str, Shape], logger: ILogger
) -> Iterator[Arrays]:
    inputs = {info.name: (info.dtype, shapes.get(info.name, info.shape)) for info in model.inputs}
    for name, (_, shape) in inputs.items():
        if -1 in shape:
            raise UsageError(f"input {name!r} has dynamic sizes; call set_calibration_profile")
    given, index_types = (
        0,
        IndexTypes(logger, "set the input's dtype to trt.int32 if it holds that"),
    )
    while addresses := _next_addresses(calibrator, list(inputs)):
        if len(addresses) != len(inputs) or not all(addresses):
            raise InputError(f"get_batch gave {addresses}, not an address for each of {[*inputs]}")
        given += 1
        yield {
            name: _copy_of(name, address, *about, index_types)
            for (name, about), address in zip(inputs.items(), addresses, strict=True)
        }
    if not given:
        raise InputError("the calibrator has neither a batch nor a cache")


def calibrated_ranges(
    calibrator: IInt8Calibrator,
    source: Source,
    shapes: Mapping[str, Shape],
    logger: ILogger,
    **options: Any,
) -> Ranges:
    """Return ranges by name in the source graph. They pass through the cache's format even when
    they are new, so that the build which writes a cache and those which read it give one engine.
    """
    script_names = {name: tensor.name for name, tensor in source.tensors.items()}
    cache = bytes(calibrator.read_calibration_cache() or b"")
    if not cache:
        batches = _batches(calibrator, source.model, shapes, logger)
        found = plumb.quantize(source.model, batches, **options).ranges
        ranges = {script_names.get(name, name): limits for name, limits in found.items()}
        algorithm = _ALGORITHM_NAMES[calibrator.get_algorithm()]
        cache = _core.format_calibration_cache(ranges, algorithm).encode()
        calibrator.write_calibration_cache(memoryview(cache))
    cached = _core.parse_calibration_cache(cache.decode(errors="replace"))
    return cached | {name: cached[own] for name, own in script_names.items() if own in cached}
