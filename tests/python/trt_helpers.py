"""What TensorRT's users write around their networks. PyTorch's tensors are the device buffers."""

import numpy as np
import torch

import plumb.tensorrt as trt

LOGGER = trt.Logger(trt.Logger.WARNING)
EXPLICIT_BATCH = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)


def builder_on(device):
    builder = trt.Builder(LOGGER)
    builder.plumb_options["device"] = device
    return builder


def parsed(builder, model):
    network = builder.create_network(EXPLICIT_BATCH)
    assert trt.OnnxParser(network, LOGGER).parse(model.SerializeToString())
    return network


def built(model, device):
    builder = builder_on(device)
    return builder.build_engine_with_config(parsed(builder, model), builder.create_builder_config())


def empty(shape, dtype, device):
    return torch.from_numpy(np.zeros(tuple(shape), trt.nptype(dtype))).to(device)


def stream_of(device):
    return torch.cuda.current_stream().cuda_stream if device == "cuda" else 0


def run_by_name(engine, inputs, device):
    """As in TensorRT 10."""
    context = engine.create_execution_context()
    buffers = {name: torch.tensor(array, device=device) for name, array in inputs.items()}
    for name, tensor in buffers.items():
        context.set_input_shape(name, tensor.shape)
    names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
    outputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]
    for name in outputs:
        buffers[name] = empty(context.get_tensor_shape(name), engine.get_tensor_dtype(name), device)
    for name, tensor in buffers.items():
        context.set_tensor_address(name, tensor.data_ptr())
    assert context.execute_async_v3(stream_of(device))
    return [buffers[name].cpu().numpy() for name in outputs]


def run_implicit_batch(engine, inputs, device):
    """As in TensorRT 7."""
    batch = len(inputs[0])
    buffers = [torch.tensor(array, device=device) for array in inputs]
    for binding in engine:
        if not engine.binding_is_input(binding):
            shape = (batch, *engine.get_binding_shape(binding))
            buffers.append(empty(shape, engine.get_binding_dtype(binding), device))
    with engine.create_execution_context() as context:
        assert context.execute(batch_size=batch, bindings=[item.data_ptr() for item in buffers])
    return [item.cpu().numpy() for item in buffers[len(inputs) :]]


def error(got, exact):
    return np.abs(got - exact).max() / np.abs(exact).max()
