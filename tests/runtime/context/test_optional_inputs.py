"""An initializer that is also an input is a default, which a call may replace."""

import numpy as np
import pytest

import plumb
from small_models import BIAS, WEIGHTS, X, dense_answer, parse, saved

OTHER_WEIGHTS, OTHER_BIAS = WEIGHTS[::-1] * np.float32(0.3), np.float32([7])


def with_defaults():
    return parse(
        """dense (float[3, 2] w, float[N, 3] x, float[K] b) => (float[N, 2] y) {
            negated = Neg(w)
            same = Neg(negated)
            product = MatMul(x, same)
            biased = Add(product, b)
            y = Relu(biased)
        }""",
        w=WEIGHTS,
        b=BIAS,
    )


def answer(x, w=WEIGHTS, b=BIAS):
    return np.maximum(x @ w + b, 0)


FEEDS = [
    {"x": X},
    {"x": X, "b": OTHER_BIAS},
    {"x": X, "w": OTHER_WEIGHTS},
    {"x": X, "b": BIAS * 3, "w": OTHER_WEIGHTS},
    {"x": X, "b": OTHER_BIAS + 1},
    {"x": X},
]


@pytest.mark.parametrize(
    "target", ["cpu", "reference", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_each_call_replaces_what_it_gives_and_nothing_else(target):
    engine = plumb.load(plumb.build(with_defaults(), device=target).serialize())
    assert [info.name for info in engine.inputs] == ["x"]
    assert [str(info) for info in engine.model.optional_inputs] == ["w: fp32[3, 2]", "b: fp32[K]"]
    for feed in FEEDS:
        np.testing.assert_allclose(engine.run(feed)["y"], answer(**feed), rtol=1e-6)


def test_those_who_replace_nothing_get_the_program_with_constants():
    plain = with_defaults()
    del plain.graph.input[2], plain.graph.input[0]
    listed, unlisted = (
        plumb.build(model, device="cpu").inspect() for model in (with_defaults(), plain)
    )
    assert (listed.kernels, listed.rewrites) == (unlisted.kernels, unlisted.rewrites)


def test_a_bound_value_stays_until_the_defaults_are_asked_for(device):
    context = plumb.build(with_defaults(), device=device).create_context()
    context.bind_input("x", X)
    context.bind_input("b", OTHER_BIAS)
    for _ in range(2):
        context.enqueue()
        np.testing.assert_array_equal(context.fetch("y"), answer(X, b=OTHER_BIAS))
    context.use_default_inputs()
    context.enqueue()
    np.testing.assert_array_equal(context.fetch("y"), dense_answer(X))


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_taps_follow_the_given_value(target):
    engine = plumb.build(with_defaults(), device=target)
    got = engine.run({"x": X, "w": OTHER_WEIGHTS}, taps=["w", "negated"])
    np.testing.assert_array_equal(got["w"], OTHER_WEIGHTS)
    np.testing.assert_array_equal(got["negated"], -OTHER_WEIGHTS)


def test_the_accuracy_tools_judge_the_given_value(device):
    engine = plumb.build(with_defaults(), device=device)
    assert plumb.check(engine, inputs=FEEDS).passed
    assert plumb.explain(engine, inputs=FEEDS[3]).first_fault is None
    for saved_y, right in [(answer(**FEEDS[3]), True), (dense_answer(X), False)]:
        assert plumb.check(with_defaults(), FEEDS[3], against={"y": saved_y}).passed == right


@pytest.mark.parametrize("command", ["run", "check", "inspect"])
@pytest.mark.parametrize("files", ["in.npz", "x:x.npy,b:b.npy"])
def test_the_command_line_takes_optional_inputs(command, files, cli, tmp_path):
    np.savez(tmp_path / "in.npz", **FEEDS[1])
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "b.npy", OTHER_BIAS)
    words = ["--save-outputs", "y.npy"] if command == "run" else []
    model = saved(with_defaults(), tmp_path / "m.onnx")
    cli(command, model, "--device", "cpu", "--inputs", files, *words, cwd=tmp_path)
    if words:
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), answer(**FEEDS[1]))


def test_a_wrong_value_is_refused_and_changes_nothing():
    engine = plumb.build(with_defaults(), device="cpu")
    with pytest.raises(plumb.InputError, match=r"'w' is 2x3 but the model takes \[3, 2\]"):
        engine.run({"x": X, "w": WEIGHTS.T})
    np.testing.assert_array_equal(engine.run({"x": X})["y"], dense_answer(X))


def test_before_ir_version_4_such_an_initializer_is_a_constant():
    model = with_defaults()
    model.ir_version = 3
    engine = plumb.build(model, device="cpu")
    assert engine.model.optional_inputs == ()
    with pytest.raises(plumb.InputError, match="'b' is a constant.*IR version 4"):
        engine.run(FEEDS[1])
