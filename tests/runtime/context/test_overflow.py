"""What a call does when a value is too large for fp16."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plumb
from overflow_models import (
    DOWN,
    LARGE,
    SMALL,
    UP,
    Messages,
    error,
    normal,
    products_in_fp32,
    residual_stream,
    up_and_down,
)
from small_models import parse, saved


def build(model, device="cpu", **options):
    said = Messages()
    return plumb.build(model, device=device, monitor=said, **{"precision": "fp16"} | options), said


def cure_in(warning):
    words = shlex.split(warning[warning.index("--node-precision") :])
    return dict(word.rsplit("=", 1) for word in words[1::2])


def test_a_call_that_waits_recovers_and_says_so_once(any_plan):
    engine, said = build(up_and_down(), any_plan)
    context = engine.create_context()
    for x in SMALL, LARGE, LARGE[:3], SMALL:
        assert error(engine, {"x": x}, context.run({"x": x})) < 2e-3
    assert error(engine, {"x": LARGE}) < 2e-3
    assert context.overflow_counts == (2, 2)
    [warning] = said.warnings
    assert "node 'to_big'" in warning


def test_the_flags_in_the_warning_cure_it_with_the_same_bits(device):
    engine, said = build(up_and_down(), device)
    recovered = engine.run({"x": LARGE})["y"]
    cure = cure_in(said.warnings[0])
    cured, _ = build(up_and_down(), device, node_precisions=cure, overflow="error")
    np.testing.assert_array_equal(cured.run({"x": LARGE})["y"], recovered)


def test_an_input_gives_the_same_bits_after_a_recovery(device):
    context = build(up_and_down(), device)[0].create_context()
    before = context.run({"x": SMALL})["y"]
    context.run({"x": LARGE})
    np.testing.assert_array_equal(context.run({"x": SMALL})["y"], before)


def test_a_deep_residual_stream_needs_one_short_cure_and_no_wide_product(any_plan):
    model, inputs = residual_stream(layers=24, grows_at=3), {"stream0": SMALL}
    engine, said = build(model, any_plan)
    assert error(engine, inputs) < 5e-3
    cure = cure_in(said.warnings[0])
    cured, _ = build(model, any_plan, node_precisions=cure, overflow="error")
    assert error(cured, inputs) < 5e-3
    assert products_in_fp32(cured) == 0
    assert len(cure) == 1


@pytest.mark.parametrize("layers", [3, 40])
def test_a_chain_of_large_products_is_recovered_however_long(layers):
    chain = " ".join(f"h{k + 1} = MatMul(h{k}, turn)" for k in range(layers))
    model = parse(
        f"""f (float[4, 16] x) => (float[4, 16] y) {{
            h0 = MatMul(x, up) {chain} y = MatMul(h{layers}, down)
        }}""",
        up=UP,
        turn=np.linalg.qr(UP)[0],
        down=DOWN,
    )
    assert error(build(model)[0], {"x": LARGE}) < 2e-3


def test_a_norm_after_a_convolution_gets_its_input_whole(any_plan):
    model = parse(
        """f (float[1, 8, 8, 8] x) => (float[1, 8, 8, 8] y) {
            stream = Conv<pads = [1, 1, 1, 1]>(x, w) y = InstanceNormalization(stream, one, one)
        }""",
        w=normal(8, 8, 3, 3, scale=8),
        one=np.ones(8, np.float32),
    )
    engine, said = build(model, any_plan)
    assert error(engine, {"x": normal(1, 8, 8, 8, scale=1000, seed=1)}) < 3e-3
    assert "to_stream" in said.warnings[0]


def test_values_that_are_compared_with_their_maximum_do_not_tie_at_infinity(any_plan):
    model = parse(
        """f (float[4, 16] x) => (float[4, 16] y) {
            big = MatMul(x, up) top = ReduceMax<axes = [1]>(big)
            is_top = Equal(big, top) y = Cast<to = 1>(is_top)
        }""",
        up=UP,
    )
    assert error(build(model, any_plan)[0], {"x": LARGE}) == 0


@pytest.mark.parametrize("precision", ["fp16", "fp16x3"])
def test_an_fp32_input_beyond_fp16_is_recovered_from(precision, any_plan):
    model = parse("f (float[64, 64] x) => (float[64, 64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    engine, _ = build(model, any_plan, precision=precision)
    assert error(engine, {"x": normal(64, 64, scale=1e6)}) < 1e-5


def test_an_overflow_inside_a_branch_is_recovered_from(device):
    model = parse(
        """f (float[4, 16] x, bool go) => (float[4, 16] y) {
            y = If(go) <
                then_branch = a () => (float[4, 16] q) { p = MatMul(x, up) q = MatMul(p, down) },
                else_branch = b () => (float[4, 16] r) { r = Neg(x) }>
        }""",
        up=UP,
        down=DOWN,
    )
    assert error(build(model, device)[0], {"x": LARGE, "go": np.array(True)}) < 2e-3


def test_a_loop_that_nans_would_keep_going_is_recovered(device):
    model = parse(
        """f (float[4, 16] x) => (float[4, 16] y) {
            y = Loop("", yes, x) <body = b (int64 i, bool go, float[4, 16] h) =>
                                           (bool more, float[4, 16] next) {
                p = MatMul(h, up) next = MatMul(p, down)
                size = ReduceL1<keepdims = 0>(next) done = Less(size, bound) more = Not(done)
            }>
        }""",
        up=np.eye(16, dtype=np.float32) * 256,
        down=np.eye(16, dtype=np.float32) / 1024,
        yes=np.array(True),
        bound=np.float32(100),
    )
    assert error(build(model, device)[0], {"x": LARGE}) < 2e-3


def test_an_index_that_the_overflow_puts_out_of_range_is_no_error(device):
    model = parse(
        """f (float[1, 16] x) => (float[1, 1] y) {
            big = MatMul(x, up) small = MatMul(big, down)
            index = Cast<to = 7>(small) y = Gather(table, index)
        }""",
        up=np.full((16, 16), 256, np.float32),
        down=np.full((16, 1), 2**-14, np.float32),
        table=np.arange(200, dtype=np.float32),
    )
    engine, _ = build(model, device, node_precisions={"to_big": "fp16", "to_small": "fp16"})
    assert engine.run({"x": np.full((1, 16), 32, np.float32)})["y"] == 128
    with pytest.raises(plumb.InputError, match="out of range"):
        engine.run({"x": np.full((1, 16), 64, np.float32)})


def test_an_output_bound_over_its_input_is_recovered():
    engine, _ = build(up_and_down())
    context, memory = engine.create_context(), LARGE.copy()
    context.bind_input("x", memory)
    context.bind_output("y", memory)
    context.execute()
    assert context.output_shape("y") == (4, 16)
    np.testing.assert_array_equal(context.fetch("y"), memory)
    assert error(engine, {"x": LARGE}, {"y": memory}) < 2e-3


def test_taps_show_the_run_that_gave_the_outputs(device):
    results = build(up_and_down(), device)[0].run({"x": LARGE}, taps=["big"])
    assert np.abs(results["big"] - LARGE @ UP).max() < 2e-3 * np.abs(LARGE @ UP).max()


def test_threads_recover_side_by_side(device):
    engine, said = build(up_and_down(), device)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: engine.run({"x": x})["y"], [LARGE, SMALL] * 16))
    for k, result in enumerate(results):
        np.testing.assert_array_equal(result, results[k % 2])
    assert error(engine, {"x": LARGE}, {"y": results[0]}) < 2e-3
    assert len(said.warnings) == 1


def queued(engine):
    context = engine.create_context()
    context.bind_input("x", LARGE)
    context.enqueue()
    return context


def test_a_queued_call_warns_when_it_is_waited_for(device):
    engine, said = build(up_and_down(), device)
    context = queued(engine)
    assert said.warnings == []
    context.synchronize()
    assert re.search("'to_big'.*queued call.*--node-precision", said.warnings[0])
    assert not np.isfinite(context.fetch("y")).all()
    assert context.overflow_counts == (1, 0)


@pytest.mark.parametrize("then", [lambda c: c[0].enqueue(), lambda c: c[0].fetch("y"), list.clear])
def test_a_queued_call_that_is_never_waited_for_warns_too(then):
    engine, said = build(up_and_down())
    contexts = [queued(engine)]
    then(contexts)
    assert "queued call" in said.warnings[0]


def test_warn_keeps_the_spoilt_results(device):
    engine, said = build(up_and_down(), device, overflow="warn")
    for _ in range(2):
        assert not np.isfinite(engine.run({"x": LARGE})["y"]).all()
    assert len(said.warnings) == 1


def test_error_refuses_each_such_call_and_no_other(device):
    engine, _ = build(up_and_down(), device, overflow="error")
    context = engine.create_context()
    for _ in range(2):
        with pytest.raises(plumb.InputError, match=r"overflow.*'to_big'"):
            context.run({"x": LARGE})
        context.run({"x": SMALL})
    with pytest.raises(plumb.InputError, match="queued call"):
        queued(engine).synchronize()


def test_off_says_nothing_and_an_engine_file_keeps_it(device):
    said = Messages()
    engine = plumb.load(build(up_and_down(), device, overflow="off")[0].serialize(), monitor=said)
    assert engine.options.overflow == "off"
    assert not np.isfinite(engine.run({"x": LARGE})["y"]).all()
    assert said.warnings == []


def test_an_unknown_policy_is_refused():
    with pytest.raises(plumb.UsageError, match="recover, warn, error or off"):
        build(up_and_down(), overflow="clamp")


def test_a_model_of_halves_is_recovered_too(device):
    engine, _ = build(up_and_down("float16"), device, precision="declared")
    assert error(engine, {"x": LARGE.astype(np.float16)}) < 2e-3


def test_an_output_that_is_declared_fp16_warns_once_and_spoils_nothing_else(device):
    model = parse(
        """f (float16[4, 16] x) => (float16[4, 16] big, float16[4, 16] y) {
            big = MatMul(x, up) y = MatMul(big, down)
        }""",
        up=UP.astype(np.float16),
        down=DOWN.astype(np.float16),
    )
    engine, said = build(model, device, precision="declared")
    inputs = {"x": LARGE.astype(np.float16)}
    for _ in range(3):
        assert error(engine, inputs) < 2e-3
    assert np.isinf(engine.run(inputs)["big"]).any()
    assert ["declares" in warning for warning in said.warnings] == [False, True]


MASKED = parse(
    """f (float16[4, 16] x, float16[4, 16] mask) => (float16[4, 16] y) {
        scores = MatMul(x, w) masked = Add(scores, mask) y = Softmax(masked)
    }""",
    w=normal(16, 16, scale=8).astype(np.float16),
)


@pytest.mark.parametrize("fusion", [True, False])
@pytest.mark.parametrize("fill", [-np.inf, -65504])
def test_a_mask_gives_right_results_and_at_most_one_warning(fill, fusion, device):
    engine, said = build(MASKED, device, precision="declared", fusion=fusion)
    inputs = {"x": SMALL.astype(np.float16), "mask": np.triu(np.full((4, 16), fill, np.float16), 2)}
    for _ in range(3):
        assert error(engine, inputs) < 1e-2
    assert len(said.warnings) <= np.isfinite(fill)


def test_the_models_own_cast_to_fp16_is_no_overflow(device):
    model = parse("f (float[2] x) => (float16[2] y) { y = Cast<to = 10>(x) }")
    engine, _ = build(model, device, overflow="error")
    assert engine.run({"x": np.float32([1, -3e38])})["y"].tolist() == [1, -np.inf]


def test_an_input_that_overflows_as_it_is_converted_is_named():
    engine, said = build(up_and_down("float16"))
    engine.run({"x": np.full((1, 16), np.inf, np.float32)})
    assert said.warnings == []
    engine.run({"x": np.full((1, 16), 1e5, np.float32)})
    assert "input 'x'" in said.warnings[0]


def test_check_judges_the_recovered_results_and_explain_finds_the_overflow(device):
    half = {"device": device, "precision": "fp16"}
    assert plumb.check(up_and_down(), {"x": LARGE}, **half).passed
    assert not plumb.check(up_and_down(), {"x": LARGE}, overflow="warn", **half).passed
    report = plumb.explain(up_and_down(), {"x": LARGE}, **half)
    assert (report.cause, report.first_fault) == ("overflow", "to_big")


def test_the_command_line_recovers_and_takes_a_policy(cli, tmp_path):
    np.savez(tmp_path / "in.npz", x=LARGE)
    line = ["run", saved(up_and_down(), tmp_path / "m.onnx"), "--inputs", tmp_path / "in.npz"]
    done = cli(*line, "--precision", "fp16", "--save-outputs", tmp_path / "out.npz")
    assert "--node-precision" in done.stderr
    assert np.isfinite(np.load(tmp_path / "out.npz")["y"]).all()
    refused = cli(*line, "--precision", "fp16", "--overflow", "error", status=None)
    assert refused.returncode != 0
    assert "'to_big'" in refused.stderr
