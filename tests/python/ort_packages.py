"""Uses a package that imports onnxruntime itself, and prints its results as JSON.

python ort_packages.py PACKAGE onnxruntime|cpu|cuda
"""

import json
import sys
from pathlib import Path

import numpy as np


def magika():
    from magika import Magika

    root, identifier = Path(__file__).parents[2], Magika()
    files = [
        "python/plumb/engine.py",
        "src/network/network.cpp",
        "docs/python.md",
        "pyproject.toml",
    ]
    results = [identifier.identify_bytes((root / file).read_bytes()) for file in files]
    return [str(result.output.label) for result in results], [result.score for result in results]


def rapidocr():
    import rapidocr
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (480, 160), "white")
    for top, line in [(20, "Invoice 20417"), (90, "Total due 86.50")]:
        ImageDraw.Draw(image).text((20, top), line, "black", ImageFont.load_default(40))
    # With the paths of the models in its wheel, the package downloads nothing.
    models = Path(rapidocr.__file__).parent / "models"
    paths = {
        f"{stage.title()}.model_path": str(next(models.glob(f"*_{stage}_*.onnx")))
        for stage in ("det", "cls", "rec")
    }
    result = rapidocr.RapidOCR(params=paths)(np.asarray(image))
    return [result.txts, result.boxes.tolist()], result.scores


def syllables(rate):
    """A second of silence, a voice-like buzz with moving pitch and formants, and silence again."""
    time = np.arange(int(1.5 * rate)) / rate
    pitch = 130 + 25 * np.sin(2 * np.pi * 1.3 * time) - 15 * time
    phase, glide = 2 * np.pi * pitch.cumsum() / rate, np.sin(2 * np.pi * 2.1 * time)
    formants = [(520 + 220 * glide, 90), (1550 - 450 * glide, 120), (2600, 170)]
    voice = np.zeros_like(time)
    for k in range(1, 30):
        gain = sum(1 / (1 + ((k * pitch - centre) / width) ** 2) for centre, width in formants)
        voice += gain * np.sin(k * phase) / k
    voice *= 0.6 - 0.4 * np.cos(2 * np.pi * 4 * time)
    return np.pad(0.5 * voice / np.abs(voice).max(), rate).astype(np.float32)


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, spans, probabilities = load_silero_vad(onnx=True), [], []
    for rate in (16000, 8000):
        audio = torch.from_numpy(syllables(rate))
        spans.append(get_speech_timestamps(audio, model, sampling_rate=rate))
        probabilities += model.audio_forward(audio, rate).ravel().tolist()
    return spans, probabilities


if __name__ == "__main__":
    package, runtime = sys.argv[1:]
    if runtime != "onnxruntime":
        import plumb.onnxruntime

        plumb.onnxruntime.install(device=runtime)
    findings, scores = globals()[package]()
    used = sys.modules["onnxruntime"].__name__
    print(json.dumps({"findings": findings, "scores": scores, "runtime": used}))
