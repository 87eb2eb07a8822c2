"""Loops whose trip count and shapes are known on entry, which a GPU replays as one graph."""

import numpy as np
import pytest

import plumb
from small_models import parse

RUNNING_SUM = parse("""g (float[n] start, float[t, n] x) => (float[] last, float[] sums) {
    last, sums = Scan <num_scan_inputs = 1, body = step (float[n] sum, float[n] row)
        => (float[n] next, float[n] item) {
            twice = Add(row, row)
            next = Add(sum, twice)
            item = Sub(next, row)
        }> (start, x)
}""")

NESTED = parse("""g (int64 outer, int64 inner, float[n] x) => (float[] y) {
    y = Loop <body = a (int64 i, bool go, float[n] u) => (bool on, float[n] next) {
        on = Identity(go)
        next = Loop <body = b (int64 j, bool again, float[n] v) => (bool more, float[n] sum) {
            more = Identity(again)
            both = Mul(i, j)
            term = Cast <to = 1> (both)
            sum = Add(v, term)
        }> (inner, "", u)
    }> (outer, "", x)
}""")

GROWING = parse("""g (int64 trips, float[n] x) => (float[] y) {
    y = Loop <body = a (int64 i, bool go, float[m] u) => (bool on, float[k] longer) {
        on = Identity(go)
        longer = Concat <axis = 0> (u, x)
    }> (trips, "", x)
}""")


# An item of 8 floats goes straight into its stack, and one of 3 is copied there.
@pytest.mark.parametrize("width", [8, 3])
def test_each_call_gives_its_own_result_as_lengths_repeat_and_change(device, width):
    context = plumb.build(RUNNING_SUM, device=device).create_context()
    random = np.random.default_rng(0)
    sizes = [(9, width)] * 4 + [(2, width), (9, width), *[(40, width)] * 3, *[(40, 900)] * 3]
    for trips, columns in [*sizes, (0, width), (5, 0), (9, width)]:
        x = np.float32(random.integers(-9, 9, (trips + 1, columns)))
        got = context.run({"start": x[0], "x": x[1:]})
        sums = 2 * x.cumsum(0) - x[0]
        np.testing.assert_array_equal(got["last"], sums[-1])
        np.testing.assert_array_equal(got["sums"], (sums - x)[1:])


def test_a_counted_loop_runs_inside_another(device):
    context = plumb.build(NESTED, device=device).create_context()
    for outer, inner in [(7, 6), (7, 6), (5, 9)]:
        x = np.arange(5, dtype=np.float32)
        got = context.run({"outer": np.array(outer), "inner": np.array(inner), "x": x})
        np.testing.assert_array_equal(got["y"], x + sum(range(outer)) * sum(range(inner)))


def test_a_carried_value_may_still_grow(device):
    x = np.float32([1, 2, 3])
    got = plumb.build(GROWING, device=device).run({"trips": np.array(6), "x": x})
    np.testing.assert_array_equal(got["y"], np.tile(x, 7))
