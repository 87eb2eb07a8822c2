"""Make the README's picture: what `explain` says of google/flan-t5-small's encoder in fp16.

    python bench/explain_picture.py [--output docs/images/explain.png]

It needs Chromium (`scripts/install-packages chromium`), and the weights from the Hugging Face hub.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "build/python"), str(ROOT / "tests/zoo")]

import plumb  # noqa: E402
import zoo  # noqa: E402

LABEL = "pretrained_flan_t5_encoder-fixed"
WINDOW = (1100, 1030)
"""Tall enough for the verdict and the two charts."""


def draw(page: Path, picture: Path) -> None:
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--hide-scrollbars", f"--user-data-dir={page.parent / 'profile'}"]
    flags += ["--window-size={},{}".format(*WINDOW), f"--screenshot={picture}"]
    subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)
    Image.open(picture).convert("RGB").quantize(64).save(picture, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "docs/images/explain.png")
    output = parser.parse_args().output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    zoo.ensure_exported([LABEL])
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "flan-t5-small-encoder.onnx"
        model.symlink_to(zoo.model_path(LABEL))
        report = plumb.explain(model, zoo.samples(LABEL)[0][0], device="cpu", precision="fp16")
        print(str(report).partition("\n\n")[0])
        (page := Path(folder) / "report.html").write_text(report.html)
        draw(page, output)


if __name__ == "__main__":
    main()
