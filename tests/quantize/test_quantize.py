import weakref

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import plumb
from quantized_models import distance, f32, model_of, node, run_in_onnxruntime


def normal(seed, *shape):
    return f32(np.random.default_rng([seed, *shape]).normal(size=shape))


def images(count, first=0):
    return [{"x": normal(seed, 2, 3, 9, 9)} for seed in range(first, first + count)]


def network(opset=17):
    constants = {
        "w1": normal(1, 40, 3, 3, 3) / 5,
        "b1": normal(1, 40),
        "w2": normal(2, 40, 1, 3, 3),
    }
    constants |= {"w3": normal(3, 36, 40, 2, 2) / 9, "w4": normal(4, 33, 36) / 6}
    constants |= {"b4": normal(4, 33), "w5": normal(5, 10, 33) / 6, "b5": normal(5, 10)}
    nodes = [
        node("Conv", "x w1 b1", "c1", pads=[1] * 4),
        node("Relu", "c1", "r1"),
        node("Conv", "r1 w2", "c2", group=40, strides=[2, 2]),
        node("Conv", "c2 w3", "c3"),
        node("GlobalAveragePool", "c3", "pooled"),
        node("Flatten", "pooled", "flat"),
        node("Gemm", "flat w4 b4", "dense", transB=1),
        node("Transpose", "w5", "turned"),
        node("MatMul", "dense turned", "product"),
        node("Add", "product b5"),
    ]
    return model_of(nodes, images(1)[0], constants, opset=opset)


def dense(weights, bias=None):
    constants = {"w": f32(weights)} | ({} if bias is None else {"b": f32(bias)})
    feed = {"x": normal(0, 1, len(weights))}
    return model_of([node("Gemm", " ".join(["x", *constants]))], feed, constants, open_sizes=True)


def initializers(model):
    graph = onnx.load_from_string(model.serialize()).graph
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def result_of(model, feed):
    return plumb.build(model, device="cpu").run(feed)["y"]


@pytest.mark.parametrize(
    ("options", "codes", "least", "most"),
    [
        ({"precision": "int8"}, "int8", 1e-3, 0.03),
        ({"precision": "fp8"}, "float8_e4m3fn", 0.01, 0.1),
        ({"weights": "int8"}, "int8", 1e-3, 0.015),
        ({"weights": "int4"}, "int4", 0.02, 0.2),
        ({"precision": "int8", "weights": "int4"}, "int4", 0.02, 0.2),
    ],
)
def test_the_saved_model_is_standard_and_near_the_original(options, codes, least, most, device):
    result = plumb.quantize(network(), images(20), device=device, **options)
    assert [layer.node for layer in result.layers] == [
        f"to_{name}" for name in ("c1", "c2", "c3", "dense", "product")
    ]
    weights = initializers(result.model)
    assert not [name for name in weights if name in ("w1", "w2", "w3", "w4", "w5")]
    assert weights["w4/codes"].dtype.name == codes
    feed = images(1, first=99)[0]
    got = plumb.build(result.model, device=device).run(feed)["y"]
    assert least < distance(got, run_in_onnxruntime(network(), feed)["y"]) < most
    assert distance(got, run_in_onnxruntime(result.model.serialize(), feed)["y"]) < least / 2


@pytest.mark.parametrize(
    ("options", "level"),
    [
        ({"precision": "int8"}, "ORT_ENABLE_ALL"),
        ({"weights": "int4"}, "ORT_ENABLE_ALL"),
        # Higher levels take float8 for an integer type.
        ({"precision": "fp8"}, "ORT_ENABLE_BASIC"),
    ],
)
def test_onnx_runtime_can_optimise_the_saved_model(options, level):
    model, feed = plumb.quantize(network(), images(4), device="cpu", **options).model, images(1)[0]
    optimised = run_in_onnxruntime(model.serialize(), feed, level)["y"]
    # The bound is wide, since its sums saturate on a processor without VNNI.
    assert distance(optimised, result_of(model, feed)) < 0.2


def test_the_result_does_not_depend_on_the_threads():
    one, many = (plumb.quantize(network(), images(3), device="cpu", threads=n) for n in (1, 4))
    assert one.model.serialize() == many.model.serialize()


