import numpy as np
import pytest
import torch

import plumb
from small_models import WEIGHTS, X, dense, dense_answer, lookup, parse


def assert_equal(got, wanted, device):
    torch.testing.assert_close(got, torch.as_tensor(wanted, device=device), rtol=0, atol=0)


@pytest.fixture(scope="module")
def engine(device):
    return plumb.build(dense(), device=device)


def test_tensors_in_give_tensors_out_that_later_runs_leave_alone(engine, device):
    results = [engine.run({"x": torch.tensor(X * i, device=device)})["y"] for i in range(1, 6)]
    for i, result in enumerate(results, 1):
        assert_equal(result, dense_answer(X * i), device)


def test_results_are_not_written_to_when_the_context_is_used_another_way(engine, device):
    context = engine.create_context()
    kept = context.run({"x": torch.tensor(X, device=device)})["y"]
    np.testing.assert_array_equal(context.run({"x": -X})["y"], dense_answer(-X))
    assert_equal(kept, dense_answer(X), device)


def test_strided_offset_and_differentiable_tensors_are_taken(engine, device):
    x = torch.tensor(X, device=device)
    offset = torch.cat([x.new_zeros(1), x.ravel()])[1:].view(2, 3)
    for tensor in (x.T.contiguous().T, offset, torch.nn.Parameter(x)):
        assert_equal(engine.run({"x": tensor})["y"], dense_answer(X), device)


def test_host_tensors_stay_on_the_host_whatever_the_engines_device(engine):
    assert_equal(engine.run({"x": torch.tensor(X)})["y"], dense_answer(X), "cpu")


def test_arrays_may_be_mixed_and_none_is_remembered(device):
    engine = plumb.build(lookup(), device=device)
    scale = torch.full((1, 2), 2.0, device=device)
    assert_equal(
        engine.run({"ids": np.array([1]), "scale": scale})["scaled"], 2 * WEIGHTS[[1]], device
    )
    with pytest.raises(plumb.InputError, match="'ids' is missing"):
        engine.run({"scale": scale})


def test_an_index_out_of_range_is_reported_by_synchronize_at_the_latest(device):
    engine = plumb.build(lookup(), device=device)
    with pytest.raises(plumb.InputError, match="to_rows"):
        engine.run(
            {"ids": torch.tensor([7], device=device), "scale": torch.ones(1, 2, device=device)}
        )
        engine.synchronize()


def test_bf16_and_bool_keep_their_types(device):
    model = parse("g (bfloat16[3] x) => (bfloat16[3] y, bool[3] up) { y = Neg(x) up = Less(y, x) }")
    x = torch.tensor([1.5, -2, 3], dtype=torch.bfloat16, device=device)
    got = plumb.build(model, device=device).run({"x": x})
    assert_equal(got["y"], -x, device)
    assert_equal(got["up"], [True, False, True], device)


def test_a_shape_that_depends_on_data(device):
    model = parse("g (float[4] x) => (int64[1, n] y) { y = NonZero(x) }")
    engine = plumb.build(model, device=device)
    first = engine.run({"x": torch.tensor([0.0, 5, 0, 7], device=device)})["y"]
    second = engine.run({"x": torch.tensor([1.0, 0, 0, 0], device=device)})["y"]
    assert_equal(first, [[1, 3]], device)
    assert_equal(second, [[0]], device)


def test_a_library_with_only_the_array_api_gets_its_own_arrays():
    class Array:
        def __init__(self, values):
            self.values = values
            self.__dlpack_device__ = values.__dlpack_device__

        def __dlpack__(self, **keywords):
            return self.values.__dlpack__(**keywords)

        def __array_namespace__(self):
            return Library

    class Library:
        from_dlpack = staticmethod(lambda source: Array(np.from_dlpack(source)))
        asarray = staticmethod(lambda array, copy: Array(np.array(array.values, copy=copy)))

    engine = plumb.build(dense(), device="cpu")
    first = engine.run({"x": Array(X)})["y"]
    engine.run({"x": Array(-X)})
    np.testing.assert_array_equal(first.values, dense_answer(X))


@pytest.mark.gpu
def test_work_is_queued_on_the_callers_stream():
    engine = plumb.build(dense(), device="cuda")
    source, x = torch.tensor(X, device="cuda"), torch.zeros(2, 3, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for scale in (1, 2, 3, 4):
            # On any other stream, the engine would read x before this fills it.
            torch.cuda._sleep(20_000_000)
            x.copy_(source * scale)
            assert_equal(engine.run({"x": x})["y"], dense_answer(X * scale), "cuda")


@pytest.mark.gpu
def test_a_gpu_tensor_is_refused_by_a_cpu_engine():
    with pytest.raises(plumb.InputError, match="is on cuda:0, but the engine runs on cpu"):
        plumb.build(dense(), device="cpu").run({"x": torch.tensor(X, device="cuda")})
