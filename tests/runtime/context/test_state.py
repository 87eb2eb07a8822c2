"""Outputs that stay in the context as the next call's inputs."""

import functools
import json

import numpy as np
import onnx.parser
import pytest

import plumb
from small_models import dense, parse, saved
from state_models import (
    DEPTH,
    HEADS,
    MODELS,
    SLOTS,
    VOCABULARY,
    appending_decoder,
    calls,
    first_state,
    plain_loop,
)

LENGTHS = (3, 1, 1, 1, 1, 2, 1)


@functools.cache
def engine_for(kind, device, **options):
    return plumb.build(MODELS[kind](), device=device, state="auto", **options)


def exact(kind, sequence, state=None):
    reference = plumb.build(MODELS[kind](), device="reference")
    return plain_loop(reference, sequence, state or first_state(kind))


def assert_near(got, expected, tolerance=1e-5):
    assert got.shape == expected.shape
    assert np.abs(got - expected).max(initial=0) <= tolerance * np.abs(expected).max(initial=0)


def assert_goes_on(context, kind, sequence, state=None, tolerance=1e-5):
    sequence = list(sequence)
    results, state = exact(kind, sequence, state)
    for inputs, expected in zip(sequence, results, strict=True):
        (got,) = context.run(inputs).values()
        assert_near(got, expected, tolerance)
    for name, value in context.read_state().items():
        assert_near(value, state[name], tolerance)
    return state


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
def test_calls_go_on_from_the_last_until_a_reset(any_plan, kind, precision, tolerance):
    context = engine_for(kind, any_plan, precision=precision).create_context()
    assert_goes_on(context, kind, calls(kind, LENGTHS), tolerance=tolerance)
    context.reset_state()
    assert_goes_on(context, kind, calls(kind, (2, 1), 3), first_state(kind, 3), tolerance)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_state_gives_the_bits_of_the_plain_loop(any_plan, kind, precision):
    engine = engine_for(kind, any_plan, precision=precision)
    results, _ = plain_loop(engine, calls(kind, LENGTHS), first_state(kind))
    context = engine.create_context()
    for inputs, expected in zip(calls(kind, LENGTHS), results, strict=True):
        np.testing.assert_array_equal(*context.run(inputs).values(), expected)


@pytest.mark.parametrize("kind", ["appending", "scattering"])
def test_a_cache_is_updated_in_place(any_plan, kind):
    rewrites = engine_for(kind, any_plan).inspect().rewrites
    assert sum(rewrite.rule == "update-in-place" for rewrite in rewrites) == 2
    context = engine_for(kind, any_plan, disable="update-in-place").create_context()
    assert_goes_on(context, kind, calls(kind, LENGTHS))


def test_a_cache_keeps_its_contents_as_it_outgrows_its_room(device):
    context = engine_for("appending", device).create_context()
    assert_goes_on(context, "appending", calls("appending", (3, 507, 1, 1, 1, 1, 600, 1)))


def test_the_reference_keeps_state_too():
    context = engine_for("appending", "reference").create_context()
    assert_goes_on(context, "appending", calls("appending", LENGTHS))


@pytest.mark.parametrize("kind", MODELS)
def test_state_moves_to_another_context_and_contexts_share_none(device, kind):
    engine = engine_for(kind, device)
    first, second = engine.create_context(), engine.create_context()
    state = assert_goes_on(first, kind, calls(kind, (3, 1)))
    second.set_state(first.read_state())
    for context in second, first:
        assert_goes_on(context, kind, calls(kind, (1, 2), start=4), state)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("rows", [[1, 0], [1, 1, 0], [1]])
def test_beams_are_reordered(any_plan, kind, rows):
    axis = int(kind == "recurrent")
    context = engine_for(kind, any_plan).create_context()
    state = assert_goes_on(context, kind, calls(kind, (3, 1)))
    context.reorder_state(rows, axis)
    state = {name: value.take(rows, axis) for name, value in state.items()}
    assert_goes_on(context, kind, calls(kind, (1, 1), len(rows), start=4), state)


