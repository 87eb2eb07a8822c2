"""Whole models from motifs."""

import contextlib
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from generator import arithmetic, jumps, layers, movement, quantized, ranges, specialists
from generator.draft import Draft, Tensor, Unfit

HAZARDS = jumps.MOTIFS | ranges.MOTIFS
"""The motifs whose answer an optimiser or a narrow type is apt to change."""
PLAIN = arithmetic.MOTIFS | movement.MOTIFS | layers.MOTIFS
MOTIFS = PLAIN | HAZARDS | quantized.MOTIFS | specialists.MOTIFS | layers.BY_NAME
# One model in so many is quantised.
QUANTIZED_PERIOD = 7
# Models from this seed on have the specialists too. Earlier seeds keep the models that they had.
FIRST_WITH_SPECIALISTS = 100_000
FLOAT_TYPES = {np.float32: 16, np.float16: 3, np.float64: 1}


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: list[dict[str, np.ndarray]]
    inner: list[str]
    """Float tensors that may be tapped."""
    dtype: type
    hazards: frozenset[str]
    as_written: list[str]
    all_ones: list[str]
    precise: list[str]
    """The outputs of which a motif has promised each: see Draft."""
    is_quantized: bool


def _read_by(node: onnx.NodeProto) -> set[str]:
    inner = (n for attribute in node.attribute for n in attribute.g.node)
    return set(node.input).union(*map(_read_by, inner))


def _prune(graph: onnx.GraphProto) -> set[str]:
    """Drop what no output needs, and give the names that remain."""
    needed = {output.name for output in graph.output}
    for k in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[k].output):
            needed |= _read_by(graph.node[k])
        else:
            del graph.node[k]
    for entries in (graph.input, graph.initializer):
        for k in reversed(range(len(entries))):
            if entries[k].name not in needed:
                del entries[k]
    return needed


def _add_motifs(
    g: Draft, only: tuple[str, ...], offered: Mapping[Callable[[Draft], Tensor], float]
) -> tuple[list[Tensor], frozenset[str]]:
    """Gives each one's result, and the names of the hazards among them."""
    # Leaving most motifs out of a model makes the rest meet each other more often.
    share = g.pick(1, 0.5, 0.2)
    motifs = {
        motif: weight
        for motif, weight in offered.items()
        if (motif.__name__ in only if only else g.chance(share))
    }
    # One that fits any draft.
    motifs[arithmetic.binary] = 0.1 if only else 8
    results: list[Tensor] = []
    hazards = set()
    wanted = g.pick(1, 2) if only else g.pick(1, 2, 3, 4, 6, 8, 12, 20)
    while len(results) < wanted:
        [motif] = g.random.choices(list(motifs), list(motifs.values()))
        with contextlib.suppress(Unfit):
            results.append(motif(g))
            if motif in HAZARDS:
                hazards.add(motif.__name__)
    return results, frozenset(hazards)


def generate(seed: int, only: tuple[str, ...] = ()) -> Case:
    """`only` names the motifs to use, if not all."""
    [dtype] = random.Random(f"type {seed}").choices(list(FLOAT_TYPES), list(FLOAT_TYPES.values()))
    g = Draft(seed, dtype)
    asked = any(motif.__name__ in only for motif in quantized.MOTIFS)
    is_quantized = asked if only else seed % QUANTIZED_PERIOD == 3
    offered = PLAIN | (quantized.MOTIFS if is_quantized else HAZARDS)
    if seed >= FIRST_WITH_SPECIALISTS:
        offered |= specialists.MOTIFS
    results, hazards = _add_motifs(g, only, MOTIFS if only else offered)
    read = set().union(*map(_read_by, g.nodes))
    outputs = [x for x in results if x.name not in read or x is results[-1]]
    computed = [x for x in g.pool if x.name.startswith("t")]
    outputs += g.random.sample(computed, min(len(computed), g.pick(0, 0, 1, 2)))
    outputs += g.as_written + g.all_ones + g.precise
    model = g.model(list({x.name: x for x in outputs}.values()), opset=21 if is_quantized else 20)
    needed = _prune(model.graph)
    feeds = [{name: x for name, x in feed.items() if name in needed} for feed in g.feeds]
    inner = [x.name for x in computed if x.name in needed]
    as_written, all_ones, precise = (
        [x.name for x in tensors] for tensors in (g.as_written, g.all_ones, g.precise)
    )
    return Case(model, feeds, inner, dtype, hazards, as_written, all_ones, precise, is_quantized)
