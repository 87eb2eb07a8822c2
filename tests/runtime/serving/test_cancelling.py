import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plumb
import plumb.onnxruntime as ort
import small_models
from serving_models import ENDLESS, FINITE, halving_loop


@pytest.fixture(
    scope="module", params=["cpu", "reference", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def engine(request):
    return plumb.build(halving_loop(), device=request.param)


def test_a_deadline_stops_an_endless_loop_and_the_context_goes_on(engine):
    context = engine.create_context()
    with pytest.raises(plumb.Cancelled, match="deadline"), plumb.deadline(0.05):
        context.run(ENDLESS)
    np.testing.assert_array_equal(context.run(FINITE)["y"], [0.75] * 4)
    with plumb.deadline(600):
        np.testing.assert_array_equal(engine.run(FINITE)["y"], [0.75] * 4)


@pytest.mark.parametrize("call", ["enqueue", "execute"])
def test_a_deadline_stops_a_run_on_bound_inputs(engine, call):
    context = engine.create_context()
    context.bind_input("x", ENDLESS["x"])
    with pytest.raises(plumb.Cancelled), plumb.deadline(0.05):
        getattr(context, call)()


@pytest.mark.parametrize("work", [plumb.run, plumb.check, plumb.bench])
def test_ctrl_c_stops_an_endless_loop(engine, work):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            work(engine, ENDLESS)
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_the_earliest_of_nested_limits_holds(engine):
    with plumb.deadline(0.05), plumb.deadline(600), plumb.cancel_when(lambda: False):
        pytest.raises(plumb.Cancelled, engine.run, ENDLESS)


def test_a_deadline_is_its_own_threads(engine):
    with plumb.deadline(0), ThreadPoolExecutor() as pool:
        assert pool.submit(engine.run, FINITE).result()["y"][0] == 0.75
        pytest.raises(plumb.Cancelled, engine.run, FINITE)


def test_another_thread_cancels_through_a_condition(engine):
    stop = threading.Event()

    def work():
        with plumb.cancel_when(stop.is_set):
            engine.run(ENDLESS)

    threading.Timer(0.1, stop.set).start()
    with ThreadPoolExecutor() as pool, pytest.raises(plumb.Cancelled):
        pool.submit(work).result()


def test_an_exception_in_a_condition_is_raised(engine):
    with pytest.raises(ZeroDivisionError), plumb.cancel_when(lambda: 1 / 0):
        engine.run(ENDLESS)


def test_a_deadline_stops_a_build():
    with pytest.raises(plumb.Cancelled), plumb.deadline(0):
        plumb.build(halving_loop(), device="cpu")


@pytest.mark.parametrize("seconds", [-1, float("nan")])
def test_a_deadline_must_be_a_time_to_come(seconds):
    with pytest.raises(plumb.UsageError, match="0 or more seconds"):
        plumb.deadline(seconds)


def test_terminate_stops_a_session_that_is_running():
    session = ort.InferenceSession(halving_loop().SerializeToString())
    options = ort.RunOptions()
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with pytest.raises(RuntimeError, match="FAIL"):
        session.run(None, ENDLESS, options)


@pytest.mark.parametrize("command", ["run", "check"])
def test_the_command_line_gives_up_at_its_deadline(cli, tmp_path, command):
    model = small_models.saved(halving_loop(), tmp_path / "loop.onnx")
    np.savez(tmp_path / "in.npz", **ENDLESS)
    done = cli(command, model, "--inputs", tmp_path / "in.npz", "--deadline", 0.3, status=2)
    assert "the deadline has passed" in done.stderr
