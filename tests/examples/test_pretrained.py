"""Pretrained models from the Hugging Face hub, on real input."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import plumb

EGYPTIAN_CAT = 285


def assert_exact_to_fp32(path, device, batches):
    engine = plumb.build(path, device=device)
    reference = plumb.build(path, device="reference")
    peer = onnxruntime.InferenceSession(path)
    for inputs in batches:
        (exact,), (got,) = reference.run(inputs).values(), engine.run(inputs).values()
        scale = np.abs(exact).max()
        assert np.abs(got - exact).max() <= 1e-5 * scale
        assert np.abs(peer.run(None, inputs)[0] - exact).max() <= 1e-5 * scale
    return got


def test_the_example_finds_the_cat(device, monkeypatch, capsys):
    precision = "fp16" if device == "cuda" else "fp32"
    monkeypatch.setattr(sys, "argv", ["classify.py", "--device", device, "--precision", precision])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/classify.py"), run_name="__main__")
    assert "Egyptian cat" in capsys.readouterr().out.splitlines()[0]


@pytest.mark.filterwarnings("ignore")
def test_resnet_50_is_exact_to_fp32(device, tmp_path):
    import skimage.data
    import torch
    import transformers

    name = "microsoft/resnet-50"
    module = transformers.ResNetForImageClassification.from_pretrained(name).eval()
    preprocess = transformers.AutoImageProcessor.from_pretrained(name)
    image = preprocess(skimage.data.chelsea(), return_tensors="pt")["pixel_values"]
    path = tmp_path / "resnet50.onnx"
    torch.onnx.export(
        module, (image,), path, input_names=["image"], dynamo=False, do_constant_folding=False
    )
    assert assert_exact_to_fp32(path, device, [{"image": image.numpy()}]).argmax() == EGYPTIAN_CAT


SENTENCE = "A plumb line shows how far a wall leans. "


@pytest.fixture(scope="module")
def minilm():
    """The model's path, and a function from texts to a padded batch."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def encode(*texts):
        encodings = tokenizer.encode_batch(texts)
        return {k: np.array([getattr(e, f) for e in encodings]) for k, f in fields.items()}

    return hf_hub_download(name, "onnx/model.onnx"), encode


def test_one_minilm_engine_is_exact_to_fp32_on_padded_batches(minilm, device):
    path, encode = minilm
    batches = [
        encode("Hello"),
        encode(SENTENCE, "Short."),
        encode(SENTENCE * 9, "The mason checks it twice a day.", SENTENCE * 4),
    ]
    assert assert_exact_to_fp32(path, device, batches).shape == (3, 101, 384)


def test_minilm_on_an_empty_text_is_within_what_rounding_explains(minilm, device):
    """Its padding positions are ill-conditioned: fp32 rounding alone explains an error of 4e-5."""
    path, encode = minilm
    assert plumb.check(path, encode(SENTENCE * 9, "", SENTENCE * 4), device=device)
