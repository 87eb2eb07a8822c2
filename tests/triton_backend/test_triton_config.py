"""How the backend completes a model's configuration, and what it refuses."""

import subprocess

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import plumb
import serving_models
from small_models import X, dense, dense_answer, parse
from triton_server import Refused, Triton, instances, parameters


def test_the_configuration_is_completed_from_the_model(triton, name):
    triton.serve(name, dense())
    config = triton.config(name)
    listed = [(t["name"], t["data_type"], t["dims"]) for t in config["input"] + config["output"]]
    assert listed == [("x", "TYPE_FP32", [3]), ("y", "TYPE_FP32", [2])]
    assert config["max_batch_size"] == 4 and "dynamic_batching" in config


def test_the_largest_batch_is_the_profiles(triton, name):
    engine = plumb.build(dense(), device="cpu", max_shapes={"x": (24, 3)})
    triton.serve(name, engine.serialize(), file="model.plumb")
    assert triton.config(name)["max_batch_size"] == 24
    with pytest.raises(Refused, match="allow 24 rows"):
        triton.serve(f"{name}_2", engine.serialize(), "max_batch_size: 32", file="model.plumb")


@pytest.mark.parametrize(
    "node", ["Softmax<axis = 0>(x)", "CumSum(x, zero)", "Concat<axis = 0>(x, x)"], ids=len
)
def test_a_model_that_mixes_its_rows_is_not_batched(triton, name, node):
    model = parse(f"g (float[N, 3] x) => (float[M, 3] y) {{ y = {node} }}", zero=np.array(0))
    triton.serve(name, model)
    config = triton.config(name)
    assert config["max_batch_size"] == 0 and "dynamic_batching" not in config
    assert config["input"][0]["dims"] == [-1, 3]
    assert f"{name}: requests are not batched" in triton.log.read_text()


def test_a_model_that_scores_every_pair_of_rows_is_not_batched(triton, name):
    graph = "g (float[N, 3] a, float[M, 3] b) => (float[N, M] y) { y = Gemm<transB = 1>(a, b) }"
    triton.serve(name, parse(graph))
    np.testing.assert_equal(triton.infer(name, {"a": X[:1], "b": X}), {"y": X[:1] @ X.T})


def test_a_scalar_is_sent_as_one_element(triton, name):
    triton.serve(name, parse("g (float x) => (float y) { y = Neg(x) }"))
    assert triton.infer(name, {"x": np.float32([3])})["y"].tolist() == [-3]


@pytest.mark.parametrize("options", [{"precision": "fp16"}, {"weights": "int8"}], ids=str)
@pytest.mark.parametrize("file", ["model.onnx", "model.plumb"])
def test_parameters_are_build_options(triton, name, file, options):
    model, feed = serving_models.product(), {"x": serving_models.normal(2, serving_models.WIDTH)}
    plain = plumb.build(model, device="cpu")
    contents = model if file == "model.onnx" else plain.serialize()
    triton.serve(name, contents, instances("cpu") + parameters(**options), file=file)
    y = triton.infer(name, feed)["y"]
    assert_array_equal(y, plumb.build(model, device="cpu", **options).run(feed)["y"])
    assert not np.array_equal(y, plain.run(feed)["y"])


REFUSALS = {
    "there is no option 'precison'.*precision": parameters(precison="fp16"),
    "option 'threads': 'many'": parameters(threads="many"),
    "share of calls to check is 5": parameters(check_rate=5),
    "has the input 'z', but the model has only: x": 'input { name: "z" }',
    "TYPE_FP16 in the configuration": 'input { name: "x" data_type: TYPE_FP16 }',
    r"dims \[2, 5\] in the configuration": 'input { name: "x" dims: [2, 5] }',
    "must require the input 'x'": 'input { name: "x" optional: true }',
    "sequence_batching is not supported": "max_batch_size: 2 sequence_batching {}",
    "an instance is on cpu": instances("cpu") + parameters(device="cuda"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_wrong_configuration_is_refused_with_its_cause(triton, name, message):
    with pytest.raises(Refused, match=message):
        triton.serve(name, dense(), REFUSALS[message])


def test_a_folder_without_a_model_says_what_it_should_hold(triton, name):
    with pytest.raises(Refused, match=r"neither model\.plumb nor model\.onnx"):
        triton.serve(name, dense(), file="dense.onnx")
    triton.serve(name, dense(), 'default_model_filename: "dense.onnx"', file="dense.onnx")
    assert_array_equal(triton.infer(name, {"x": X})["y"], dense_answer(X))


def test_the_package_serves_with_its_own_libraries(tmp_path, plumb_path):
    install = ["cmake", "--install", plumb_path.parent, "--component", "triton", "--prefix"]
    subprocess.run([*install, tmp_path / "made"], check=True, capture_output=True)
    backends = (tmp_path / "made").rename(tmp_path / "backends")
    with Triton(tmp_path, backends) as triton:
        triton.serve("dense", dense())
        assert_array_equal(triton.infer("dense", {"x": X})["y"], dense_answer(X))
        mapped = [each.path for each in psutil.Process(triton.process.pid).memory_maps()]
    for library in ("libplumb", "libzip", "libfmt"):
        (path,) = (path for path in mapped if f"/{library}.so" in path)
        assert path.startswith(str(backends))
