"""The zoo's exports, which are made on first use and kept in $PLUMB_TEST_ZOO or build/zoo."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parents[2] / os.environ.get("PLUMB_TEST_ZOO", "build/zoo")

# Each architecture, with its number of attention layers.
ARCHITECTURES = {
    "resnet": 0,
    "mobilenet_v3": 0,
    "convnext": 0,
    "vit": 2,
    "swin": 4,
    "bert": 2,
    "gpt2": 2,
    "llama": 2,
    "llama_cache": 2,
    "t5": 6,
    "whisper_encoder": 2,
    "wav2vec2": 2,
    "detr": 5,
    "unet": 0,
    "bilstm": 0,
    "detector": 0,
    "mask_rcnn": 0,
}
# PyTorch's two exporters with dynamic sizes, and the first with every size fixed. Fixed sizes make
# constants of positions and masks, which the compiler then folds.
EXPORTERS = ("script", "dynamo", "fixed")


def ensure_exported(labels):
    """In one child process, since importing PyTorch takes longer than most exports."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / ".lock").open("w") as lock:
        # Tests that run in parallel take turns, and the later ones find the exports made.
        fcntl.flock(lock, fcntl.LOCK_EX)
        missing = [label for label in labels if not (FOLDER / label).exists()]
        if missing:
            script = Path(__file__).with_name("zoo_export.py")
            subprocess.run([sys.executable, script, FOLDER, *missing], check=True)


def model_path(label):
    return FOLDER / label / "model.onnx"


def samples(label):
    """Pairs of inputs and PyTorch's results."""
    return [
        (dict(np.load(path)), dict(np.load(path.with_name(path.name.replace("in_", "out_")))))
        for path in sorted((FOLDER / label).glob("in_*.npz"))
    ]


def error(got, expected):
    assert got.shape == expected.shape
    if expected.dtype.kind != "f" or not expected.any():
        return 0.0 if np.array_equal(got, expected) else np.inf
    return np.abs(got.astype(np.float64) - expected).max() / np.abs(expected).max()
