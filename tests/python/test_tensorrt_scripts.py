"""Whole scripts. The first four are failures that TensorRT's users met, written as they were."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from trt_helpers import (
    EXPLICIT_BATCH,
    LOGGER,
    builder_on,
    empty,
    error,
    parsed,
    run_by_name,
    run_implicit_batch,
    stream_of,
)

import plumb
import plumb.tensorrt as trt
import small_models
from small_models import BIAS, WEIGHTS, X, dense, dense_answer


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def wide(array):
    return torch.tensor(array, dtype=torch.float64)


def test_convolution_then_a_scale_layer_for_batch_norm(device, rng):
    kernel = rng.uniform(-0.2, 0.2, (512, 3, 3, 3)).astype(np.float32)
    scale, shift = rng.uniform(0.5, 2, (2, 512)).astype(np.float32)
    x = rng.normal(size=(2, 3, 32, 32)).astype(np.float32)
    with builder_on(device) as builder, builder.create_network() as network:
        builder.max_batch_size = 2
        builder.max_workspace_size = 1 << 30
        data = network.add_input("data", trt.float32, (3, 32, 32))
        conv = network.add_convolution(data, 512, (3, 3), kernel=kernel, bias=trt.Weights())
        conv.padding = (1, 1)
        norm = network.add_scale(
            conv.get_output(0), trt.ScaleMode.CHANNEL, shift, scale, np.ones_like(scale)
        )
        assert norm.get_output(0).shape == (512, 32, 32)
        network.mark_output(norm.get_output(0))
        engine = builder.build_cuda_engine(network)
    exact = F.conv2d(wide(x), wide(kernel), padding=1).numpy()
    exact = exact * scale[:, None, None] + shift[:, None, None]
    assert error(run_implicit_batch(engine, [x], device)[0], exact) <= 1e-6


def test_instance_norm_through_the_parser_and_an_engine_file(device, rng, tmp_path):
    kernel = rng.uniform(-0.19, 0.19, (64, 3, 3, 3)).astype(np.float32)
    bias = rng.uniform(-0.19, 0.19, 64).astype(np.float32)
    model = small_models.parse(
        """g (float[1, 3, 256, 128] x) => (float[1, 64, 254, 126] y) {
            conv = Conv(x, kernel, bias)
            y = InstanceNormalization<epsilon = 0.00001>(conv, ones, zeros)
        }""",
        kernel=kernel,
        bias=bias,
        ones=np.ones(64, np.float32),
        zeros=np.zeros(64, np.float32),
    )
    builder = builder_on(device)
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 30)
    with open(tmp_path / "model.trt", "wb") as file:
        file.write(builder.build_serialized_network(parsed(builder, model), config))
    with open(tmp_path / "model.trt", "rb") as file, trt.Runtime(LOGGER) as runtime:
        engine = runtime.deserialize_cuda_engine(file.read())
    x = rng.random((1, 3, 256, 128), np.float32)
    exact = F.instance_norm(F.conv2d(wide(x), wide(kernel), wide(bias)), eps=1e-5).numpy()
    assert error(run_by_name(engine, {"x": x}, device)[0], exact) <= 2e-6


def test_a_profile_with_two_dynamic_sizes_and_pytorchs_pointers(device):
    model = small_models.parse(
        """g (float[b, n, 4] input) => (float[b, 4, 4] output) {
            dims = Shape(input)
            batch = Gather(dims, zero)
            rows = Gather(dims, one)
            score = ReduceMax<axes = [-1], keepdims = 0>(input)
            best, picked = TopK(score, k)
            sample = Range(zero, batch, one)
            column = Unsqueeze(sample, last)
            offset = Mul(column, rows)
            inds = Add(picked, offset)
            table = Reshape(input, flat)
            output = Gather(table, inds)
        }""",
        **{
            name: np.array(value)
            for name, value in {
                "zero": 0,
                "one": 1,
                "k": [4],
                "last": [-1],
                "flat": [-1, 4],
            }.items()
        },
    )
    builder = builder_on(device)
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape("input", (1, 5, 4), (2, 10, 4), (4, 40, 4))
    config.add_optimization_profile(profile)
    engine = builder.build_engine(parsed(builder, model), config)
    assert engine.get_binding_shape(0) == (-1, -1, 4)
    assert engine.get_profile_shape(0, 0) == [(1, 5, 4), (2, 10, 4), (4, 40, 4)]
    context = engine.create_execution_context()
    for batch, rows in [(1, 5), (2, 10), (3, 23), (4, 40), (4, 5), (2, 10)]:
        x = torch.rand(batch, rows, 4, generator=torch.manual_seed(rows)).to(device)
        context.set_binding_shape(engine.get_binding_index("input"), tuple(x.shape))
        y = empty(context.get_binding_shape(1), engine.get_binding_dtype(1), device)
        context.execute_async_v2([x.data_ptr(), y.data_ptr()], stream_of(device))
        picked = x.amax(-1).topk(4).indices
        assert torch.equal(y, x.gather(1, picked[..., None].expand(-1, -1, 4)))
    context.set_binding_shape(0, (5, 10, 4))
    with pytest.raises(plumb.InputError, match="5x10x4"):
        context.get_binding_shape(1)


@pytest.mark.parametrize("fusion", [True, False])
def test_two_fp16_scale_layers_round_once_or_as_a_framework_does(device, rng, fusion):
    x = rng.normal(size=(1, 64, 64, 64)).astype(np.float16)
    weights = (rng.normal(size=(2, 2, 64, 1, 1)) * [[[[3]]], [[[1]]]]).astype(np.float16)
    builder = builder_on(device)
    builder.fp16_mode = builder.strict_type_constraints = True
    builder.plumb_options["fusion"] = fusion
    network = builder.create_network()
    tensor = network.add_input("x", trt.float16, (64, 64, 64))
    expected = x.astype(np.float64 if fusion else np.float16)
    for scale, shift in weights:
        layer = network.add_scale(tensor, trt.ScaleMode.CHANNEL, shift=shift, scale=scale)
        layer.precision = trt.float16
        layer.set_output_type(0, trt.float16)
        tensor = layer.get_output(0)
        expected = expected * scale + shift
    tensor.dtype = trt.float16
    network.mark_output(tensor)
    (got,) = run_implicit_batch(builder.build_cuda_engine(network), [x], device)
    assert got.dtype == np.float16
    assert error(got, expected) <= (2.0**-11 if fusion else 0)


def test_an_implicit_batch_outlives_serialisation():
    builder = builder_on("cpu")
    builder.max_batch_size = 3
    network = builder.create_network()
    x = network.add_input("x", trt.float32, (3, 1, 1))
    network.mark_output(network.add_fully_connected(x, 2, WEIGHTS.T, BIAS).get_output(0))
    plan = builder.build_engine(network, builder.create_builder_config()).serialize()
    engine = trt.Runtime(LOGGER).deserialize_cuda_engine(plan)
    assert engine.has_implicit_batch_dimension and engine.max_batch_size == 3
    (got,) = run_implicit_batch(engine, [X.reshape(2, 3, 1, 1)], "cpu")
    np.testing.assert_array_equal(got, (X @ WEIGHTS + BIAS).reshape(2, 2, 1, 1))


def test_a_parsed_network_can_be_reshaped_extended_and_pinned():
    builder = builder_on("cpu")
    network = parsed(builder, dense())
    network.get_input(0).shape = [2, 3]
    assert network.get_output(0).shape == [2, 2]
    assert [layer.name for layer in network] == ["to_product", "to_biased", "to_y"]
    assert network[0].type == trt.LayerType.MATRIX_MULTIPLY
    network[0].precision = trt.float32
    top = network.add_topk(network.get_output(0), trt.TopKOperation.MAX, 1, 1 << 1)
    top.get_output(1).name = "label"
    network.unmark_output(network.get_output(0))
    network.mark_output(top.get_output(1))
    network.mark_output(network.get_layer(1).get_output(0))
    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.FP16)
    engine = builder.build_engine(network, config)
    assert list(engine) == ["x", "label", "biased"]
    label, biased = run_by_name(engine, {"x": X}, "cpu")
    np.testing.assert_array_equal(label, np.int32([[1], [0]]), strict=True)
    np.testing.assert_array_equal(biased, X @ WEIGHTS + BIAS)
    kernels = engine.plumb_engine.inspect().kernels
    assert [kernel.precision for kernel in kernels if kernel.kind == "matmul"] == ["fp32"]


def test_several_profiles_and_a_timing_cache(device):
    builder = builder_on(device)
    config = builder.create_builder_config()
    config.set_timing_cache(config.create_timing_cache(b""), ignore_mismatch=False)
    for rows in (1, 4):
        profile = builder.create_optimization_profile()
        profile.set_shape("x", min=(rows, 3), opt=(rows, 3), max=(2 * rows, 3))
        config.add_optimization_profile(profile)
    engine = builder.build_engine(parsed(builder, dense()), config)
    for x in (X[:1], np.tile(X, (4, 1))):
        np.testing.assert_array_equal(run_by_name(engine, {"x": x}, device)[0], dense_answer(x))


def test_the_parser_reports_errors_and_tells_the_logger():
    class Collecting(trt.ILogger):
        def log(self, severity, msg):
            logged.append((severity, msg))

    logged = []
    parser = trt.OnnxParser(builder_on("cpu").create_network(EXPLICIT_BATCH), Collecting())
    odd = small_models.parse("g (float[2] x) => (float[2] y) { y = Frob(x) }")
    assert not parser.parse(odd.SerializeToString())
    assert not parser.parse_from_file("absent.onnx")
    first, second = (parser.get_error(i) for i in range(parser.num_errors))
    assert first.code() == trt.ErrorCode.UNSUPPORTED_NODE and "Frob" in str(first)
    assert "absent.onnx" in second.desc()
    assert logged[0] == (trt.Logger.ERROR, first.desc())


def test_an_engine_of_tensorrts_own_is_refused_with_advice():
    with pytest.raises(plumb.FileError, match="ONNX.*TensorRT"):
        trt.Runtime(LOGGER).deserialize_cuda_engine(b"ftrt" + bytes(100))


def test_a_forgotten_shape_or_address_is_named():
    builder = builder_on("cpu")
    engine = builder.build_engine(parsed(builder, dense()), builder.create_builder_config())
    context = engine.create_execution_context()
    with pytest.raises(plumb.InputError, match="'x' has dynamic sizes"):
        context.execute_async_v3(0)
    context.set_input_shape("x", X.shape)
    context.set_tensor_address("x", X.ctypes.data)
    with pytest.raises(plumb.InputError, match="'y' has no address"):
        context.execute_async_v3(0)


def test_dims_weights_and_loggers_are_used_as_scripts_use_them():
    with trt.Logger() as logger, trt.Builder(logger) as builder:
        x = builder.create_network().add_input("x", trt.float32, trt.Dims3(-1, 2, 3))
    dims = x.shape
    dims[0] = 4
    assert (dims, x.shape, (1,) + dims, dims + (1,)) == (
        (4, 2, 3),
        [-1, 2, 3],
        (1, 4, 2, 3),
        (4, 2, 3, 1),
    )
    assert np.zeros(dims).shape == torch.zeros(dims).shape == dims and str(dims) == "(4, 2, 3)"
    size = trt.DimsHW(h=2, w=5)
    size.h = 3
    assert (size.h, size.w, trt.Dims4()) == (3, 5, (0, 0, 0, 0))
    weights = trt.Weights(trt.float32, WEIGHTS.ctypes.data, 4)
    assert (weights.dtype, weights.nbytes) == (trt.float32, 16)
    np.testing.assert_array_equal(weights.numpy(), WEIGHTS.ravel()[:4])


def test_a_parsed_networks_inputs_and_outputs_take_other_names_and_types(device):
    builder = builder_on(device)
    network = parsed(builder, dense())
    network.get_input(0).name = "features"
    network.get_input(0).dtype = network.get_output(0).dtype = trt.float16
    engine = builder.build_engine(network, builder.create_builder_config())
    (got,) = run_by_name(engine, {"features": X.astype(np.float16)}, device)
    np.testing.assert_array_equal(got, dense_answer(X).astype(np.float16), strict=True)
    network.get_output(0).dtype = trt.int8
    with pytest.raises(trt.NotCovered, match="int8 with an implicit scale"):
        network.to_model()


def test_a_foreign_timing_cache_is_ignored_with_a_note(capsys):
    builder = builder_on("cpu")
    config = builder.create_builder_config()
    config.set_timing_cache(config.create_timing_cache(b"from another runtime"), False)
    engine = builder.build_engine(parsed(builder, dense()), config)
    assert "timing cache is not Plumb's" in capsys.readouterr().err
    np.testing.assert_array_equal(run_by_name(engine, {"x": X}, "cpu")[0], dense_answer(X))
    builder.build_engine(parsed(builder, dense()), config)
    assert capsys.readouterr().err == ""


class Own(trt.IPluginV3, trt.IPluginV3OneCore):
    """A script may define what it does not use."""


@pytest.mark.parametrize(
    ("advice", "use"),
    [
        ("custom operator", lambda builder: builder.create_network().add_plugin_v3([], [], Own())),
        ("custom operator", lambda builder: trt.get_plugin_registry().register_creator),
        ("any ONNX operator", lambda builder: builder.create_network().add_moe),
        (r"it takes \(input\)", lambda builder: builder.create_network().add_softmax(1, axis=2)),
        ("file's bytes", lambda builder: trt.Runtime(LOGGER).deserialize_cuda_engine("a.trt")),
        ("GPUs and on CPUs", lambda builder: setattr(trt.Runtime(LOGGER), "DLA_core", 0)),
        ("OnnxParser", lambda builder: trt.UffParser),
    ],
)
def test_what_is_not_covered_names_the_plumb_way(advice, use):
    with pytest.raises(trt.NotCovered, match=advice):
        use(builder_on("cpu"))


def test_released_numbers_and_keywords_keep_their_meaning():
    builder = builder_on("cpu")
    network, config = parsed(builder, dense()), builder.create_builder_config()
    config.flags = 2
    engine = builder.build_engine(network, config)
    assert engine.plumb_engine.options.precision == "bf16"
    assert (trt.BuilderFlag.SPARSE_WEIGHTS, trt.ErrorCode.UNSUPPORTED_NODE) == (11, 3)
    assert (trt.LayerType.ACTIVATION, trt.LayerType.ONNX_NODE) == (3, 22)
    assert trt.nptype(dtype=trt.float16) is trt.nptype(trt_type=trt.float16) is np.float16
    context = engine.create_execution_context()
    context.set_binding_shape(name="x", shape=trt.Dims4(5, 3))
    assert context.get_binding_shape(binding=1) == (5, 2) and context.get_binding_shape(name=0) > (
        4,
        9,
    )
    assert trt.tensorrt.Dims([1]) * 2 == (1, 1)


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("config is of type NoneType", lambda b, n, c: b.build_engine(n, None)),
        (
            "engine is of type IHostMemory",
            lambda b, n, c: trt.Refitter(c.engine.serialize(), LOGGER),
        ),
        ("ndarray as an address", lambda b, n, c: c.set_tensor_address("x", X)),
        ("model from str", lambda b, n, c: trt.OnnxParser(n, LOGGER).parse("model.onnx")),
        ("engine from int", lambda b, n, c: trt.Runtime(LOGGER).deserialize_cuda_engine(3)),
        ("NumPy has no such type", lambda b, n, c: trt.nptype(trt.bfloat16)),
    ],
)
def test_an_argument_of_another_kind_is_named(cause, call):
    builder = builder_on("cpu")
    network = parsed(builder, dense())
    engine = builder.build_engine(network, builder.create_builder_config())
    with pytest.raises(trt.NotCovered, match=cause):
        call(builder, network, engine.create_execution_context())


@pytest.mark.parametrize("by_layer", [True, False])
def test_int8_is_a_plain_cast_in_a_network_that_is_not_quantised(by_layer):
    builder = builder_on("cpu")
    network = builder.create_network(EXPLICIT_BATCH)
    layer = network.add_identity(network.add_input("x", trt.float32, (2,)))
    network.mark_output(output := layer.get_output(0))
    if by_layer:
        layer.set_output_type(0, trt.int8)
    else:
        output.dtype = trt.int8
    assert output.dtype == trt.int8
    engine = builder.build_engine(network, builder.create_builder_config())
    (got,) = run_by_name(engine, {"x": np.float32([2.5, -7])}, "cpu")
    np.testing.assert_array_equal(got, np.int8([2, -7]), strict=True)
