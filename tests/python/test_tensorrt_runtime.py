"""Scripts that refit, allocate outputs, profile, inspect and stream."""

import io
import json

import numpy as np
import pytest
import torch
from trt_helpers import EXPLICIT_BATCH, LOGGER, builder_on, built, parsed, run_by_name, stream_of

import plumb
import plumb.tensorrt as trt
import small_models
from small_models import BIAS, WEIGHTS, X, dense, dense_answer


def reloaded(engine):
    return trt.Runtime(LOGGER).deserialize_cuda_engine(engine.serialize())


def test_a_refit_from_device_memory_reaches_an_existing_context(device):
    engine = reloaded(built(dense(), device))
    x, y = torch.tensor(X, device=device), torch.empty(2, 2, device=device)
    context = engine.create_execution_context()
    context.set_input_shape("x", X.shape)
    context.execute_v2([x.data_ptr(), y.data_ptr()])

    refitter = trt.Refitter(engine, LOGGER)
    assert sorted(refitter.get_all_weights()) == ["b", "w"] and not refitter.get_missing_weights()
    memory = torch.empty(6, device=device)
    prototype = refitter.get_weights_prototype("w")
    weights = trt.Weights(prototype.dtype, memory.data_ptr(), prototype.size)
    refitter.set_named_weights("w", weights, trt.TensorLocation.DEVICE)
    for factor in (-1, 3):
        memory.copy_(torch.tensor(factor * WEIGHTS).ravel())
        assert refitter.refit_cuda_engine()
        context.execute_v2([x.data_ptr(), y.data_ptr()])
        np.testing.assert_array_equal(y.cpu(), np.maximum(factor * X @ WEIGHTS + BIAS, 0))
    with pytest.raises(plumb.InputError, match="2 weights are given for 'w', which has 6"):
        refitter.set_named_weights("w", BIAS)


def test_a_refit_finds_a_layers_weights_by_role_and_by_name(device):
    builder = builder_on(device)
    network = builder.create_network(EXPLICIT_BATCH)
    kernel = WEIGHTS.T.copy()
    x = network.add_input("x", trt.float32, (2, 3, 1, 1))
    conv = network.add_convolution_nd(x, 2, (1, 1), kernel, BIAS)
    conv.name = "stem"
    network.set_weights_name(kernel, "filters")
    network.mark_output(conv.get_output(0))
    engine = reloaded(builder.build_engine(network, builder.create_builder_config()))

    refitter, roles = trt.Refitter(engine, LOGGER), trt.WeightsRole
    assert sorted(zip(*refitter.get_all(), strict=True)) == [
        ("stem", roles.KERNEL),
        ("stem", roles.BIAS),
    ]
    refitter.set_weights("stem", roles.BIAS, -BIAS)
    refitter.set_named_weights("filters", 2 * kernel)
    assert refitter.refit_cuda_engine()
    (got,) = run_by_name(engine, {"x": X[..., None, None]}, device)
    np.testing.assert_array_equal(got[..., 0, 0], 2 * X @ WEIGHTS - BIAS)


def test_a_refit_takes_its_weights_from_another_onnx_model():
    engine = built(dense(), "cpu")
    other = plumb.Model.parse(dense().SerializeToString()).with_weights({"b": 9 * BIAS})
    refitter = trt.Refitter(engine, LOGGER)
    parser = trt.OnnxParserRefitter(refitter, LOGGER)
    assert not parser.refit_from_bytes(small_models.lookup().SerializeToString())
    assert "no weights 'table'" in parser.get_error(0).desc()
    assert parser.refit_from_bytes(other.serialize()) and refitter.refit_cuda_engine()
    (got,) = run_by_name(engine, {"x": X}, "cpu")
    np.testing.assert_array_equal(got, np.maximum(X @ WEIGHTS + 9 * BIAS, 0))


