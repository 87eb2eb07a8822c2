"""Loops and conditionals, against the same computation in NumPy."""

import numpy as np
import pytest
from trt_helpers import EXPLICIT_BATCH, builder_on, run_by_name

import plumb
import plumb.tensorrt as trt

E = trt.ElementWiseOperation
ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)


class Script:
    def __init__(self, device):
        self.device = device
        self.builder = builder_on(device)
        self.network = self.builder.create_network(EXPLICIT_BATCH)

    def constant(self, array):
        return self.network.add_constant(np.shape(array), np.asarray(array)).get_output(0)

    def apply(self, operation, a, b):
        return self.network.add_elementwise(a, b, operation).get_output(0)

    def build(self, *layers):
        for layer in layers:
            self.network.mark_output(layer.get_output(0))
        config = self.builder.create_builder_config()
        self.engine = self.builder.build_engine_with_config(self.network, config)

    def run(self, **inputs):
        return run_by_name(self.engine, inputs, self.device)


@pytest.mark.parametrize("columns", [4, 40], ids=["unrolled", "looped"])
def test_a_counted_loop_iterates_carries_and_concatenates(device, columns):
    s, x = Script(device), np.arange(3.0 * columns, dtype=np.float32).reshape(3, columns)
    loop, count = s.network.add_loop(), s.constant(np.int32(columns))
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    column = loop.add_iterator(s.network.add_input("x", trt.float32, x.shape), 1, reverse=True)
    total = loop.add_recurrence(s.constant(np.zeros(3, np.float32)))
    following = s.apply(E.SUM, total.get_output(0), column.get_output(0))
    assert following.shape == (3,)
    total.set_input(1, following)
    forwards = loop.add_loop_output(following, trt.LoopOutput.CONCATENATE, 1)
    forwards.set_input(1, count)
    backwards = loop.add_loop_output(total.get_output(0), trt.LoopOutput.REVERSE)
    backwards.set_input(1, s.constant(np.int32(columns + 1)))
    s.build(
        loop.add_loop_output(total.get_output(0), trt.LoopOutput.LAST_VALUE), forwards, backwards
    )

    last, sums, earlier_sums = s.run(x=x)
    expected = x[:, ::-1].cumsum(1)
    np.testing.assert_array_equal(last, x.sum(1))
    np.testing.assert_array_equal(sums, expected)
    np.testing.assert_array_equal(earlier_sums, np.pad(expected.T[-2::-1], [(0, 2), (0, 0)]))
    assert plumb.check(s.engine.plumb_engine)


def test_a_while_loop_tests_before_each_trip(device):
    s = Script(device)
    loop = s.network.add_loop()
    value = loop.add_recurrence(s.network.add_input("x", trt.float32, ()))
    small = s.apply(E.LESS, value.get_output(0), s.constant(np.float32(100)))
    loop.add_trip_limit(small, trt.TripLimit.WHILE)
    value.set_input(1, s.apply(E.SUM, value.get_output(0), value.get_output(0)))
    s.build(loop.add_loop_output(value.get_output(0), trt.LoopOutput.LAST_VALUE))
    assert [s.run(x=np.float32(start))[0] for start in (3, 50, 100)] == [192, 100, 100]


def test_a_conditional_inside_a_loop_inside_a_loop(device):
    s = Script(device)
    outer, inner, branch = (
        s.network.add_loop(),
        s.network.add_loop(),
        s.network.add_if_conditional(),
    )
    outer.add_trip_limit(s.constant(np.int32(3)), trt.TripLimit.COUNT)
    inner.add_trip_limit(s.constant(np.int32(4)), trt.TripLimit.COUNT)
    row = outer.add_iterator(s.network.add_input("x", trt.float32, ROWS.shape)).get_output(0)
    element = inner.add_iterator(row).get_output(0)
    total = inner.add_recurrence(s.constant(np.float32(0)))
    branch.set_condition(s.apply(E.GREATER, element, s.constant(np.float32(5))))
    so_far = branch.add_input(total.get_output(0)).get_output(0)
    chosen = branch.add_output(s.apply(E.SUM, so_far, element), s.apply(E.SUB, so_far, element))
    total.set_input(1, chosen.get_output(0))
    of_row = inner.add_loop_output(total.get_output(0), trt.LoopOutput.LAST_VALUE)
    s.build(outer.add_loop_output(of_row.get_output(0), trt.LoopOutput.CONCATENATE))
    np.testing.assert_array_equal(s.run(x=ROWS)[0], np.where(ROWS > 5, ROWS, -ROWS).sum(1))


def test_only_the_chosen_branch_runs(device):
    s = Script(device)
    branch = s.network.add_if_conditional()
    index = s.network.add_input("index", trt.int32, ())
    branch.set_condition(s.apply(E.LESS, index, s.constant(np.int32(3))))
    row = s.network.add_gather(s.constant(ROWS), branch.add_input(index).get_output(0), 0)
    s.build(branch.add_output(row.get_output(0), s.constant(-ROWS[0])))
    np.testing.assert_array_equal(s.run(index=np.int32(2))[0], ROWS[2])
    np.testing.assert_array_equal(s.run(index=np.int32(99))[0], -ROWS[0])


def test_a_tensor_that_leaves_its_loop_without_an_output_layer_is_refused():
    s = Script("cpu")
    item = s.network.add_loop().add_iterator(s.network.add_input("x", trt.float32, ROWS.shape))
    item.name = "rows"
    with pytest.raises(plumb.ModelError, match="'rows'.*outside its loop"):
        s.build(item)
