"""Random operators: their distributions, their seeds, and the reference's equal draws."""

import numpy as np
import pytest
import scipy.stats
from import_graphs import assert_matches_reference, normal, parse

import plumb

NOISY = parse("""(float[n, 8] x) => (float[] y, float[] other) {
    noise = RandomNormalLike(x)
    other = RandomNormalLike(x)
    y = Add(x, noise)
}""")
ZEROS = {"x": np.zeros((4, 8), np.float32)}


def drawn(node, device, x=None):
    x = normal(1) if x is None else x
    model = parse(f"(float{list(x.shape)} x) => (y) {{ y = {node} }}")
    assert_matches_reference(model, [{"x": x}] * 2, device)
    engine = plumb.build(model, device=device)
    assert plumb.check(engine, {"x": x}).passed
    return engine.run({"x": x})["y"]


@pytest.mark.parametrize(
    ("node", "distribution"),
    [
        ("RandomNormal<shape = [200, 100], mean = 3.0, scale = 2.0>()", scipy.stats.norm(3, 2)),
        ("RandomUniform<shape = [20000], low = -1.0, high = 4.0>()", scipy.stats.uniform(-1, 5)),
        ("RandomNormalLike<dtype = 11>(x)", scipy.stats.norm()),
        ("RandomUniformLike<seed = 7.0>(x)", scipy.stats.uniform()),
    ],
)
def test_draws_follow_their_distribution_and_not_their_neighbours(node, distribution, any_plan):
    y = drawn(node, any_plan, normal(20000)).ravel()
    assert scipy.stats.kstest(y, distribution.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.03


def test_bernoulli_is_one_with_its_probability(device):
    odds = np.float32([0, 0.2, 0.9, 1])
    shares = drawn("Bernoulli(x)", device, np.tile(odds, (5000, 1))).mean(0)
    np.testing.assert_allclose(shares, odds, atol=0.02)
    assert (shares[0], shares[3]) == (0, 1)


def test_multinomial_takes_unnormalised_logarithms(device):
    logits = np.float32([[-np.inf, 100, 100 + np.log(3), -np.inf], [0, 0, 0, 0]])
    picks = drawn("Multinomial<sample_size = 5000>(x)", device, logits)
    shares = [np.bincount(row, minlength=4) / 5000 for row in picks]
    assert picks.dtype == np.int32
    assert set(picks[0]) == {1, 2}
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.25] * 4], atol=0.025)


def test_dropout_in_training_mode_scales_what_it_keeps(device):
    model = parse("""(float[9000] x) => (float[] y, bool[] kept)
        <float ratio = {0.25}, bool on = {1}> {
        y, kept = Dropout(x, ratio, on)
    }""")
    x = normal(9000)
    assert_matches_reference(model, [{"x": x}], device)
    got = plumb.build(model, device=device).run({"x": x})
    np.testing.assert_allclose(got["y"], got["kept"] * x / 0.75, rtol=1e-6)
    assert got["kept"].mean() == pytest.approx(0.75, abs=0.02)


def test_each_call_and_each_node_draws_afresh(device):
    engine = plumb.build(NOISY, device=device)
    draws = [y for _ in range(3) for y in engine.run(ZEROS).values()]
    assert len(np.unique(draws)) == np.size(draws)


def test_a_seed_repeats_the_calls_in_any_context_and_from_an_engine_file(device):
    def two_calls(engine, seed):
        context = engine.create_context()
        context.run(ZEROS)
        context.set_seed(seed)
        return np.stack([context.run(ZEROS)["y"] for _ in range(2)])

    engine = plumb.build(NOISY, device=device)
    first = two_calls(engine, 5)
    np.testing.assert_array_equal(two_calls(plumb.load(engine.serialize()), 5), first)
    np.testing.assert_allclose(
        two_calls(plumb.build(NOISY, device="reference"), 5), first, atol=1e-5
    )
    assert not np.isin(two_calls(engine, 6), first).any()


def test_the_command_line_takes_a_seed(cli, tmp_path):
    plumb.Model.parse(NOISY.SerializeToString()).save(tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **ZEROS)
    words = ["--inputs", "in.npz", "--seed", 5, "--save-outputs", "out.npz", "--device", "cpu"]
    cli("run", "m.onnx", *words, cwd=tmp_path)
    context = plumb.build(NOISY, device="cpu").create_context()
    context.set_seed(5)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], context.run(ZEROS)["y"])


@pytest.mark.parametrize("trips", [3, 40])
def test_each_trip_of_nested_loops_draws_afresh(trips, device):
    model = parse(f"""(float[{trips}] x, bool c) => (float[] y) <int64 trips = {{{trips}}}> {{
        y = Loop(trips, "") <body = outer (int64 i, bool go) => (bool on, float[] row) {{
            on = Identity(go)
            row = Scan(x) <num_scan_inputs = 1, body = inner (float item) => (float[] draw) {{
                draw = If(c) <
                    then_branch = yes () => (float[] a) {{ a = RandomUniform<shape = [2]>() }},
                    else_branch = no () => (float[] b) {{ b = RandomNormal<shape = [2]>() }}>
            }}>
        }}>
    }}""")
    feed = {"x": normal(trips), "c": np.array(True)}
    assert_matches_reference(model, [feed, feed], device)
    y = plumb.build(model, device=device).run(feed)["y"]
    assert len(np.unique(y)) > 0.99 * y.size


def test_a_random_size_compiles_nothing_more(device):
    model = parse("""(float[50] x) => (float[] y) <int64[1] zero = {0}> {
        length = RandomUniform<shape = [1], low = 1.0, high = 50.0>()
        end = Cast<to = 7>(length)
        y = Slice(x, zero, end)
    }""")
    assert_matches_reference(model, [{"x": normal(50)}] * 4, device)
    assert plumb.build(model, device=device).inspect().kernels


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_check_and_explain_give_the_reference_the_same_draws(precision, any_plan):
    engine = plumb.build(NOISY, device=any_plan, precision=precision)
    engine.run(ZEROS)
    result = plumb.check(engine)
    assert result.passed
    assert result.outputs["other"].error < 1e-2
    assert plumb.explain(engine).first_fault is None


def test_a_tap_shows_the_draws_of_its_own_call(device):
    model = parse("""(float[4, 8] x) => (float[] y) <float two = {2}> {
        noise = RandomUniformLike(x)
        doubled = Mul(noise, two)
        y = Mul(doubled, two)
    }""")
    context = plumb.build(model, device=device).create_context()
    for name in ("noise", "doubled"):
        context.tap(name)
    for _ in range(2):
        y = context.run(ZEROS)["y"]
        np.testing.assert_array_equal(context.fetch("noise") * 4, y)
        np.testing.assert_array_equal(context.fetch("doubled") * 2, y)


@pytest.mark.parametrize("seed", [0, 7])
def test_the_run_function_seeds_the_draws_as_a_context_does(seed):
    context = plumb.build(NOISY, device="cpu").create_context()
    context.set_seed(seed)
    got = plumb.run(NOISY, ZEROS, device="cpu", seed=seed)
    np.testing.assert_array_equal(got["y"], context.run(ZEROS)["y"])
