"""One context whose shapes keep changing, as a server's and a decoder's do."""

import ctypes
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import plumb
from decoder_models import Decoder
from plumb._ahead import OutputsAhead, allocate_alike
from plumb._arrays import FRAMEWORK_OF
from small_models import dense, parse
from state_models import WIDTH, deep_decoder

PROFILE = {"min_shapes": "x:1x1x64", "max_shapes": "x:4x40x64"}


def encoder():
    return parse(
        """encoder (float[batch, tokens, 64] x) => (float[batch, tokens, 64] y) {
            q = MatMul(x, w)
            keys = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(q, keys)
            weights = Softmax<axis = -1>(scores)
            mixed = MatMul(weights, x)
            mean = ReduceMean<axes = [1]>(mixed)
            y = Sub(mixed, mean)
        }""",
        w=np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32) / 64,
    )


def run_random_shapes(context, calls):
    random = np.random.default_rng(0)
    for _ in range(calls):
        x = random.normal(size=(random.integers(1, 5), random.integers(1, 41), 64))
        yield x, context.run({"x": x.astype(np.float32)})["y"]


@pytest.mark.parametrize("profile", [{}, PROFILE])
def test_a_result_does_not_depend_on_the_shapes_before_it(device, profile):
    engine = plumb.build(encoder(), device=device, **profile)
    reference = plumb.build(encoder(), device="reference")
    for x, y in run_random_shapes(engine.create_context(), 60):
        inputs = {"x": x.astype(np.float32)}
        np.testing.assert_array_equal(y, engine.create_context().run(inputs)["y"])
        np.testing.assert_allclose(y, reference.run(inputs)["y"], atol=1e-5)


@pytest.mark.parametrize("state", [(), "auto"])
def test_a_deep_decoder_is_right_through_sequences_of_many_lengths(device, state):
    import torch

    engine = plumb.build(deep_decoder(), device=device, state=state)
    reference = plumb.build(deep_decoder(), device="reference")
    context, random = engine.create_context(), np.random.default_rng(0)
    for lengths in ([2] + [1] * 14, [1] * 7 + [3, 1, 1, 1, 1, 1], [2] + [1] * 9):
        context.reset_state()
        exact = {f"past_{k}": np.zeros((1, 0, WIDTH), np.float32) for k in range(24)}
        cache = {} if state else {k: torch.tensor(v, device=device) for k, v in exact.items()}
        results = []
        for length in lengths:
            x = random.normal(size=(1, length, WIDTH)).astype(np.float32)
            y, *present = context.run({"x0": torch.tensor(x, device=device)} | cache).values()
            cache = dict(zip(cache, present, strict=True))
            results += [(y, *present)]
            expected, *present = reference.run({"x0": x} | exact).values()
            exact = dict(zip(exact, np.float32(present), strict=True))
            results[-1] = zip(results[-1], (expected, *present), strict=False)
        for pairs in results:  # No later call has written to an earlier one's result.
            for got, expected in pairs:
                np.testing.assert_allclose(got.cpu(), expected, atol=1e-4)


@pytest.mark.gpu
def test_a_deep_decoder_is_fed_back_in_cupy_as_in_numpy():
    cupy = pytest.importorskip("cupy")
    engine = plumb.build(deep_decoder(), device="cuda")
    x = np.random.default_rng(0).normal(size=(9, 1, 1, WIDTH)).astype(np.float32)
    results = {}
    for library in (np, cupy):
        cache = {f"past_{k}": library.asarray(x[0]) for k in range(24)}
        for token in x:
            y, *present = engine.run({"x0": library.asarray(token)} | cache).values()
            cache = dict(zip(cache, present, strict=True))
            results.setdefault(library, []).extend([y, *present])
    for got, expected in zip(results[cupy], results[np], strict=True):
        np.testing.assert_array_equal(got.get(), expected)


def test_one_cache_of_another_shape_is_noticed_after_calls_with_equal_ones(device):
    context = plumb.build(deep_decoder(3), device=device).create_context()

    def run(*lengths):
        cache = {f"past_{k}": np.ones((1, n, WIDTH), np.float32) for k, n in enumerate(lengths)}
        _, *present = context.run({"x0": np.ones((1, 1, WIDTH), np.float32)} | cache).values()
        return [array.shape[1] for array in present]

    assert run(2, 2, 2) == [3, 3, 3]
    assert run(3, 3, 5) == [4, 4, 6]
    assert run(4, 4, 4) == [5, 5, 5]


@pytest.mark.parametrize(("shape", "count"), [((2, 5, 16), 9), ((2, 5, 3), 9), ((0, 16), 9)])
def test_arrays_that_are_allocated_together_are_aligned_and_apart(shape, count):
    import torch

    like = torch.zeros(1)
    arrays = list(allocate_alike(FRAMEWORK_OF[type(like)], shape, "int8", count, like))
    for k, array in enumerate(arrays):
        assert array.shape == shape and array.is_contiguous() and array.data_ptr() % 16 == 0
        array.fill_(k)
    assert len(arrays) == count and all((array == k).all() for k, array in enumerate(arrays))


