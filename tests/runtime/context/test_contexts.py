"""Shapes, caller-owned memory and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plumb
from small_models import WEIGHTS, X, dense, dense_answer, lookup, parse


def rows(count, seed=0):
    return np.random.default_rng(seed).integers(-8, 8, (count, 3)).astype(np.float32)


def test_one_context_takes_growing_shrinking_and_empty_shapes(device):
    context = plumb.build(dense(), device=device).create_context()
    for count in [1, 300, 0, 7, 300, 7, 7, 1]:
        np.testing.assert_array_equal(
            context.run({"x": rows(count)})["y"], dense_answer(rows(count))
        )


def test_inputs_that_break_an_assumption_get_a_second_plan(device):
    engine = plumb.build(
        parse("sum (float[A, 3] a, float[B, 3] b) => (float[C, 3] y) { y = Add(a, b) }"),
        device=device,
    )
    for first, second in [(4, 4), (4, 1), (1, 5), (2, 2)]:
        a, b = rows(first), rows(second, seed=1)
        np.testing.assert_array_equal(engine.run({"a": a, "b": b})["y"], a + b)
    with pytest.raises(plumb.InputError, match="to_y"):
        engine.run({"a": rows(2), "b": rows(3)})


def test_a_shape_outside_the_profile_is_refused():
    engine = plumb.build(dense(), device="cpu", min_shapes="x:2x3", max_shapes="x:4x3")
    for count, word in [(1, "smallest"), (5, "largest")]:
        with pytest.raises(plumb.InputError, match=word):
            engine.run({"x": rows(count)})


def test_an_index_out_of_range_names_its_node_and_the_context_survives(device):
    context = plumb.build(lookup(), device=device).create_context()
    scale = np.ones((2, 2), np.float32)
    with pytest.raises(plumb.InputError, match="node 'to_rows': an index is out of range"):
        context.run({"ids": np.array([0, 3]), "scale": scale})
    found = context.run({"ids": np.array([-1, 1]), "scale": scale})["rows"]
    np.testing.assert_array_equal(found, WEIGHTS[[2, 1]])


def test_an_index_is_checked_even_where_there_is_one_row(any_plan):
    model = parse("f (float[1, 2] t, int64[1] i) => (float[1, 2] y) { y = Gather(t, i) }")
    with pytest.raises(plumb.InputError, match="out of range"):
        plumb.build(model, device=any_plan).run({"t": WEIGHTS[:1], "i": np.array([1])})


def test_sample_indices_are_in_range_and_varied():
    ids = plumb.build(lookup(), device="cpu").sample_inputs("ids:200")["ids"]
    assert set(ids) == {0, 1, 2}


def test_an_output_can_be_the_next_input(device):
    model = parse(
        "grow (float[N, 3] past, float[1, 3] new) => (float[M, 3] all) "
        "{ all = Concat <axis = 0> (new, past) }"
    )
    context = plumb.build(model, device=device).create_context()
    context.bind_input("past", rows(0))
    for step in range(20):
        context.bind_input("new", rows(1, seed=step))
        context.enqueue()
        context.bind_input("past", context.output("all"))
    expected = np.concatenate([rows(1, seed=step) for step in reversed(range(20))])
    np.testing.assert_array_equal(context.fetch("all"), expected)

    for _ in range(2):  # The input stays as it was bound, though its memory is the output's.
        context.enqueue()
        np.testing.assert_array_equal(context.fetch("all")[1:], expected)


def test_unaligned_and_shared_buffers_of_the_callers_work():
    model = parse("turn (float[5, 5] x) => (float[5, 5] y) { y = Transpose(x) }")
    context = plumb.build(model, device="cpu").create_context()
    memory = np.arange(40, dtype=np.float32)
    for start in range(5):
        square = memory[start : start + 25].reshape(5, 5)
        expected = square.T.copy()
        context.bind_input("x", square)
        context.bind_output("y", square)
        context.enqueue()
        context.synchronize()
        np.testing.assert_array_equal(square, expected)


def test_an_output_buffer_that_is_too_small_is_refused_untouched():
    context = plumb.build(dense(), device="cpu").create_context()
    memory = np.full((3, 2), 7, np.float32)
    context.bind_input("x", rows(4))
    context.bind_output("y", memory)
    with pytest.raises(plumb.InputError, match="'y' needs 32 bytes"):
        context.enqueue()
    assert (memory == 7).all()


def test_threads_with_a_context_each_give_the_single_threaded_bits(device):
    engine = plumb.build(dense(), device=device)
    feeds = [{"x": np.random.default_rng(n).normal(size=(n, 3)).astype("f")} for n in range(1, 50)]
    expected = [engine.run(feed)["y"].tobytes() for feed in feeds]

    def work(seed):
        context = engine.create_context()
        order = np.random.default_rng(seed).integers(len(feeds), size=100)
        return all(context.run(feeds[k])["y"].tobytes() == expected[k] for k in order)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("a:1x3x224x224,b:1x128", {"a": (1, 3, 224, 224), "b": (1, 128)}),
        ("a:[1,3, 8] b:[0]", {"a": (1, 3, 8), "b": (0,)}),
        ("in:0:2x3,onnx::x:4", {"in:0": (2, 3), "onnx::x": (4,)}),
        ("'a:1,b':2 \"c d\":[]", {"a:1,b": (2,), "c d": ()}),
    ],
)
def test_shapes_are_read_in_both_notations(text, shapes):
    assert plumb.options.to_shapes(text) == shapes


@pytest.mark.parametrize(
    "text", ["a", "a:", ":1", "a:1x", "a:-1", "a:[1", "'a:1", "a:1,a:2", "a:1.5"]
)
def test_malformed_shapes_are_refused(text):
    with pytest.raises(plumb.UsageError, match="cannot read the shapes"):
        plumb.options.to_shapes(text)


def test_a_tensor_past_the_limit_on_size_is_refused_at_build_time():
    model = parse(
        "vast (float[1] x) => (float[A, B, C] y) { y = Expand(x, dims) }", dims=np.full(3, 2**20)
    )
    with pytest.raises(plumb.ModelError, match=r"to_y.*the limit is 1099511627776 elements"):
        plumb.build(model, device="cpu")


def test_a_call_queued_behind_one_with_a_bad_index_is_computed():
    model = parse(
        """g (int64[1] ids) => (float[1, 2] y) {
            rows = Gather(table, ids)
            y = MatMul(rows, w)
        }""",
        table=X,
        w=WEIGHTS,
    )
    context, y = plumb.build(model, device="cpu").create_context(), np.zeros((1, 2), np.float32)
    context.bind_output("y", y)
    for index in (5, 1):
        context.bind_input("ids", np.int64([index]))
        context.enqueue()
    np.testing.assert_array_equal(y, X[1:] @ WEIGHTS)
    with pytest.raises(plumb.InputError, match="out of range"):
        context.synchronize()