@pytest.mark.parametrize("kind", ["appending", "scattering"])
def test_a_call_that_fails_leaves_the_state(device, kind):
    context = engine_for(kind, device).create_context()
    state = assert_goes_on(context, kind, calls(kind, (3, 1)))
    (good,) = calls(kind, (1,), start=4)
    bad = [good | {"input_ids": np.full((2, 1), VOCABULARY)}, *calls(kind, (1,), 3, start=4)]
    if kind == "scattering":
        bad.append(good | {"cache_position": np.array([SLOTS])})
    for inputs in bad:
        with pytest.raises(plumb.InputError):
            context.run(inputs)
    with pytest.raises(plumb.InputError, match="has no row 2"):
        context.reorder_state([0, 2])
    for name, value in context.read_state().items():
        assert_near(value, state[name])
    assert_goes_on(context, kind, [good], state)


def test_passing_the_limit_is_an_error_that_loses_nothing(device):
    limit = {"past_*": (2, HEADS, 4, DEPTH)}
    engine = plumb.build(appending_decoder(), device=device, state="auto", max_shapes=limit)
    context = engine.create_context()
    state = assert_goes_on(context, "appending", calls("appending", (3, 1, 1)))
    with pytest.raises(plumb.InputError, match=r"passed its limit.*'past_key' is 2x2x5x16"):
        context.run(*calls("appending", (1,), start=5))
    window = {name: value[:, :, 2:] for name, value in context.read_state().items()}
    assert_near(window["past_key"], state["past_key"][:, :, 2:])
    context.set_state(window)
    assert_goes_on(context, "appending", calls("appending", (1,), start=3), window)


def test_a_cache_that_overflows_fp16_is_widened_for_the_rest_of_the_sequence(any_plan):
    model = appending_decoder(scale_of_last_token=3e5)
    sequence = list(calls("appending", (3, 1, 1, 1)))
    sequence[1]["input_ids"][:] = VOCABULARY - 1
    reference = plumb.build(model, device="reference")
    results, state = plain_loop(reference, sequence, first_state("appending"))
    context = plumb.build(model, device=any_plan, state="auto", precision="fp16").create_context()
    for inputs, expected in zip(sequence, results, strict=True):
        assert_near(context.run(inputs)["logits"], expected, 1e-2)
    assert_near(context.read_state()["past_value"], state["past_value"], 1e-2)


def test_queued_calls_go_on_from_each_other(device):
    context = engine_for("appending", device).create_context()
    for inputs in calls("appending", LENGTHS):
        for name, value in inputs.items():
            context.bind_input(name, value)
        context.enqueue()
    results, state = exact("appending", calls("appending", LENGTHS))
    assert_near(context.fetch("logits"), results[-1])
    assert_near(context.fetch("present_key"), state["past_key"])


@pytest.mark.parametrize(
    "body",
    [
        "next_cache = Concat<axis = 0>(cache, x)\n y = ReduceSum<keepdims = 0>(cache)",
        "next_cache = Concat<axis = 0>(x, cache)\n y = ReduceSum<keepdims = 0>(next_cache)",
        "next_cache = Concat<axis = 0>(cache, x, x)\n y = ReduceSum<keepdims = 0>(next_cache)",
        "next_cache = Concat<axis = 0>(cache, cache, x)\n y = ReduceMax<keepdims = 0>(x)",
        "all = Concat<axis = 0>(cache, x)\n next_cache = Slice(all, from, to)\n"
        "y = ReduceSum<keepdims = 0>(all)",
        "next_cache = Identity(x)\n y = ReduceSum<keepdims = 0>(cache)",
        "next_cache = Identity(cache)\n y = ReduceSum<keepdims = 0>(x)",
    ],
)
def test_other_ways_to_update_state_give_what_the_graph_says(any_plan, body):
    model = parse(
        "g (float[n, 3] x, float[m, 3] cache) => (float y, float[k, 3] next_cache) {" + body + "}",
        **{"from": np.array([-3]), "to": np.array([99])},
    )
    reference = plumb.build(model, device="reference")
    context = plumb.build(model, device=any_plan, state="auto").create_context()
    cache = np.ones((1, 3), np.float32)
    context.set_state({"cache": cache})
    for step in range(4):
        x = np.arange(6, dtype=np.float32).reshape(2, 3) + step
        y, cache = reference.run({"x": x, "cache": cache}).values()
        assert context.run({"x": x})["y"] == y
        np.testing.assert_array_equal(context.read_state()["cache"], cache)