def test_outputs_are_allocated_ahead_only_while_they_grow_evenly():
    ahead = OutputsAhead()
    forecasts = [ahead.forecast([(1, 5), *[(1, n)] * 8]) for n in (3, 4, 5, 6, 9, 9, 2)]
    assert [shapes and shapes[1] for shapes in forecasts] == [None, None, (1, 6), (1, 7)] + [
        None
    ] * 3
    ahead.keep([(1, 6)], "one stream", ({}, []))
    assert ahead.take([(1, 6)], "another stream") is None


def test_bench_times_random_shapes_inside_a_profile():
    result = plumb.bench(encoder(), device="cpu", random_shapes=20, **PROFILE)
    assert result.iterations == 20
    with pytest.raises(plumb.UsageError, match="--max-shapes"):
        plumb.bench(dense(), device="cpu", random_shapes=20)


# ---- What a GPU compiles and times. The mock driver does both, though it computes nothing.


class Tuning(plumb.Monitor):
    """Notes each choice of a tactic, and can hold up the thread that makes one."""

    def __init__(self):
        self.choices, self.began, self.may_end = [], threading.Event(), threading.Event()
        self.may_end.set()

    def log(self, level, message):
        if ": chose " in message:
            self.choices.append(message)
            self.began.set()
            self.may_end.wait()


def no_call_inside_a_profile_compiles_or_times():
    built = plumb.build(encoder(), device="cuda", **PROFILE)
    os.environ["PLUMB_CACHE_DIR"] = empty = f"{os.environ['PLUMB_CACHE_DIR']}-empty"
    monitor = Tuning()
    loaded = plumb.load(built.serialize(), monitor=monitor)
    assert len(list(run_random_shapes(loaded.create_context(), 200))) == 200
    assert monitor.choices == [] and list(Path(empty).glob("*")) == []


def a_context_that_tunes_does_not_stop_another():
    def run(tokens):
        engine.create_context().run({"x": np.zeros((4, tokens, 64), np.float32)})

    monitor = Tuning()
    engine = plumb.build(encoder(), device="cuda", opt_shapes="x:4x32x64", monitor=monitor)
    monitor.began.clear()
    monitor.may_end.clear()
    tuning, other = (threading.Thread(target=run, args=[n], daemon=True) for n in (300, 28))
    tuning.start()
    assert monitor.began.wait(60)
    other.start()
    other.join(30)
    has_ended = not other.is_alive()
    monitor.may_end.set()
    tuning.join()
    assert has_ended


def a_token_costs_one_graph_launch_and_updates_only_what_it_changes():
    decoder = Decoder()
    rivals = ["cu*", "*wgmma*", "mma*", "fma*", "dot*", "attention-*x*", "*-cluster?", "*-split"]
    engine = plumb.build(
        decoder.model(),
        device="cuda",
        precision="fp16",
        state={"present_*": "past_*"},
        opt_shapes={name: x.shape for name, x in decoder.inputs(1, 1, 300).items()},
        disable=[f"tactic:{name}" for name in rivals],
    )
    context, counter = engine.create_context(), ctypes.CDLL("libcuda.so.1").mock_calls
    kinds = ["graph launch", "node update", "kernel launch", "new node", "allocation", "copy"]
    context.set_state({k: x for k, x in decoder.inputs(1, 1, 300).items() if "past" in k})
    totals = []
    for past in range(300, 320):
        context.run({k: x for k, x in decoder.inputs(1, 1, past).items() if "past" not in k})
        totals.append([counter(kind.encode()) for kind in kinds])
    # The nodes are the appends and attention.
    assert np.diff(totals[8:], axis=0).tolist() == [[1, 2, 0, 0, 0, 0]] * 11


def run_alone(trial, driver, plumb_path, tmp_path):
    env = os.environ | {"PLUMB_CACHE_DIR": str(tmp_path / "cache")}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)
    if driver == "mock":
        if not (folder := plumb_path.parent / "tests" / "mock_driver").exists():
            pytest.skip("needs a build with the CUDA backend")
        env |= {"LD_LIBRARY_PATH": str(folder), "PLUMB_MOCK_GPU": "90 13000"}
    subprocess.run([sys.executable, __file__, trial.__name__], env=env, check=True)


def test_what_a_token_asks_of_the_driver(plumb_path, tmp_path):
    trial = a_token_costs_one_graph_launch_and_updates_only_what_it_changes
    run_alone(trial, "mock", plumb_path, tmp_path)


@pytest.mark.parametrize(
    "driver", ["mock", pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.slow])]
)
@pytest.mark.parametrize(
    "trial",
    [no_call_inside_a_profile_compiles_or_times, a_context_that_tunes_does_not_stop_another],
)
def test_on_a_gpu(trial, driver, plumb_path, tmp_path):
    run_alone(trial, driver, plumb_path, tmp_path)


if __name__ == "__main__":
    globals()[sys.argv[1]]()


def test_outputs_that_were_allocated_together_are_separate_tensors_to_autograd():
    import torch

    first, second, third, *_ = allocate_alike(
        FRAMEWORK_OF[torch.Tensor], (2, 16), "fp32", 8, torch.zeros(1)
    )
    parameter = torch.ones(16, requires_grad=True)
    loss = (first.fill_(3) * parameter).sum()
    second.zero_()
    loss = loss + third.zero_().add_(parameter).sum()
    loss.backward()
    assert parameter.grad.tolist() == [8] * 16
