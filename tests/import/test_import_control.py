"""Branches, loops, sequences and recurrent layers."""

import numpy as np
import pytest
from import_graphs import assert_matches_reference, normal, parse

import plumb


def test_the_data_chooses_between_branches_of_different_sizes(any_plan):
    model = parse("""(float[n] x) => (float[m] y) <float zero = {0}> {
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = g1 () => (float[] a) { a = Concat<axis = 0>(x, x) },
            else_branch = g2 () => (float[] b) { b = Mul(x, total) }>
    }""")
    engine, x = plumb.build(model, device=any_plan), np.float32([1, 2, 3])
    assert engine.run({"x": x})["y"].tolist() == [1, 2, 3, 1, 2, 3]
    assert engine.run({"x": -x[:2]})["y"].tolist() == [3, 6]


def test_a_branch_that_is_not_taken_puts_no_demands_on_sizes(any_plan):
    model = parse("""(float[n] x, bool pairs) => (float[a, b] y)
        <int64[2] two = {-1, 2}, int64[2] one = {-1, 1}> {
        y = If(pairs) <
            then_branch = g1 () => (float[] p) { p = Reshape(x, two) },
            else_branch = g2 () => (float[] q) { q = Reshape(x, one) }>
    }""")
    engine = plumb.build(model, device=any_plan)
    assert engine.run({"x": normal(3), "pairs": np.array(False)})["y"].shape == (3, 1)
    assert engine.run({"x": normal(4), "pairs": np.array(True)})["y"].shape == (2, 2)
    with pytest.raises(plumb.InputError, match="Reshape"):
        engine.run({"x": normal(3), "pairs": np.array(True)})


def test_a_branch_on_a_size_may_change_the_rank():
    model = parse("""(float[n, 3] x) => (float[] y) <int64[1] one = {1}, int64[1] first = {0}> {
        rows = Shape<end = 1>(x)
        single = Equal(rows, one)
        y = If(single) <
            then_branch = g1 () => (float[] a) { a = Squeeze(x, first) },
            else_branch = g2 () => (float[] b) { b = Identity(x) }>
    }""")
    engine = plumb.build(model, device="cpu")
    assert [engine.run({"x": normal(n, 3)})["y"].shape for n in (2, 1, 5)] == [(2, 3), (3,), (5, 3)]


def test_a_while_loop_grows_a_tensor_and_stacks_its_steps(any_plan):
    model = parse("""(float[n] x, float limit) => (float[] grown, float[] sums) {
        first = ReduceSum<keepdims = 0>(x)
        start = Less(first, limit)
        grown, sums = Loop(, start, x) <
            body = g (int64 i, bool go, float[] v) => (bool more, float[] longer, float sum) {
                longer = Concat<axis = 0>(v, x)
                sum = ReduceSum<keepdims = 0>(longer)
                more = Less(sum, limit)
            }>
    }""")
    engine = plumb.build(model, device=any_plan)
    for limit, sums in [(10, [6, 9, 12]), (4, [6]), (1, [])]:
        got = engine.run({"x": np.float32([1, 2]), "limit": np.float32(limit)})
        assert got["sums"].tolist() == sums
        assert got["grown"].tolist() == [1, 2] * (len(sums) + 1)


def test_a_loop_over_a_dynamic_axis_collects_a_sequence(any_plan):
    model = parse("""(float[n, 2] x) => (float[] y) <bool yes = {1}, int64 zero = {0}> {
        sizes = Shape(x)
        count = Gather(sizes, zero)
        rows = SplitToSequence<keepdims = 0>(x)
        empty = SequenceEmpty()
        all = Loop(count, yes, empty) <
            body = g (int64 i, bool go, seq(float[]) so_far) => (bool more, seq(float[]) next) {
                more = Identity(go)
                row = SequenceAt(rows, i)
                number = Cast<to = 1>(i)
                scaled = Mul(row, number)
                next = SequenceInsert(so_far, scaled)
            }>
        y = ConcatFromSequence<axis = 0>(all)
    }""")
    engine = plumb.build(model, device=any_plan)
    for x in (normal(3, 2), normal(1, 2), normal(40, 2)):
        expected = x * np.arange(len(x), dtype=np.float32)[:, None]
        np.testing.assert_array_equal(engine.run({"x": x})["y"], expected.ravel())


def test_nested_loops_slice_by_their_counters(any_plan):
    model = parse("""(float[n] x, int64 count) => (float y)
        <float zero = {0}, int64[1] first = {0}> {
        y = Loop(count, , zero) <body = outer (int64 i, bool go, float a) => (bool on, float b) {
            on = Identity(go)
            b = Loop(i, , a) <body = inner (int64 j, bool go2, float c) => (bool on2, float d) {
                on2 = Identity(go2)
                end = Unsqueeze(j, first)
                head = Slice(x, first, end)
                sum = ReduceSum<keepdims = 0>(head)
                d = Add(c, sum)
            }>
        }>
    }""")
    engine, x = plumb.build(model, device=any_plan), np.float32([1, 10, 100])
    for count in (0, 3, 7):
        expected = sum(x[:j].sum() for i in range(count) for j in range(i))
        assert engine.run({"x": x, "count": np.array(count)})["y"] == expected