def test_pairs_are_proposed_or_given_and_are_saved():
    pairs = {"present_key": "past_key", "present_value": "past_value"}
    model = appending_decoder()
    assert plumb.build(model, device="cpu", state={"present_*": "past_*"}).state == pairs
    engine = plumb.load(engine_for("appending", "cpu").serialize())
    assert engine.state == engine.model.propose_state() == pairs
    assert_goes_on(engine.create_context(), "appending", calls("appending", (2, 1)))


@pytest.mark.parametrize(
    ("model", "state", "message"),
    [
        (dense, "auto", "no output's name shows"),
        (appending_decoder, {"past_key": "present_key"}, "write the output first"),
        (appending_decoder, {"logits": "past_key"}, "but the input 'past_key' is"),
        (appending_decoder, {"present_*": "past_key"}, "a tensor is in one pair"),
    ],
)
def test_pairs_that_cannot_be_are_refused(model, state, message):
    with pytest.raises(plumb.UsageError, match=message):
        plumb.build(model(), device="cpu", state=state)


def test_an_engines_own_run_keeps_no_state():
    with pytest.raises(plumb.InputError, match="only a context keeps"):
        engine_for("appending", "cpu").run(*calls("appending", (2,)))


@pytest.mark.parametrize("kind", MODELS)
def test_check_judges_calls_in_a_row(device, kind):
    engine = engine_for(kind, device)
    alone, result = (plumb.check(engine, seconds=0, steps=steps) for steps in (0, 3))
    assert result.passed, result
    assert len(result.cases) == len(alone.cases) + 3
    given = plumb.check(engine, list(calls(kind, (3, 1, 2))))
    assert given.passed and len(given.cases) == 3


def test_check_finds_a_fault_that_only_a_later_call_shows():
    wrong = appending_decoder()
    concat = next(node for node in wrong.graph.node if node.output[0] == "present_value")
    concat.input.reverse()
    engine = plumb.build(wrong, device="cpu", state="auto")
    sequence = list(calls("appending", (3, 1)))
    result = plumb.check(engine, sequence, reference_model=appending_decoder())
    assert [case.passed for case in result.cases] == [True, False]
    assert plumb.explain(engine, sequence, reference_model=appending_decoder()).first_fault


@pytest.mark.parametrize("kind", MODELS)
def test_bench_times_a_generation(device, kind):
    (prompt,) = calls(kind, (3,))
    result = plumb.bench(engine_for(kind, device), prompt, generate=5)
    assert result.iterations == 5 and result.latency_ms.max >= result.latency_ms.median > 0


def test_the_command_line_runs_input_files_as_a_sequence(cli, tmp_path):
    model, out = saved(appending_decoder(), tmp_path / "decoder.onnx"), tmp_path / "out.json"
    flags = ["--device", "cpu", "--state", "present_*=past_*"]
    for step, inputs in enumerate(calls("appending", (3, 1))):
        np.savez(tmp_path / f"{step}.npz", **inputs)
        flags += ["--inputs", tmp_path / f"{step}.npz"]
    cli("run", model, *flags, "--save-outputs", out)
    results, _ = exact("appending", calls("appending", (3, 1)))
    assert_near(plumb.read_tensors(out)[1]["logits"], results[1])
    assert len(json.loads(cli("check", model, *flags, "--json").stdout)["cases"]) == 2
    cli("build", model, *flags, "--precision", "fp16", "-o", tmp_path / "decoder.plumb")
    timed = cli("bench", tmp_path / "decoder.plumb", "--generate", 3, "--json")
    assert json.loads(timed.stdout)["iterations"] == 3


