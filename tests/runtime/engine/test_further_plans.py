"""Plans beside the first are compiled ahead of the calls that need them, and saved."""

from pathlib import Path

import numpy as np
import pytest

import plumb
from small_models import parse, saved

FIXTURE = Path(__file__).parents[1] / "files" / "format_1_with_state.plumb"
BROADCAST = {"x": np.float32([1, 2, 3]), "scale": np.float32([2])}


class Compilations(plumb.Monitor):
    """An engine names each kernel that it plans."""

    count = 0

    def log(self, level, message):
        self.count += message.startswith("kernel ")


def scaling():
    """The first plan takes its two lengths to be equal."""
    return parse("g (float[N] x, float[M] scale) => (float[N] y) { y = Mul(x, scale) }")


def summing():
    """It has a plan for each value of `axes`. FIXTURE is this, after a call for each axis."""
    return parse(
        """g (float[2, 3] x, int64[1] axes, float[N] cache) => (float[K] y, float[M] next_cache) {
            y = ReduceSum<keepdims = 0>(x, axes)
            next_cache = Concat<axis = 0>(cache, y)
        }"""
    )


def run_without_compiling(source, *calls, **options):
    monitor = Compilations()
    context = plumb.load(source, monitor=monitor, **options).create_context()
    before = monitor.count
    outputs = [context.run(inputs) for inputs in calls]
    assert monitor.count == before
    return context, outputs[-1]


def test_a_plan_that_a_call_has_needed_is_saved(device):
    engine = plumb.build(scaling(), device=device)
    with pytest.raises(AssertionError):
        run_without_compiling(engine.serialize(), BROADCAST)
    engine.run(BROADCAST)
    assert run_without_compiling(engine.serialize(), BROADCAST)[1]["y"].tolist() == [2, 4, 6]


def test_a_build_compiles_the_plans_of_its_inputs(cli, tmp_path):
    engine = plumb.build(scaling(), device="cpu", inputs=BROADCAST)
    run_without_compiling(engine.serialize(), BROADCAST)
    np.savez(inputs := tmp_path / "in.npz", **BROADCAST)
    model, out = saved(scaling(), tmp_path / "m.onnx"), tmp_path / "m.plumb"
    done = cli("build", model, "--device", "cpu", "--inputs", inputs, "-o", out)
    assert "does not use" not in done.stderr
    run_without_compiling(out, BROADCAST)


def test_a_build_compiles_the_plans_of_its_profiles_corners():
    profile = {
        "min_shapes": "x:1,scale:1",
        "opt_shapes": "x:1,scale:1",
        "max_shapes": "x:3,scale:1",
    }
    run_without_compiling(plumb.build(scaling(), device="cpu", **profile).serialize(), BROADCAST)


def test_a_build_compiles_the_plan_of_a_first_call():
    model = parse(
        """g (float[1, N, 2] x, bool use_cache, float[1, past, 2] cache)
            => (float[1, N, 2] y, float[1, M, 2] next_cache) {
            y, next_cache = If(use_cache) <
                then_branch = later () => (a, b) { a = Add(x, cache) b = Identity(cache) },
                else_branch = first () => (c, d) { c = Neg(x) d = Identity(x) }>
        }"""
    )
    x = np.ones((1, 3, 2), np.float32)
    calls = ({"x": x, "use_cache": np.array(later)} for later in (False, True))
    engine = plumb.build(model, device="cpu", state="auto")
    assert (run_without_compiling(engine.serialize(), *calls)[1]["y"] == 2).all()


def test_a_file_with_state_and_further_plans_opens_whole(device):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    calls = ({"x": x, "axes": np.array([axis])} for axis in (0, 1))
    context, _ = run_without_compiling(FIXTURE, *calls, device=device)
    assert context.read_state()["cache"].tolist() == [3, 5, 7, 3, 12]