def test_the_reported_loss_is_the_distance_on_the_first_inputs():
    feeds = images(3)
    result = plumb.quantize(network(), feeds, device="cpu")
    got, original = ([result_of(m, feed) for feed in feeds] for m in (result.model, network()))
    assert result.output_errors["y"] == pytest.approx(distance(got, original), rel=1e-3)
    assert "output 'y'" in str(result)


def test_an_engine_file_needs_no_calibration_data_and_no_float_weights(tmp_path):
    model, feeds = dense(normal(1, 256, 256)), [{"x": normal(2, 50, 256)}]
    engine = plumb.build(model, device="cpu", precision="int8", inputs=feeds)
    engine.save(tmp_path / "int8.plumb")
    assert (tmp_path / "int8.plumb").stat().st_size < 256 * 256 * 1.2
    loaded = plumb.load(tmp_path / "int8.plumb")
    assert loaded.options.precision == "int8"
    np.testing.assert_array_equal(loaded.run(feeds[0])["y"], engine.run(feeds[0])["y"])
    rebuilt = plumb.run(tmp_path / "int8.plumb", feeds[0], fusion=False)
    assert distance(rebuilt["y"], engine.run(feeds[0])["y"]) < 1e-6


def test_inputs_are_read_once_and_not_kept():
    alive, most = [], 0

    def stream():
        nonlocal most
        for feed in (images(1, first=seed)[0] for seed in range(30)):
            alive.append(weakref.ref(feed["x"]))
            most = max(most, sum(reference() is not None for reference in alive))
            yield feed

    stages = []
    monitor = plumb.Monitor()
    monitor.progress = lambda stage, done, total: stages.append((stage, done))
    assert plumb.quantize(network(), stream(), device="cpu", monitor=monitor).sample_count == 30
    assert most <= 3
    assert ("calibrating", 29) in stages


def test_an_error_in_the_callers_iterator_comes_back_as_it_is():
    def stream():
        yield from images(2)
        raise KeyError("no such photograph")

    with pytest.raises(KeyError, match="no such photograph"):
        plumb.quantize(network(), stream(), device="cpu")


def test_a_folder_a_list_and_one_large_array_calibrate_alike(tmp_path):
    feeds = images(5)
    for k, feed in enumerate(feeds):
        np.savez(tmp_path / f"{k}.npz", **feed)
    (tmp_path / "._0.npz").write_text("left by another system")
    joined = {"x": np.concatenate([feed["x"] for feed in feeds])}
    saved = {
        plumb.quantize(network(), x, device="cpu").model.serialize()
        for x in (feeds, tmp_path, joined)
    }
    assert len(saved) == 1


def test_a_rare_outlier_is_clipped_and_a_common_one_is_not():
    x = normal(1, 400_000, 2)
    x[0, 0] = 100
    assert plumb.quantize(dense(np.eye(2)), {"x": x}).ranges["x"][1] < 90
    x[::10, 0] = 100
    assert plumb.quantize(dense(np.eye(2)), {"x": x}).ranges["x"][1] == 100


def test_outlying_channels_move_into_the_weights():
    sizes = f32([60, 80, *[1] * 62])
    model = dense(normal(1, 64, 32) / sizes[:, None])
    feed, fresh = ({"x": normal(seed, 500, 64) * sizes} for seed in (2, 3))
    smoothed = plumb.quantize(model, feed)
    plain = plumb.quantize(model, feed, ranges=smoothed.ranges)
    assert [result.layers[0].smoothed for result in (smoothed, plain)] == [True, False]
    exact = result_of(model, fresh)
    assert distance(result_of(smoothed.model, fresh), exact) < 0.02
    assert distance(result_of(plain.model, fresh), exact) > 0.1


@pytest.mark.parametrize("size", [2, 12])
def test_the_bias_takes_up_the_mean_error_of_the_weights_beside_padding_too(size):
    feed = {"x": normal(1, 200, 32, size, size) + 8}
    conv = node("Conv", "x w", pads=[1] * 4)
    model = model_of([conv], feed, {"w": normal(2, 16, 32, 3, 3)})
    corrected = plumb.quantize(model, feed, precision="int8", weights="int4")
    plain = plumb.quantize(model, precision="int8", weights="int4", ranges=corrected.ranges)
    exact = result_of(model, feed)
    shifts = [
        np.abs((result_of(result.model, feed) - exact).mean((0, 2, 3))).max()
        for result in (corrected, plain)
    ]
    assert shifts[0] < shifts[1] / 30