def test_sequences_of_unlike_tensors_are_edited_at_build_time():
    model = parse("""(float[n] a, float[m] b) => (float[] y, int64 length, float[] last)
        <int64 zero = {0}, int64 back = {-1}> {
        s0 = SequenceConstruct(a, b, a)
        s1 = SequenceErase(s0, zero)
        s2 = SequenceInsert(s1, b, back)
        s3 = SequenceMap(s2) <body = g (float[] item) => (float[] minus) { minus = Neg(item) }>
        length = SequenceLength(s3)
        last = SequenceAt(s3, back)
        y = ConcatFromSequence<axis = 0>(s3)
    }""")
    got = plumb.build(model, device="cpu").run({"a": np.float32([1]), "b": np.float32([2, 3])})
    assert got["y"].tolist() == [-2, -3, -2, -3, -1]
    assert (got["length"], got["last"].tolist()) == (3, [-1])


@pytest.mark.parametrize(
    ("layer", "gates"),
    [
        ('RNN<activations = ["Relu", "LeakyRelu"], activation_alpha = [0.3],', 1),
        ("GRU<linear_before_reset = 1,", 3),
        ("GRU<clip = 0.5,", 3),
        ("LSTM<", 4),
        ("LSTM<input_forget = 1, clip = 0.5,", 4),
    ],
)
def test_recurrent_layers_stop_at_each_samples_length(layer, gates, any_plan):
    rows = 4 * gates
    model = parse(f"""(float[t, n, 3] x, float[2, {rows}, 3] w, float[2, {rows}, 4] r,
                       float[2, {2 * rows}] b, int32[n] lengths, float[2, n, 4] h)
        => (float[] y, float[] last) {{
        y, last = {layer} hidden_size = 4, direction = "bidirectional">(x, w, r, b, lengths, h)
    }}""")
    weights = {"w": normal(2, rows, 3), "r": normal(2, rows, 4) / 3, "b": normal(2, 2 * rows)}
    feeds = [
        weights
        | {"x": normal(max(n), len(n), 3), "lengths": np.int32(n), "h": normal(2, len(n), 4)}
        for n in ([5, 2, 3], [1])
    ]
    assert_matches_reference(model, feeds, any_plan)


SURVIVORS = parse("""(float[n] x) => (float[] y) <float zero = {0}> {
    kept = Greater(x, zero)
    places = NonZero(kept)
    indices = Squeeze(places)
    y = Gather(x, indices)
}""")


def test_a_squeeze_follows_the_number_of_survivors(any_plan):
    context = plumb.build(SURVIVORS, device=any_plan).create_context()
    for x in ([1, -2, 3], [-1, 2, -3], [4, -5, -6], [-1, -2, -3], [-1, -2, 9], [1, 2, 3]):
        x = np.float32(x)
        y, expected = context.run({"x": x})["y"], x[np.squeeze(np.nonzero(x > 0))]
        assert (y.shape, y.tolist()) == (expected.shape, expected.tolist())


def test_a_run_with_one_survivor_can_be_explained():
    assert plumb.explain(SURVIVORS, {"x": np.float32([-1, 2])}, device="cpu").first_fault is None


def repeated(ending, between="all = Identity(list)"):
    return parse(f"""(float[2, n] x, int64[n] counts) => (float[] y) <int64[1] two = {{2}}> {{
        trips = Size(counts)
        empty = SequenceEmpty()
        list = Loop(trips, "", empty) <body = g (int64 i, bool c, seq(float[]) old)
                                              => (bool d, seq(float[]) new) <int64[1] z = {{0}}> {{
            d = Identity(c)
            place = Unsqueeze(i, z)
            column = Gather<axis = 1>(x, place)
            count = Gather(counts, place)
            shape = Concat<axis = 0>(two, count)
            copies = Expand(column, shape)
            new = SequenceInsert(old, copies)
        }}>
        {between}
        y = ConcatFromSequence<{ending}>(all)
    }}""")


def test_a_loop_appends_items_of_different_lengths(any_plan):
    engine, x = plumb.build(repeated("axis = 1"), device=any_plan), normal(2, 3)
    for counts in [2, 1, 3], [0, 4, 0], [1, 1, 1]:
        y = engine.run({"x": x, "counts": np.array(counts)})["y"]
        np.testing.assert_array_equal(y, np.repeat(x, counts, axis=1))


def test_such_items_can_be_stacked_only_if_their_lengths_are_equal(any_plan):
    engine, x = plumb.build(repeated("axis = 0, new_axis = 1"), device=any_plan), normal(2, 3)
    y = engine.run({"x": x, "counts": np.array([4, 4, 4])})["y"]
    np.testing.assert_array_equal(y, np.repeat(x.T[:, :, None], 4, axis=2))
    with pytest.raises(plumb.InputError, match="different shapes"):
        engine.run({"x": x, "counts": np.array([3, 4, 5])})


def test_such_a_list_can_be_appended_to_after_its_loop(any_plan):
    engine = plumb.build(repeated("axis = 1", "all = SequenceInsert(list, x)"), device=any_plan)
    x, counts = normal(2, 3), np.array([2, 0, 5])
    y = engine.run({"x": x, "counts": counts})["y"]
    np.testing.assert_array_equal(y, np.hstack([np.repeat(x, counts, axis=1), x]))


def test_bound_inputs_may_need_other_guesses_at_every_call():
    context = plumb.build(SURVIVORS, device="cpu").create_context()
    for x, shape in ([1, -2], ()), ([1, 2], (2,)), ([-1, 2], ()), ([3, -2], ()), ([-1, -2], (0,)):
        context.bind_input("x", np.float32(x))
        context.enqueue()
        assert context.fetch("y").shape == shape
