"""Whole models from motifs."""

import contextlib
from dataclasses import dataclass

import numpy as np
import onnx

from generator import arithmetic, layers, movement
from generator.draft import Draft, Tensor, Unfit

MOTIFS = arithmetic.MOTIFS | movement.MOTIFS | layers.MOTIFS


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: list[dict[str, np.ndarray]]
    inner: list[str]
    """Float tensors that may be tapped."""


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


def generate(seed: int, dtype: type = np.float32) -> Case:
    g = Draft(seed, dtype)
    # Leaving most motifs out of a model makes the rest meet each other more often.
    share = g.pick(1, 0.5, 0.2)
    motifs = {m: weight for m, weight in MOTIFS.items() if g.chance(share)} | {arithmetic.binary: 8}
    results: list[Tensor] = []
    wanted = g.pick(1, 2, 3, 4, 6, 8, 12, 20)
    while len(results) < wanted:
        with contextlib.suppress(Unfit):
            results.append(g.random.choices(list(motifs), list(motifs.values()))[0](g))
    read = set().union(*map(_read_by, g.nodes))
    outputs = [x for x in results if x.name not in read or x is results[-1]]
    computed = [x for x in g.pool if x.name.startswith("t")]
    outputs += g.random.sample(computed, min(len(computed), g.pick(0, 0, 1, 2)))
    model = g.model(list({x.name: x for x in outputs}.values()))
    needed = _prune(model.graph)
    feeds = [{name: x for name, x in feed.items() if name in needed} for feed in g.feeds]
    return Case(model, feeds, [x.name for x in computed if x.name in needed])
