"""What clients get from a real Triton server."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plumb
import serving_models
import state_models
from small_models import WEIGHTS, X, dense, dense_answer, lookup, parse
from triton_server import TYPES, Refused, Triton, instances, parameters


def batches_of(rows):
    """Has Triton wait until it has a whole batch."""
    delay = "max_queue_delay_microseconds: 30000000"
    return f"max_batch_size: {rows} dynamic_batching {{ preferred_batch_size: {rows} {delay} }}\n"


def all_at_once(triton, name, requests):
    """Each request's outputs, or the error that it got."""
    with ThreadPoolExecutor(len(requests)) as pool:
        futures = [pool.submit(triton.infer, name, *request) for request in requests]
    return [future.exception() or future.result() for future in futures]


def lookup_request(*ids):
    return {"ids": np.int64(ids), "scale": np.float32([[2, id_] for id_ in ids])}


def as_rows(request):
    """Triton gives each row of a tensor of rank 1 the shape [1]."""
    return request | {"ids": request["ids"][:, None]}


@pytest.mark.parametrize("file", ["model.onnx", "model.plumb"])
def test_http_gets_right_answers(triton, name, device, file):
    engine = plumb.build(dense(), device="cpu")
    contents = dense() if file == "model.onnx" else engine.serialize()
    triton.serve(name, contents, instances(device), file=file)
    assert_array_equal(triton.infer(name, {"x": X})["y"], dense_answer(X))
    as_json = {"inputs": [{"name": "x", "shape": [2, 3], "datatype": "FP32", "data": X.tolist()}]}
    (y,) = triton.call(f"/v2/models/{name}/infer", as_json)[0]["outputs"]
    assert y["data"] == dense_answer(X).ravel().tolist()


def test_grpc_gets_right_answers_and_errors(triton, name, device):
    from tritonclient import grpc

    triton.serve(name, lookup(), instances(device))

    def infer(request):
        inputs = [
            grpc.InferInput(key, request[key].shape, kind).set_data_from_numpy(request[key])
            for key, kind in [("ids", "INT64"), ("scale", "FP32")]
        ]
        return client.infer(name, inputs)

    with grpc.InferenceServerClient(f"127.0.0.1:{triton.grpc_port}") as client:
        with pytest.raises(grpc.InferenceServerException, match="INVALID_ARGUMENT.*to_rows"):
            infer(as_rows(lookup_request(3)))
        result = infer(as_rows(lookup_request(2, 1)))
    assert_array_equal(result.as_numpy("rows"), WEIGHTS[[2, 1]])
    assert_array_equal(result.as_numpy("scaled"), WEIGHTS[[2, 1]] * [[2, 2], [2, 1]])


def test_every_type_passes_through(triton, name, device):
    spelled = {"float32": "float", "float64": "double"}
    kinds = [spelled.get(dtype.name, dtype.name) for dtype in TYPES.values()]
    inputs, outputs = (", ".join(f"{k}[N, 2] {side}_{k}" for k in kinds) for side in "xy")
    nodes = " ".join(f"y_{k} = Identity(x_{k})" for k in kinds)
    triton.serve(name, parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}"), instances(device))
    sent = {k: np.array([[0, 101]], t) for k, t in zip(kinds, TYPES.values(), strict=True)}
    got = triton.infer(name, {f"x_{k}": array for k, array in sent.items()})
    for kind, array in sent.items():
        assert_array_equal(got[f"y_{kind}"], array, strict=True)


def test_requests_run_as_one_batch_and_each_gets_its_own_rows(triton, name, device):
    triton.serve(name, lookup(), instances(device) + batches_of(6))
    requests = [lookup_request(0, 1, 2), lookup_request(2), lookup_request(1, 0)]
    wanted = [("rows", "scaled"), ("scaled",), ("rows",)]
    answers = all_at_once(triton, name, list(zip(map(as_rows, requests), wanted, strict=True)))
    for request, names, answer in zip(requests, wanted, answers, strict=True):
        rows = WEIGHTS[request["ids"]]
        exact = {"rows": rows, "scaled": rows * request["scale"]}
        np.testing.assert_equal(answer, {key: exact[key] for key in names})
    statistics = triton.statistics(name)
    assert (statistics["execution_count"], statistics["inference_count"]) == (1, 6)
    assert statistics["inference_stats"]["compute_infer"]["ns"] > 0


def test_large_requests_arrive_in_pieces_and_are_joined(triton, name, device):
    model = parse("g (float[N, 100000] x) => (float[N, 100000] y) { y = Neg(x) }")
    triton.serve(name, model, instances(device) + batches_of(3))
    sent = [serving_models.normal(rows, 100000) for rows in (1, 2)]
    for x, answer in zip(sent, all_at_once(triton, name, [({"x": x},) for x in sent]), strict=True):
        assert_array_equal(answer["y"], -x)


def test_a_bad_request_fails_alone(triton, name, device):
    triton.serve(name, lookup(), instances(device) + batches_of(5))
    ids = [0, 1, 99, 2, -1]
    answers = all_at_once(triton, name, [(as_rows(lookup_request(k)),) for k in ids])
    assert "out of range" in str(answers.pop(2))
    assert_array_equal([answer["rows"][0] for answer in answers], WEIGHTS[[0, 1, 2, -1]])
    counts = triton.statistics(name)["inference_stats"]
    assert (counts["success"]["count"], counts["fail"]["count"]) == (4, 1)