class Allocator(trt.IOutputAllocator):
    def __init__(self, device):
        trt.IOutputAllocator.__init__(self)
        self.device, self.memory, self.shapes = device, {}, {}

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.memory[tensor_name] = torch.empty(size, dtype=torch.uint8, device=self.device)
        return self.memory[tensor_name].data_ptr()

    def notify_shape(self, tensor_name, shape):
        self.shapes[tensor_name] = shape

    def array(self, name, dtype):
        return np.frombuffer(self.memory[name].cpu().numpy().tobytes(), dtype).reshape(
            self.shapes[name]
        )


def test_an_allocator_takes_outputs_whose_shapes_depend_on_data(device):
    model = small_models.parse(
        "g (float[2, 3] x) => (int64[2, n] found, float[2, 3] y) { y = Relu(x) found = NonZero(y) }"
    )
    context, allocator = built(model, device).create_execution_context(), Allocator(device)
    x = torch.tensor(X, device=device)
    context.set_tensor_address("x", x.data_ptr())
    context.set_output_allocator("y", allocator)
    assert context.get_tensor_shape("found") == (2, -1)
    with pytest.raises(trt.NotCovered, match="set_output_allocator"):
        context.execute_async_v3(stream_of(device))
    context.set_output_allocator("found", allocator)
    for values in (X, -X, 0 * X):
        x.copy_(torch.tensor(values))
        assert context.execute_async_v3(stream_of(device))
        np.testing.assert_array_equal(allocator.array("found", np.int64), np.nonzero(values > 0))
        np.testing.assert_array_equal(allocator.array("y", np.float32), values.clip(0))
        assert context.get_tensor_shape("found") == (2, (values > 0).sum())


