import numpy as np
import psutil
import pytest

import plumb
import small_models
from serving_models import normal, resize_feed, resized_convolutions

LAYERS = 3
WEIGHT_BYTES = LAYERS * 128 * 128 * 9 * 4


def test_variants_share_their_weights(device):
    engine = plumb.build(resized_convolutions(LAYERS), device=device)
    first = engine.run(resize_feed(0))["y"]
    for variant in range(1, 12):
        # Four rows stay four under these scales, so only the plan is new.
        assert engine.run(resize_feed(variant))["y"].shape == first.shape
    assert WEIGHT_BYTES <= engine.inspect().memory.weight_bytes < 3 * WEIGHT_BYTES
    np.testing.assert_array_equal(engine.run(resize_feed(0))["y"], first)


@pytest.mark.slow
def test_memory_stays_flat_as_variants_come_and_go():
    engine, resident = plumb.build(resized_convolutions(16), device="cpu"), []
    for variant in range(80):
        engine.run(resize_feed(variant))
        resident.append(psutil.Process().memory_info().rss >> 20)
    assert resident[-1] - resident[0] < 60  # With 9 MiB of weights in each it would be 280.


def test_a_dropped_variant_frees_the_weights_that_were_its_own():
    model = small_models.parse(
        """g (float[1, 1, H, W] x, float[4] scales) => (float[1, 1, P, Q] y, float[4096] z) {
            y = Resize(x, , scales)
            gain = ReduceSum<keepdims = 0>(scales)
            z = Mul(w, gain)
        }""",
        w=normal(4096),
    )
    engine, held = plumb.build(model, device="cpu"), []
    for variant in range(80):
        engine.run(resize_feed(variant, channels=1))
        if variant in (0, 39, 79):
            held.append(engine.inspect().memory.weight_bytes)
    assert held[1] > held[0] + 30 * 4096 * 4
    assert held[2] == pytest.approx(held[1], rel=0.1)


def test_weights_that_differ_only_in_the_middle_are_told_apart(device):
    a = normal(4096)
    b = np.where(np.arange(4096) == 2048, 7, a)
    graph = """g (int64[1] i) => (float[1] y, float[1] z) { y = Gather(a, i) z = Gather(b, i) }"""
    outputs = plumb.run(small_models.parse(graph, a=a, b=b), {"i": np.array([2048])}, device=device)
    assert (outputs["y"], outputs["z"]) == (a[2048], 7)
