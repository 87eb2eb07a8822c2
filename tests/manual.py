"""The examples in the pages under docs/, and the folder that they expect to run in."""

import re
import runpy
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no {language} examples"
    return found


def furnish(folder):
    """Write the demo's model.onnx, and inputs for it."""
    runpy.run_path(str(ROOT / "examples/demo.py"))["small_network"]().to_model().save(
        folder / "model.onnx"
    )
    image = np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype(np.float32)
    np.savez(folder / "in.npz", image=image)
    image.tofile(folder / "image.bin")