def test_requests_of_other_lengths_are_not_joined(triton, name, device):
    model = parse("g (float[N, L] x) => (float[N, L] y) { y = Neg(x) }")
    ragged = 'input { name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true }\n'
    triton.serve(name, model, instances(device) + batches_of(3) + ragged)
    sent = [X[:1], X[:1, :2], X[1:]]
    for x, answer in zip(sent, all_at_once(triton, name, [({"x": x},) for x in sent]), strict=True):
        assert_array_equal(answer["y"], -x)


def test_sizes_may_depend_on_data_and_be_zero(triton, name, device):
    model = parse("g (float[N] x) => (int64[1, K] y) { y = NonZero(x) }")
    triton.serve(name, model, instances(device))
    for x in ([0, 3, 0, 4], [0, 0], [1]):
        assert_array_equal(triton.infer(name, {"x": np.float32(x)})["y"], np.nonzero(x))


def test_an_optional_input_is_not_left_over_from_the_request_before(triton, name, device):
    model = parse("g (float[3] x, float[3] b) => (float[3] y) { y = Add(x, b) }", b=X[1])
    triton.serve(name, model, instances(device) + 'input { name: "b" optional: true }')
    assert_array_equal(triton.infer(name, {"x": X[0], "b": X[0]})["y"], 2 * X[0])
    assert_array_equal(triton.infer(name, {"x": X[0]})["y"], X[0] + X[1])


def test_an_engine_with_state_takes_it_from_each_request(triton, name):
    engine = plumb.build(state_models.appending_decoder(), device="cpu", state="auto")
    triton.serve(name, engine.serialize(), instances("cpu"), file="model.plumb")
    for seed in range(2):
        feed = engine.sample_inputs(seed=seed)
        np.testing.assert_equal(triton.infer(name, feed), engine.run(feed))


def test_a_deadline_ends_an_endless_request(triton, name):
    triton.serve(name, serving_models.halving_loop(), instances("cpu") + parameters(deadline=0.5))
    with pytest.raises(Refused, match="deadline"):
        triton.infer(name, serving_models.ENDLESS)
    assert_array_equal(triton.infer(name, serving_models.FINITE)["y"], [0.75] * 4)


def test_a_client_that_cancels_frees_the_instance(triton, name):
    from tritonclient import grpc

    triton.serve(name, serving_models.halving_loop(), instances("cpu"))
    x = grpc.InferInput("x", [4], "FP32").set_data_from_numpy(serving_models.ENDLESS["x"])
    with grpc.InferenceServerClient(f"127.0.0.1:{triton.grpc_port}") as client:
        call = client.async_infer(name, [x], lambda result, error: None)
        time.sleep(0.3)
        call.cancel()
        assert_array_equal(triton.infer(name, serving_models.FINITE)["y"], [0.75] * 4)


def test_no_request_is_lost_or_mixed_while_the_model_is_reloaded(triton, name, device):
    def serve(factor):
        model = parse(
            "g (float[N, 3] x) => (float[N, 2] y) { y = MatMul(x, w) }", w=factor * WEIGHTS
        )
        triton.serve(name, model, instances(device, count=2) + parameters(threads=1))

    def factor_in_answer(client):
        x = X[:1] + np.float32([client, 0, 0])
        factors = triton.infer(name, {"x": x})["y"] / (x @ WEIGHTS)
        assert factors[0, 0] == factors[0, 1]
        return factors[0, 0]

    def ask_until_done(client):
        seen = set()
        while not done.is_set():
            seen.add(factor_in_answer(client))
        return seen

    serve(1)
    done = threading.Event()
    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(ask_until_done, client) for client in range(4)]
        try:
            for factor in range(2, 6):
                serve(factor)
                assert factor_in_answer(0) == factor
        finally:
            done.set()
    seen = set().union(*(client.result() for client in clients))
    assert len(seen) > 1 and seen <= {1, 2, 3, 4, 5}


def test_a_broken_file_leaves_the_loaded_model_serving(tmp_path, backends):
    # Triton 2.51 counts a reload that failed as a live model, and waits for it in vain as it ends.
    with Triton(tmp_path, backends, "--exit-timeout-secs=1", exit_statuses=(0, 1)) as triton:
        triton.serve("dense", dense())
        with pytest.raises(Refused, match=r"model\.onnx"):
            triton.serve("dense", dense().SerializeToString()[:40])
        assert_array_equal(triton.infer("dense", {"x": X})["y"], dense_answer(X))


def test_the_sampling_check_gives_metrics_and_saves_what_fails(triton, name, device, tmp_path):
    def metrics_after(checks):
        give_up = time.monotonic() + 30
        while (metrics := triton.metrics(name))["plumb_checks_total"] < checks:
            assert time.monotonic() < give_up, metrics
            time.sleep(0.05)
        return metrics

    options = parameters(
        precision="fp16", check_rate=1, check_budget=1, tolerance=0.01, save_failures=tmp_path
    )
    triton.serve(name, serving_models.differences(), instances(device) + options)
    triton.infer(name, serving_models.readings(offset=0))
    healthy = metrics_after(1)
    assert healthy["plumb_checks_failed_total"] == 0 and 0 < healthy["plumb_last_error"] < 0.01

    drifted = serving_models.readings(offset=1000)
    triton.infer(name, drifted)
    metrics = metrics_after(2)
    assert metrics["plumb_checks_failed_total"] == 1 and metrics["plumb_worst_error"] > 0.01
    (saved,) = tmp_path.glob("*.inputs.npz")
    assert_array_equal(plumb.read_tensors(saved)[0]["x"], drifted["x"])
