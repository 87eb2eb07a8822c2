"""Scripts that build in int8 or fp8."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from trt_helpers import (
    EXPLICIT_BATCH,
    LOGGER,
    builder_on,
    error,
    parsed,
    run_by_name,
    run_implicit_batch,
)

import plumb
import plumb.tensorrt as trt
import small_models
from small_models import WEIGHTS, X, dense, dense_answer

RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.normal(0, 0.1, (2, 32, 32, 3, 3)).astype(np.float32)
# Each batch is louder than the last, so ranges from the first alone would clip the others.
BATCHES = RNG.normal(size=(3, 2, 32, 8, 8)).astype(np.float32) * np.float32([1, 3, 9]).reshape(
    3, 1, 1, 1, 1
)
EXACT = F.conv2d(
    F.conv2d(torch.tensor(BATCHES[-1]), torch.tensor(FIRST)).relu(), torch.tensor(SECOND)
).numpy()


class Calibrator(trt.IInt8EntropyCalibrator2):
    def __init__(self, device, batches, cache=None):
        trt.IInt8EntropyCalibrator2.__init__(self)
        self.memory = torch.empty(BATCHES.shape[1:], device=device)
        self.batches, self.cache = list(batches), cache

    def get_batch_size(self):
        return len(self.memory)

    def get_batch(self, names):
        assert names == ["x"]
        if not self.batches:
            return None
        self.memory.copy_(torch.tensor(self.batches.pop(0)))
        return [self.memory.data_ptr()]

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = bytes(cache)


def define(network, shape):
    first = network.add_convolution_nd(
        network.add_input("x", trt.float32, shape), 32, (3, 3), FIRST
    )
    hidden = network.add_activation(first.get_output(0), trt.ActivationType.RELU).get_output(0)
    hidden.name = "hidden"
    network.mark_output(network.add_convolution_nd(hidden, 32, (3, 3), SECOND).get_output(0))
    return network


def build(device, calibrator, flag=trt.BuilderFlag.INT8, change=lambda network: None):
    builder = builder_on(device)
    network = define(builder.create_network(EXPLICIT_BATCH), (-1, 32, 8, 8))
    change(network)
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape("x", *[BATCHES.shape[1:]] * 3)
    config.set_calibration_profile(profile)
    config.set_flag(flag)
    config.int8_calibrator = calibrator
    return builder.build_engine(network, config)


def quantised_inputs(engine):
    nodes = plumb.Network(engine.plumb_engine.model).nodes
    return sum(node.op_type == "QuantizeLinear" for node in nodes)


@pytest.mark.parametrize(("flag", "bound"), [("INT8", 0.03), ("FP8", 0.08)])
def test_a_calibrator_and_then_its_cache_give_the_same_engine(device, flag, bound):
    calibrator = Calibrator(device, BATCHES)
    engine = build(device, calibrator, trt.BuilderFlag[flag])
    (got,) = run_by_name(engine, {"x": BATCHES[-1]}, device)
    assert quantised_inputs(engine) == 2 and 1e-3 < error(got, EXACT) < bound
    heading, *lines = calibrator.cache.decode().splitlines()
    assert heading.endswith("-EntropyCalibration2")
    assert [line.partition(": ")[0] for line in lines] == ["hidden", "x"]

    again = build(device, Calibrator(device, [], calibrator.cache), trt.BuilderFlag[flag])
    assert again.plumb_engine.model.serialize() == engine.plumb_engine.model.serialize()


def test_a_layer_with_a_float_precision_is_not_quantised():
    def pin(network):
        network[0].precision, network[2].precision = trt.float32, trt.int8
        network[1].set_output_type(0, trt.int8)

    engine = build("cpu", Calibrator("cpu", BATCHES), change=pin)
    assert quantised_inputs(engine) == 1
    assert error(run_by_name(engine, {"x": BATCHES[-1]}, "cpu")[0], EXACT) < 0.03


def test_a_script_for_release_7_calibrates_with_an_implicit_batch(device):
    builder = builder_on(device)
    builder.max_batch_size, builder.int8_mode = 4, True
    builder.int8_calibrator = Calibrator(device, BATCHES)
    engine = builder.build_cuda_engine(define(builder.create_network(), (32, 8, 8)))
    assert 1e-3 < error(run_implicit_batch(engine, [BATCHES[-1]], device)[0], EXACT) < 0.03


def test_a_dynamic_range_stands_in_for_a_calibrator(capsys):
    builder = builder_on("cpu")
    network, config = parsed(builder, dense()), builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.INT8)
    assert quantised_inputs(builder.build_engine(network, config)) == 0
    assert "nothing runs in int8" in capsys.readouterr().err
    network.get_input(0).name = "renamed"
    network.get_input(0).set_dynamic_range(-1, 1)
    (got,) = run_by_name(builder.build_engine(network, config), {"renamed": X}, "cpu")
    np.testing.assert_allclose(got, dense_answer(X.clip(-1, 1)), atol=0.1)


@pytest.mark.parametrize(
    ("cache", "message"),
    [
        (None, "neither a batch nor a cache"),
        (b"something else", "does not begin as a calibration cache"),
        (b"TRT-8601-MinMaxCalibration\nof_another_model: 3c010204\n", "range"),
    ],
)
def test_a_calibrator_without_usable_data_is_an_error(cache, message):
    with pytest.raises(plumb.Error, match=message):
        build("cpu", Calibrator("cpu", [], cache))


@pytest.mark.parametrize(
    ("dtype", "expected"), [(trt.fp8, [0.3125, 20, -448]), (trt.int4, [0, 7, -8])]
)
def test_quantize_layers_round_to_narrow_types(dtype, expected):
    builder = builder_on("cpu")
    network = builder.create_network(EXPLICIT_BATCH)
    scale = network.add_constant((), np.float32([1])).get_output(0)
    codes = network.add_quantize(network.add_input("x", trt.float32, (3,)), scale, dtype)
    network.mark_output(
        network.add_dequantize(codes.get_output(0), scale, trt.float32).get_output(0)
    )
    engine = builder.build_engine(network, builder.create_builder_config())
    assert run_by_name(engine, {"x": np.float32([0.3, 19.5, -1000])}, "cpu")[0].tolist() == expected


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_calibrator_may_give_tokens_of_either_width_and_end_with_stop_iteration(device, dtype):
    class Tokens(trt.IInt8MinMaxCalibrator):
        def get_batch(self, names):
            self.memory = torch.tensor(next(batches), dtype=dtype, device=device)
            return [self.memory.data_ptr()]

    model = small_models.parse(
        "g (int64[2] ids) => (float[2, 2] y) { x = Gather(table, ids) y = MatMul(x, w) }",
        table=np.float32([[1, 0, 0], [0, 2, 0], [0, 0, 9], [0, 0, 900]]),
        w=WEIGHTS,
    )
    builder, batches = builder_on(device), iter([[0, 1], [1, 2]])
    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.INT8)
    config.int8_calibrator = Tokens()
    engine = builder.build_engine(parsed(builder, model), config)
    (got,) = run_by_name(engine, {"ids": np.int64([2, 1])}, device)
    assert quantised_inputs(engine) == 1 and error(got, [[9], [2]] * WEIGHTS[[2, 1]]) < 0.02
    with pytest.raises(trt.NotCovered, match="refitting 'w'.*build again"):
        trt.Refitter(engine, LOGGER).set_named_weights("w", WEIGHTS)
