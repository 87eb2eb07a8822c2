"""Calibrators and their caches, on Plumb's quantiser."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

import plumb
from plumb._arrays import Arrays
from plumb._buffer import Buffer
from plumb.errors import FileError, InputError, UsageError
from plumb.model import Model
from plumb.options import Shape
from plumb.tensorrt._enums import CalibrationAlgoType
from plumb.tensorrt._network import Source

Ranges = dict[str, tuple[float, float]]

# A cache holds each tensor's largest magnitude divided by this, the largest int8.
_LARGEST_CODE = 127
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


def write_cache(ranges: Ranges, algorithm: Any) -> bytes:
    """TensorRT's format: a heading, then "name: scale" with the scale as a float's bits in hex."""
    lines = [f"TRT-100000-{_ALGORITHM_NAMES[algorithm]}"]
    for name, (low, high) in ranges.items():
        scale = max(abs(low), abs(high)) / _LARGEST_CODE
        lines.append(f"{name}: {struct.pack('>f', scale).hex()}")
    return "\n".join([*lines, ""]).encode()


def read_cache(cache: bytes) -> Ranges:
    heading, *lines = cache.decode("utf-8-sig", errors="replace").splitlines()
    if not heading.startswith("TRT-"):
        raise FileError("the calibration cache does not begin with 'TRT-'; delete it to calibrate")
    ranges = {}
    for number, line in enumerate(lines, 2):
        if not line.strip():
            continue
        name, _, bits = line.rpartition(": ")
        try:
            (scale,) = struct.unpack(">f", int(bits, 16).to_bytes(4))
        except (ValueError, OverflowError):
            raise FileError(
                f"line {number} of the calibration cache is {line!r}, not 'name: 3c010a14'; "
                "delete the cache to calibrate"
            ) from None
        ranges[name] = (-scale * _LARGEST_CODE, scale * _LARGEST_CODE)
    return ranges


def _batches(
    calibrator: IInt8Calibrator, model: Model, shapes: Mapping[str, Shape]
) -> Iterator[Arrays]:
    inputs = {info.name: (info.dtype, shapes.get(info.name, info.shape)) for info in model.inputs}
    for name, (_, shape) in inputs.items():
        if -1 in shape:
            raise UsageError(f"input {name!r} has dynamic sizes; call set_calibration_profile")
    given = 0
    while addresses := calibrator.get_batch(list(inputs)):
        if len(addresses) != len(inputs) or not all(addresses):
            raise InputError(f"get_batch gave {addresses}, not an address for each of {[*inputs]}")
        given += 1
        # The calibrator reuses its memory for the next batch.
        yield {
            name: Buffer.at(int(address), *about).numpy().copy()
            for (name, about), address in zip(inputs.items(), addresses, strict=True)
        }
    if not given:
        raise InputError("the calibrator has neither a batch nor a cache")


def calibrated_ranges(
    calibrator: IInt8Calibrator, source: Source, shapes: Mapping[str, Shape], **options: Any
) -> Ranges:
    """Return ranges by name in the source graph. They pass through the cache's format even when
    they are new, so that the build which writes a cache and those which read it give one engine.
    """
    script_names = {name: tensor.name for name, tensor in source.tensors.items()}
    cache = bytes(calibrator.read_calibration_cache() or b"")
    if not cache:
        batches = _batches(calibrator, source.model, shapes)
        found = plumb.quantize(source.model, batches, **options).ranges
        ranges = {script_names.get(name, name): limits for name, limits in found.items()}
        cache = write_cache(ranges, calibrator.get_algorithm())
        calibrator.write_calibration_cache(memoryview(cache))
    cached = read_cache(cache)
    return cached | {name: cached[own] for name, own in script_names.items() if own in cached}