def test_dead_channels_keep_their_bias():
    model = dense([[0, 1e-30, 1], [0, -1e-30, 2]], bias=[3, -4, 5])
    feed = {"x": normal(1, 50, 2)}
    result = plumb.quantize(model, feed)
    np.testing.assert_allclose(result_of(result.model, feed)[:, :2], [[3, -4]] * 50, rtol=1e-6)
    weights = initializers(result.model)
    as_integers = weights["to_y/bias"] / (weights["x/scale"] * weights["w/scale"])
    assert np.abs(as_integers).max() < 2**31


def test_a_half_model_gets_half_scales(device):
    feed = {"x": normal(1, 50, 64).astype(np.float16)}
    weights = normal(2, 64, 8).astype(np.float16) / 50
    model = model_of([node("MatMul", "x w")], feed, {"w": weights}, opset=17)
    engine = plumb.build(model, device=device, precision="int8", inputs=feed)
    assert initializers(engine.model)["w/scale"].dtype == np.float16
    assert distance(engine.run(feed)["y"], f32(feed["x"]) @ f32(weights)) < 0.02


def test_onnx_runtimes_optimiser_keeps_the_biases_of_a_half_model():
    feed = {"x": (normal(1, 2, 8, 5, 5) / 100).astype(np.float16)}
    constants = {"w": normal(2, 8, 8, 1, 1) / 100, "b": normal(3, 8), "v": normal(4, 8, 8, 1, 1)}
    constants["b"][0] = 0
    halves = {name: x.astype(np.float16) for name, x in constants.items()}
    model = model_of([node("Conv", "x w b", "c"), node("Conv", "c v")], feed, halves, opset=17)
    quantized = plumb.quantize(model, feed, device="cpu").model
    expected = result_of(model, feed)
    assert distance(result_of(quantized, feed), expected) < 0.03
    optimised = run_in_onnxruntime(quantized.serialize(), feed, "ORT_ENABLE_ALL")["y"]
    assert distance(optimised, expected) < 0.03


def test_a_request_that_changes_nothing_or_guesses_a_range_gets_a_warning(cli, tmp_path):
    plumb.quantize(network(), images(1), device="cpu").model.save(tmp_path / "int8.onnx")
    onnx.save(network(), tmp_path / "float.onnx")
    np.save(tmp_path / "zeros.npy", images(1)[0]["x"] * 0)

    def messages(*flags):
        return cli("build", *flags, "-o", "m.plumb", "--device", "cpu", cwd=tmp_path).stderr

    assert "warning" not in messages("int8.onnx", "--precision", "int8")
    assert "for fp8, start from the float" in messages("int8.onnx", "--precision", "fp8")
    assert "for int4 weights, start from" in messages("int8.onnx", "--weights", "int4")
    zeros = messages("float.onnx", "--precision", "int8", "--inputs", "zeros.npy")
    assert "was 0 on every calibration input" in zeros


def test_node_precisions_choose_the_layers():
    kept = plumb.quantize(network(), images(2), node_precisions={"to_c?": "fp32"})
    assert [layer.node for layer in kept.layers] == ["to_dense", "to_product"]
    assert kept.skipped["to_c1"] == "its precision is a float type"
    engine = plumb.build(network(), node_precisions={"to_c3": "fp8"}, inputs=images(2))
    assert [(x.node, x.input) for x in engine.quantization.layers] == [("to_c3", "float8_e4m3fn")]


def test_given_ranges_need_no_inputs():
    result = plumb.quantize(network(), ranges={"x": (-2.55, 2.55)})
    assert [layer.node for layer in result.layers] == ["to_c1"]
    assert result.skipped["to_c2"] == "its input has no range"
    assert initializers(result.model)["x/scale"] == f32(0.02)


def test_a_quantised_model_is_not_quantised_again():
    once = plumb.quantize(network(), images(2), node_precisions={"to_c1": "fp32"}).model
    assert plumb.build(once, precision="int8").model.serialize() == once.serialize()


