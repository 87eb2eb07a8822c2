"""The examples that keep state give PyTorch's tokens."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import plumb
import zoo

EXAMPLES = Path(__file__).parents[2] / "examples"
PHONEMES = (
    "ð\u0259 w\u02c8\u025bð\u025a \u026az w\u02c8\u0254\u02d0\u0279m t\u0259d\u02c8e\u026a, "
    "ænd ð\u0259 s\u02c8\u028cn \u026az \u0283\u02c8a\u026an\u026aŋ."
)
pytestmark = pytest.mark.filterwarnings("ignore")


def printed_by(name, arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out.rpartition("\n\n")[0]


def record(path):
    """A Piper voice says that the weather is warm today, and the sun is shining."""
    import scipy.io.wavfile
    from huggingface_hub import hf_hub_download

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{file}.json")).read_bytes())
    ids = [config["phoneme_id_map"][symbol][0] for symbol in f"^_{'_'.join(PHONEMES)}_$"]
    inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 1, 0])}
    (sound,) = plumb.run(
        hf_hub_download("rhasspy/piper-voices", file), inputs, device="cpu"
    ).values()
    scipy.io.wavfile.write(path, config["audio"]["sample_rate"], np.int16(sound.ravel() * 32767))


@pytest.mark.slow
def test_smollm2_answers_as_pytorch_does(device, monkeypatch, capsys):
    import torch
    import transformers

    example, question = runpy.run_path(str(EXAMPLES / "generate.py")), "Why is the sky blue?"
    tokenizer = transformers.AutoTokenizer.from_pretrained(example["NAME"])
    model = transformers.AutoModelForCausalLM.from_pretrained(example["NAME"], dtype=torch.float32)
    prompt = example["prompt_for"](tokenizer, question)
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)
    arguments = [question, "--tokens", 32, "--device", device, "--folder", zoo.FOLDER]
    expected = tokenizer.decode(tokens[0, len(prompt) :], skip_special_tokens=True)
    assert printed_by("generate.py", arguments, monkeypatch, capsys) == expected


@pytest.mark.slow
def test_whisper_transcribes_as_pytorch_does(device, monkeypatch, capsys, tmp_path):
    import transformers

    record(recording := tmp_path / "speech.wav")
    example = runpy.run_path(str(EXAMPLES / "transcribe.py"))
    processor = transformers.WhisperProcessor.from_pretrained(example["NAME"])
    model = transformers.WhisperForConditionalGeneration.from_pretrained(example["NAME"])
    samples = example["read_recording"](recording)
    features = processor(samples, sampling_rate=example["RATE"], return_tensors="pt").input_features
    tokens = model.generate(features, language="en", task="transcribe")
    expected = processor.decode(tokens[0], skip_special_tokens=True).strip()
    assert "sun is shining" in expected
    assert (
        printed_by("transcribe.py", [recording, "--device", device], monkeypatch, capsys)
        == expected
    )
