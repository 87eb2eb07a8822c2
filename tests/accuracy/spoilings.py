"""Ways to spoil a right result, as faulty kernels and converters do, and what `check` says of each.

The tests take a few small models, and bench/verdict.py the whole zoo and pretrained ones.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import plumb

Arrays = dict[str, np.ndarray]
Random = np.random.Generator

LEAST_CHANGE = 0.02
"""A result is spoiled if it changed by this share of the values touched, and by over a millionth.

Swapping two equal rows, or zeroing a channel of zeros, spoils nothing.
"""


def along_an_axis(change: Callable[[np.ndarray, int, Random], None]) -> Callable[..., Any]:
    """`change` gets the result with one axis moved to the front, and an index along that."""

    def spoil(y: np.ndarray, random: Random) -> np.ndarray:
        axes = [axis for axis, extent in enumerate(y.shape) if extent > 1]
        if axes:
            view = np.moveaxis(y, random.choice(axes), 0)
            change(view, random.integers(len(view)), random)
        return y

    return spoil


@along_an_axis
def zeroed_slice(y: np.ndarray, k: int, random: Random) -> None:
    y[k] = 0


@along_an_axis
def swapped_slices(y: np.ndarray, k: int, random: Random) -> None:
    other = (k + random.integers(1, len(y))) % len(y)
    y[[k, other]] = y[[other, k]]


@along_an_axis
def stale_slice(y: np.ndarray, k: int, random: Random) -> None:
    y[k] = y[k - 1]


@along_an_axis
def scaled_slice(y: np.ndarray, k: int, random: Random) -> None:
    y[k] = y[k] * random.choice([0.5, 0.9, 1.1, -1])


@along_an_axis
def shifted_slice(y: np.ndarray, k: int, random: Random) -> None:
    y[k] = y[k] + 0.1 * np.abs(y[k]).max()


@along_an_axis
def zeroed_tail(y: np.ndarray, k: int, random: Random) -> None:
    y[-max(1, len(y) // 8) :] = 0


@along_an_axis
def off_by_one(y: np.ndarray, k: int, random: Random) -> None:
    y[:] = np.roll(y, 1, axis=0)


@along_an_axis
def permuted(y: np.ndarray, k: int, random: Random) -> None:
    y[:] = y[random.permutation(len(y))]


def zeroed_stride(y: np.ndarray, random: Random) -> np.ndarray:
    stride = random.integers(2, 8)
    y.flat[random.integers(stride) :: stride] = 0
    return y


def zeroed_small_values(y: np.ndarray, random: Random) -> np.ndarray:
    return np.where(np.abs(y) < np.median(np.abs(y)), 0, y)


def zeroed_element(y: np.ndarray, random: Random) -> np.ndarray:
    y.flat[random.integers(y.size)] = 0
    return y


def misplaced_element(y: np.ndarray, random: Random) -> np.ndarray:
    y.flat[random.integers(y.size)] = y.flat[random.integers(y.size)]
    return y


def scaled_whole(y: np.ndarray, random: Random) -> np.ndarray:
    return y * 1.05


def transposed(y: np.ndarray, random: Random) -> np.ndarray:
    """The elements in another layout's order, under the right shape."""
    return y.transpose(random.permutation(y.ndim)).reshape(y.shape)


def dropped_row(y: np.ndarray, random: Random) -> np.ndarray:
    """A lost detection, in an output that is padded to keep its size."""
    if y.ndim == 0 or len(y) < 2:
        return y
    return np.concatenate([np.delete(y, random.integers(len(y)), axis=0), np.zeros_like(y[:1])])


def wrong_integer(y: np.ndarray, random: Random) -> np.ndarray:
    if y.dtype.kind in "iu":
        y.flat[random.integers(y.size)] += 1
    return y


SPOILINGS = {
    "zeroed slice": zeroed_slice,
    "swapped slices": swapped_slices,
    "stale slice": stale_slice,
    "scaled slice": scaled_slice,
    "shifted slice": shifted_slice,
    "zeroed tail": zeroed_tail,
    "off by one": off_by_one,
    "permuted": permuted,
    "zeroed stride": zeroed_stride,
    "zeroed small values": zeroed_small_values,
    "zeroed element": zeroed_element,
    "misplaced element": misplaced_element,
    "scaled whole": scaled_whole,
    "transposed": transposed,
    "dropped row": dropped_row,
    "wrong integer": wrong_integer,
}


def is_spoiled(right: np.ndarray, changed: np.ndarray) -> bool:
    touched = right != changed
    if right.dtype.kind != "f" or not touched.any():
        return bool(touched.any())
    change = np.abs(changed - right)[touched].max()
    return bool(change > max(LEAST_CHANGE * np.abs(right[touched]).max(), 1e-6))


def spoiled_results(right: Arrays, rounds: int, seed: int) -> Iterator[tuple[str, str, Arrays]]:
    """Yield the spoiling, the output that it was done to, and all the outputs."""
    random = np.random.default_rng(seed)
    names = [name for name, values in right.items() if values.size]
    for kind, spoil in [*SPOILINGS.items()] * rounds:
        name = str(random.choice(names))
        changed = spoil(right[name].copy(), random).astype(right[name].dtype)
        if is_spoiled(right[name], changed):
            yield kind, name, {**right, name: changed}


class Outcome(NamedTuple):
    spoiling: str
    output: str
    verdict: str


def judge_spoiled(
    engine: plumb.Engine, feed: Arrays, rounds: int = 1, seed: int = 0
) -> tuple[str, list[Outcome]]:
    """Return the verdict on the engine's own outputs, as saved tensors, and on each spoiling."""
    right = engine.run(feed)
    spoiled = list(spoiled_results(right, rounds, seed))
    results = [right, *(outputs for _, _, outputs in spoiled)]
    first, *cases = plumb.check(engine, [feed] * len(results), against=results).cases
    pairs = zip(spoiled, cases, strict=True)
    return first.verdict, [Outcome(kind, name, case.verdict) for (kind, name, _), case in pairs]