BOXES = np.float32([[[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]])
SCORES = np.float32([[[0.5, 0.125], [0.75, 0], [0.375, 0.875]]])


def detector(device):
    builder = builder_on(device)
    network = builder.create_network(EXPLICIT_BATCH)
    boxes = network.add_input("boxes", trt.float32, BOXES.shape)
    return builder, network, [boxes, network.add_input("scores", trt.float32, SCORES.shape)]


def test_the_nms_layer_lists_boxes_by_falling_score(device):
    builder, network, inputs = detector(device)
    most, overlap, least = (
        network.add_constant((), value).get_output(0)
        for value in (np.int32(5), np.float32(0.5), np.float32(0.25))
    )
    nms = network.add_nms(*inputs, most)
    nms.set_input(3, overlap)
    nms.set_input(4, least)
    engine_outputs = dict(zip(("rows", "count"), map(nms.get_output, (0, 1)), strict=True))
    for name, tensor in engine_outputs.items():
        tensor.name = name
        network.mark_output(tensor)
    engine = builder.build_engine(network, builder.create_builder_config())
    got = engine.plumb_engine.run({"boxes": BOXES, "scores": SCORES})
    assert got["rows"].tolist() == [[0, 1, 2], [0, 0, 1], [0, 0, 2]] and got["count"] == 3


def test_efficient_nms_comes_from_the_plugin_registry(device):
    builder, network, inputs = detector(device)
    trt.init_libnvinfer_plugins(LOGGER, "")
    creator = trt.get_plugin_registry().get_plugin_creator("EfficientNMS_TRT", "1")
    fields = trt.PluginFieldCollection(
        [
            trt.PluginField("score_threshold", np.float32([0.25]), trt.PluginFieldType.FLOAT32),
            trt.PluginField("iou_threshold", np.float32([0.5]), trt.PluginFieldType.FLOAT32),
            trt.PluginField("max_output_boxes", np.int32([4]), trt.PluginFieldType.INT32),
        ]
    )
    layer = network.add_plugin_v2(inputs, creator.create_plugin("nms", fields))
    for index in range(layer.num_outputs):
        network.mark_output(layer.get_output(index))
    engine = reloaded(builder.build_engine(network, builder.create_builder_config()))
    count, boxes, scores, classes = run_by_name(engine, {"boxes": BOXES, "scores": SCORES}, device)
    assert count.tolist() == [[3]] and classes[0, :3].tolist() == [1, 0, 0]
    assert scores.tolist() == [[0.875, 0.75, 0.375, 0]]
    np.testing.assert_array_equal(boxes[0, :3], BOXES[0, [2, 1, 2]])
    assert trt.get_plugin_registry().get_plugin_creator("Unknown_TRT", "1") is None


def test_every_registered_plugin_is_an_operator():
    for creator in trt.get_plugin_registry().all_creators:
        network = plumb.Network()
        network.output(network.add(f"TRT::{creator.name}"), "y")
        with pytest.raises(plumb.ModelError) as refusal:
            network.validate()
        assert not isinstance(refusal.value, plumb.UnsupportedError), creator.name


def test_an_input_that_holds_sizes_may_be_on_the_host(device):
    model = small_models.parse(
        "g (float[2, 3] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }"
    )
    context = built(model, device).create_execution_context()
    x, y, sizes = torch.tensor(X, device=device), torch.empty(6, device=device), np.int64([3, 2])
    for name, address in {"x": x.data_ptr(), "y": y.data_ptr(), "to": sizes.ctypes.data}.items():
        context.set_tensor_address(name, address)
    assert context.get_tensor_shape("y") == (3, 2)
    context.execute_async_v3(stream_of(device))
    np.testing.assert_array_equal(y.cpu(), X.ravel())


def test_the_profiler_and_the_inspector_tell_of_the_same_layers(device):
    class Times(trt.IProfiler):
        def report_layer_time(self, layer_name, ms):
            times[layer_name] = ms

    times, engine = {}, built(dense(), device)
    x, y = torch.tensor(X, device=device), torch.empty(2, 2, device=device)
    context, inspector = engine.create_execution_context(), engine.create_engine_inspector()
    context.profiler, inspector.execution_context = Times(), context
    context.set_input_shape("x", X.shape)
    context.execute_v2([x.data_ptr(), y.data_ptr()])
    np.testing.assert_array_equal(y.cpu(), dense_answer(X))
    described = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
    assert [layer["Name"] for layer in described["Layers"]] == list(times)
    assert any("to_product" in name for name in times) and min(times.values()) > 0
    assert "Name: " in inspector.get_layer_information(0, trt.LayerInformationFormat.ONELINE)


class Phases(trt.IProgressMonitor):
    def __init__(self, goes_on):
        super().__init__()
        self.goes_on, self.steps_left, self.finished = goes_on, {}, []

    def phase_start(self, phase_name, parent_phase, num_steps):
        self.steps_left[phase_name] = num_steps

    def step_complete(self, phase_name, step):
        self.steps_left[phase_name] -= 1
        return self.goes_on

    def phase_finish(self, phase_name):
        self.finished.append((phase_name, self.steps_left.pop(phase_name)))


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_progress_monitor_sees_every_phase_end_and_can_cancel(device, goes_on):
    builder = builder_on(device)
    config = builder.create_builder_config()
    config.progress_monitor = phases = Phases(goes_on)
    plan = builder.build_serialized_network(parsed(builder, dense()), config)
    assert (plan is not None) == goes_on == (("planning", 0) in phases.finished)
    assert phases.finished and not phases.steps_left


def test_an_engine_passes_through_streams_in_small_pieces():
    class Writer(trt.IStreamWriter):
        def write(self, data):
            return file.write(data[:100])

    class Reader(trt.IStreamReader):
        def read(self, size):
            return file.read(min(size, 100))

    class ReaderV2(trt.IStreamReaderV2):
        def read(self, num_bytes, stream):
            return file.read(num_bytes)

    file, builder = io.BytesIO(), builder_on("cpu")
    network, config = parsed(builder, dense()), builder.create_builder_config()
    assert builder.build_serialized_network_to_stream(network, config, Writer())
    for reader in (Reader(), ReaderV2()):
        file.seek(0)
        engine = trt.Runtime(LOGGER).deserialize_cuda_engine(reader)
        np.testing.assert_array_equal(run_by_name(engine, {"x": X}, "cpu")[0], dense_answer(X))