OLD_NODES = {
    7: [node("Upsample", "a", scales=[1.0, 1.0, 2.0, 3.0], mode="nearest")],
    9: [
        node("Slice", "a", "b", starts=[1], ends=[4], axes=[3]),
        node("Pad", "b", "c", pads=[0, 0, 1, 0, 0, 0, 0, 2], value=0.5),
        node("Clip", "c", "d", min=-1.0, max=2.0),
        node("Dropout", "d", "e", ratio=0.3),
        node("TopK", "e", "y places", k=3),
    ],
    11: [
        node("Softmax", "a", "b", axis=2),
        node("Unsqueeze", "b", "c", axes=[0]),
        node("ReduceSum", "c", "d", axes=[1]),
        node("Squeeze", "d", "e", axes=[1]),
        node("Split", "e", "f g", axis=1, split=[4, 2]),
        node("Split", "f", "h i", axis=1),
        node("ReduceMax", "i", axes=[-1]),
    ],
    16: [node("Tanh", "grid", "at"), node("GridSample", "a at", mode="bilinear")],
}


@pytest.mark.parametrize("opset", OLD_NODES)
def test_older_operators_keep_their_meaning_in_the_opset_that_int4_needs(opset):
    feed = {"x": normal(1, 2, 32, 4, 5), "grid": normal(2, 2, 3, 3, 2)}
    # Four bits hold these exactly.
    weights = f32(np.random.default_rng(3).integers(-7, 8, (6, 32, 1, 1)) / 16)
    weights[:, 0] = 7 / 16
    model = model_of(
        [node("Conv", "x w", "a"), *OLD_NODES[opset]], feed, {"w": weights}, opset=opset
    )
    quantized = plumb.quantize(model, weights="int4").model
    expected = run_in_onnxruntime(model, feed)["y"]
    assert distance(run_in_onnxruntime(quantized.serialize(), feed)["y"], expected) < 1e-6
    assert distance(result_of(quantized, feed), expected) < 1e-6


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"precision": "int8"}, plumb.UsageError, "need inputs to calibrate on"),
        ({"precision": "int8", "inputs": []}, plumb.UsageError, "need inputs to calibrate on"),
        ({"weights": "fp16"}, plumb.UsageError, "choose int8 or int4"),
        (
            {"weights": "int8", "tolerance": 0.1},
            plumb.UsageError,
            "cannot bound a given quantisation",
        ),
        (
            {"weights": "int8", "node_precisions": {"*": "fp32"}},
            plumb.UsageError,
            "none of the model's 5",
        ),
        (
            {"precision": "fp8", "inputs": [*images(1), {"x": images(1)[0]["x"] * np.nan}]},
            plumb.InputError,
            "calibration input 2 .* not finite",
        ),
        (
            {"precision": "int8", "inputs": {"x": normal(0, 2, 9, 9, 3)}},
            plumb.InputError,
            "calibration input 1 .* channels-last",
        ),
    ],
)
def test_a_request_that_cannot_be_met_says_why(options, error, words):
    with pytest.raises(error, match=words):
        plumb.build(network(), device="cpu", **options)


def test_the_command_line_calibrates_on_a_folder_and_saves_both_files(cli, tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    (tmp_path / "samples").mkdir()
    for k, feed in enumerate(images(4)):
        np.save(tmp_path / "samples" / f"{k}.npy", feed["x"])
    flags = ["--device", "cpu", "--precision", "int8", "--inputs", "samples"]
    done = cli("build", "m.onnx", "-o", "m.plumb", *flags, "--save-onnx", "q.onnx", cwd=tmp_path)
    assert "Quantised 5 of 5 layers, calibrated on 4 sets" in done.stderr
    assert "warning" not in done.stderr
    feed = images(1)[0]
    expected = run_in_onnxruntime(onnx.load(tmp_path / "q.onnx"), feed)["y"]
    assert distance(plumb.load(tmp_path / "m.plumb").run(feed)["y"], expected) < 5e-4
    refused = cli(
        "run", "m.onnx", "--weights", "int8", "--save-onnx", "m.onnx", status=2, cwd=tmp_path
    )
    assert "the file being read" in refused.stderr