OPERATORS_WITH_CACHES = {
    "TensorScatter": """(float[B, 2, T, 8] x, int64[B] position, float[B, 2, 9, 8] past_key)
        => (float[B, 2, T, 9] y, float[B, 2, 9, 8] present_key) {
        present_key = TensorScatter(past_key, x, position)
        keys = Transpose<perm = [0, 1, 3, 2]>(present_key)
        y = MatMul(x, keys) }""",
    "Attention": """(float[B, 2, T, 8] x, float[B, 2, P, 8] past_key, float[B, 2, P, 8] past_value)
        => (float[B, 2, T, 8] y, float[B, 2, Q, 8] present_key, float[B, 2, Q, 8] present_value) {
        v = Neg(x)
        y, present_key, present_value = Attention(x, x, v, , past_key, past_value) }""",
}


@pytest.mark.parametrize("operator", OPERATORS_WITH_CACHES)
def test_operators_that_take_a_cache_update_it_in_place(any_plan, operator):
    header = '<ir_version: 10, opset_import: ["": 24]> g '
    model = onnx.parser.parse_model(header + OPERATORS_WITH_CACHES[operator])
    engine = plumb.build(model, device=any_plan, state="auto")
    assert any(rewrite.rule == "update-in-place" for rewrite in engine.inspect().rewrites)
    x = np.random.default_rng(0).normal(size=(2, 2, 6, 8)).astype(np.float32)
    sequence = [{"x": x[:, :, k : k + 2]} for k in (0, 2, 4)]
    if operator == "TensorScatter":
        sequence = [call | {"position": np.array([2 * k, k])} for k, call in enumerate(sequence)]
    result = plumb.check(engine, sequence)
    assert result.passed, result


def test_invented_calls_lengthen_the_mask_where_an_operator_appends():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 24]>
        g (float[B, T, 16] x, bool[1, L] mask, float[B, 2, P, 8] past_key, float[B, 2, P, 8] past_v)
            => (float[B, T, 16] y, float[B, 2, L, 8] present_key, float[B, 2, L, 8] present_v) {
            y, present_key, present_v = Attention<q_num_heads = 2, kv_num_heads = 2>(
                x, x, x, mask, past_key, past_v)
        }"""
    )
    result = plumb.check(model, device="cpu", state="auto", shapes="x:1x3x16,past_key:1x2x4x8")
    assert result.passed, result
    assert [case.shapes["mask"][1] for case in result.cases[1:]] == [3, 4, 5, 6]


def merged_decoder():
    """As Optimum merges two exports: the first call fills both caches, and later ones append."""
    return parse(
        """g (float[n, 2, t, 4] x, bool[1] use_cache_branch, float[n, 2, p, 4] past_key,
              float[n, 2, e, 4] past_encoder)
            => (float[] y, float[] present_key, float[] present_encoder) {
            y, present_key, present_encoder = If(use_cache_branch) <
                then_branch = later () => (a, b, c) {
                    b = Concat<axis = 2>(past_key, x)
                    own = ReduceSum(b, keys) other = ReduceSum(past_encoder, keys)
                    a = Add(own, other)
                    c = Identity(nothing) },
                else_branch = first () => (d, f, h) {
                    d = ReduceSum(x, keys) f = Identity(x) h = Mul(x, x) }>
        }""",
        keys=np.array([2]),
        nothing=np.zeros((0, 2, 1, 4), np.float32),
    )


@pytest.mark.parametrize("disable", [[], ["update-in-place"]])
def test_a_merged_decoder_appends_in_place(any_plan, disable):
    engine = plumb.build(merged_decoder(), device=any_plan, state="auto", disable=disable)
    rules = [rewrite.rule for rewrite in engine.inspect().rewrites]
    assert ("update-in-place" in rules) == (not disable)
    context = engine.create_context()
    for batch in (2, 1):
        x = np.random.default_rng(batch).integers(-9, 9, (batch, 2, 7, 4)).astype(np.float32)
        context.reset_state()
        y = context.run({"x": x[:, :, :3], "use_cache_branch": np.array([False])})["y"]
        np.testing.assert_array_equal(y, x[:, :, :3].sum(2, keepdims=True))
        squares = (x[:, :, :3] ** 2).sum(2, keepdims=True)
        for end in range(4, 8):
            y = context.run({"x": x[:, :, end - 1 : end], "use_cache_branch": np.array([True])})[
                "y"
            ]
            np.testing.assert_array_equal(y, x[:, :, :end].sum(2, keepdims=True) + squares)
        np.testing.assert_array_equal(context.read_state()["past_key"], x)
