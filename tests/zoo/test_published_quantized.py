"""Published quantised models against ONNX Runtime, piece by piece.

One code that rounds the other way moves many later ones, so whole models can differ greatly though
both runtimes are right. Here each piece reads ONNX Runtime's values, so no difference spreads.
"""

import numpy as np
import onnx
import pytest
from onnx import helper

import plumb
from quantized_models import distance, run_in_onnxruntime

pytestmark = pytest.mark.slow


def quantized_file(repository):
    from huggingface_hub import hf_hub_download

    return onnx.load(hf_hub_download(repository, "onnx/model_quantized.onnx"))


def errors_of_pieces(model, feed, device):
    """Cuts the graph before all that rounds, and gives (operator, tensor, error) for each cut."""
    graph = model.graph
    makers = {name: node.op_type for node in graph.node for name in node.output}
    rounding = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "Round", "STFT")
    cuts = {node.input[0] for node in graph.node if node.op_type in rounding}
    cuts |= {node.output[0] for node in graph.node if node.op_type.endswith(("LSTM", "STFT"))}
    cuts = sorted(cuts & makers.keys())
    graph.output.extend(map(helper.make_empty_tensor_value_info, cuts))
    expected = run_in_onnxruntime(model, feed)

    given = {f"{name}/given": expected[name] for name in cuts}
    for node in graph.node:
        node.input[:] = [f"{name}/given" if name in cuts else name for name in node.input]
    for name, x in given.items():
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(helper.make_tensor_value_info(name, dtype, x.shape))
    got = plumb.build(model, device=device).run(feed | given)
    return [(makers[name], name, distance(got[name], x)) for name, x in expected.items()]


def test_each_piece_of_kokoro_gives_onnx_runtimes_values(device):
    feed = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": np.random.default_rng(0).standard_normal((1, 256), np.float32) / 8,
        "speed": np.ones(1, np.float32),
    }
    errors = errors_of_pieces(quantized_file("onnx-community/Kokoro-82M-v1.0-ONNX"), feed, device)
    assert len(errors) > 150
    for operator, name, error in errors:
        if operator == "DynamicQuantizeLSTM":
            assert error < 2e-2, name  # ONNX Runtime rounds its activations to 8 bits.
        elif name == "/decoder/decoder/generator/Reshape_3_output_0":
            assert error < 1e-3, name  # Sines of long running sums, in fp32.
        else:
            assert error < 1e-5, name
