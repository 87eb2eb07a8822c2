"""Holds an engine against the reference."""

import numpy as np

import plumb

# Of the largest element: a few roundings of each type.
TOLERANCES = {"fp32": 5e-6, "fp16": 3e-3, "bf16": 2.4e-2}


def assert_exact_and_repeatable(engine, model, feed, precision):
    """Three runs, since a GPU launches the first kernel by kernel and the rest as a graph."""
    exact = plumb.build(model, device="reference").run(feed)
    first, *later = (engine.run(feed) for _ in range(3))
    for name, wanted in exact.items():
        limit = TOLERANCES[precision] * np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(first[name], wanted, rtol=0, atol=limit, err_msg=name)
        assert all(run[name].tobytes() == first[name].tobytes() for run in later), name


def shapes_of(feed):
    return {name: x.shape for name, x in feed.items()}


def tactics_at(engine, feed):
    return [kernel.tactic for kernel in engine.inspect(shapes_of(feed)).kernels]
