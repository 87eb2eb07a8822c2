import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

import plumb
import state_models
from serving_models import differences, readings
from small_models import X, dense, lookup, parse, saved


def every_call(engine, **keywords):
    return plumb.SamplingCheck(engine, rate=1, budget=1, **keywords)


def metrics_after(check, call, *feeds):
    for feed in feeds:
        call(feed)
        check.wait()
    return check.metrics()


def test_inputs_that_drift_are_caught_and_saved_for_explain(any_plan, tmp_path, caplog):
    engine = plumb.build(differences(), device=any_plan, precision="fp16")
    with every_call(engine, tolerance=0.01, save_failures=tmp_path / "bad", max_saved=2) as check:
        assert metrics_after(check, engine.run, readings(0), readings(1)).failed == 0
        metrics = metrics_after(check, engine.run, *map(readings, (500, 1000, 2000)))
    assert (metrics.calls, metrics.checked, metrics.failed) == (5, 5, 3)
    assert len(metrics.saved) == 2 and len(list((tmp_path / "bad").iterdir())) == 4
    assert sum(metrics.saved[0] in message for message in caplog.messages) == 1

    feed = readings(2000)
    exact = feed["x"].astype(float) - np.roll(feed["x"], -1, axis=1)
    error = np.abs(engine.run(feed)["y"] - exact).max() / np.abs(exact).max()
    assert metrics.last_error == metrics.worst_error == pytest.approx(error)
    explanation = plumb.explain(engine, metrics.saved[0], tolerance=0.01)
    assert explanation.verdict == "failed" and explanation.cure


def test_inputs_that_leave_the_calibrated_range_fail_against_the_original():
    engine = plumb.build(differences(), device="cpu", precision="int8", inputs=readings(0))
    feeds = readings(0), readings(3)
    with every_call(engine, tolerance=0.1) as check:
        assert metrics_after(check, engine.run, *feeds).failed == 0
    with every_call(engine, tolerance=0.1, reference_model=differences()) as check:
        assert metrics_after(check, engine.run, feeds[0]).failed == 0
        assert metrics_after(check, engine.run, feeds[1]).failed == 1
    with pytest.raises(plumb.UsageError, match="no output 'y'"):
        every_call(engine, reference_model=lookup())


def test_it_sees_what_the_call_read_though_the_output_overwrites_it():
    engine = plumb.build(parse("g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }"), device="cpu")
    context, x = engine.create_context(), X.copy()
    context.bind_input("x", x)
    context.bind_output("y", x)
    with every_call(engine) as check:
        metrics = metrics_after(check, lambda _: context.execute(), None)
    np.testing.assert_array_equal(x, -X)
    assert (metrics.checked, metrics.failed) == (1, 0)


@pytest.mark.parametrize("kind", state_models.MODELS)
def test_a_call_is_judged_from_the_state_that_it_started_with(any_plan, kind):
    model = state_models.MODELS[kind]()
    engine = plumb.build(model, device=any_plan, precision="fp16", state="auto")
    feeds = list(state_models.calls(kind, (3, 1, 1)))
    plain, checked = engine.create_context(), engine.create_context()
    with every_call(engine) as check:
        metrics = metrics_after(check, checked.run, *feeds)
    assert (metrics.checked, metrics.failed) == (3, 0) and metrics.worst_error < 0.01
    for feed in feeds:
        plain.run(feed)
    np.testing.assert_equal(checked.read_state(), plain.read_state())


def test_it_checks_about_the_share_of_calls_that_is_asked_for():
    engine = plumb.build(dense(), device="cpu")
    with plumb.SamplingCheck(engine, rate=0.1, budget=1) as check:
        metrics = metrics_after(check, engine.run, *[{"x": X}] * 400)
    assert 25 <= metrics.checked <= 55 and metrics.skipped == 0


def test_calls_over_the_budget_are_skipped():
    engine = plumb.build(dense(), device="cpu")
    with plumb.SamplingCheck(engine, rate=1, budget=1e-9) as check:
        metrics = metrics_after(check, engine.run, *[{"x": X}] * 5)
    assert (metrics.checked, metrics.skipped) == (1, 4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("policy", "recovered", "failed"), [("recover", 1, 0), ("warn", 0, 1)])
def test_overflows_are_counted_in_calls_that_are_not_chosen_too(policy, recovered, failed):
    engine = plumb.build(differences(), device="cpu:gpu-plan", precision="fp16", overflow=policy)
    feed = {"x": 1e5 * readings(0)["x"]}
    for rate in (0, 1):
        with plumb.SamplingCheck(engine, rate=rate, tolerance=0.01) as check:
            metrics = metrics_after(check, engine.run, feed)
        assert (metrics.overflows, metrics.overflows_recovered) == (1, recovered)
        assert (metrics.checked, metrics.failed) == (rate, rate * failed)


def test_a_call_that_fails_keeps_its_error_and_the_next_is_checked(device):
    engine = plumb.build(lookup(), device=device)
    with every_call(engine) as check:
        with pytest.raises(plumb.InputError, match="out of range"):
            engine.run({"ids": np.int64([7]), "scale": X[:1, :2]})
        metrics = metrics_after(check, engine.run, {"ids": np.int64([1]), "scale": X[:1, :2]})
    assert (metrics.calls, metrics.checked, metrics.failed) == (2, 1, 0)


def test_random_draws_are_no_failure():
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { r = RandomNormalLike(x) y = Add(x, r) }")
    engine = plumb.build(model, device="cpu")
    with every_call(engine) as check:
        metrics = metrics_after(check, engine.run, *[{"x": X}] * 3)
    assert (metrics.calls, metrics.checked, metrics.failed) == (3, 3, 0)


def test_a_forked_worker_checks_its_own_calls():
    def work():
        before = check.metrics().checked
        sys.exit(metrics_after(check, engine.run, {"x": X}).checked != before + 1)

    engine = plumb.build(dense(), device="cpu")
    with every_call(engine) as check:
        engine.run({"x": X})
        worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        worker.start()
        worker.join(30)
    assert worker.exitcode == 0


def test_a_program_may_end_during_a_check(tmp_path):
    script = """if True:
        import sys, plumb
        engine = plumb.build(sys.argv[1], device="cpu", precision="fp16")
        check = plumb.SamplingCheck(engine, tolerance=1e-9)
        engine.run(engine.sample_inputs({"x": (20000, 64)}))"""
    path = saved(differences(), tmp_path / "model.onnx")
    subprocess.run([sys.executable, "-c", script, path], check=True, timeout=60)


@pytest.mark.parametrize(
    "keywords", [{"rate": 2}, {"rate": np.nan}, {"budget": 0}, {"tolerance": {"z": 1}}], ids=str
)
def test_options_that_make_no_sense_are_refused(keywords):
    with pytest.raises(plumb.UsageError):
        plumb.SamplingCheck(plumb.build(dense(), device="cpu"), **keywords)


def test_an_engine_has_one_at_a_time():
    engine = plumb.build(dense(), device="cpu")
    with every_call(engine), pytest.raises(plumb.UsageError, match="already"):
        every_call(engine)
    with every_call(engine) as check:
        assert metrics_after(check, engine.run, {"x": X}).checked == 1
