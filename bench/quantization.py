"""How right and how fast quantised models are, beside ONNX Runtime, on the CPU.

    python bench/quantization.py agreement --images DIR [--folder DIR]
    python bench/quantization.py speed [MODEL.onnx ...] [--threads N]

agreement: timm/resnet18.a1_in1k in int8, calibrated on every tenth photograph of DIR and judged on
the rest, by how often it gives the class that fp32 gives. DIR is a copy of the public repository
EliSchwartz/imagenet-sample-images, which has one photograph of each class, in the classes' order.

speed: the latency of each model at 128 tokens or one image. The default is the published
Xenova/all-MiniLM-L6-v2, as floats and as dynamic int8. Weights come from the Hugging Face hub.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "build" / "python"))
import onnxruntime

import plumb

Feed = dict[str, Any]
Runner = Callable[[Feed], Any]


def export_resnet18(path: Path) -> None:
    import timm
    import torch

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(network, example, path, input_names=["x"], opset_version=17, dynamo=False)


def prepare(photograph: Path) -> Feed:
    """As the model's card asks: the middle 95%, resized by cubic interpolation, and normalised."""
    from PIL import Image

    image = Image.open(photograph).convert("RGB")
    side = 0.95 * min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    image = image.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"x": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}


def in_onnxruntime(path: Path | str, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options)
    return lambda feed: session.run(None, feed)[0]


def in_plumb(engine: plumb.Engine) -> Runner:
    return lambda feed: engine.run(feed)[engine.outputs[0].name]


def quantize_with_onnxruntime(source: Path, target: Path, feeds: Iterator[Feed]) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Feed | None:
            return next(feeds, None)

    quantization.quantize_static(source, target, Reader(), per_channel=True)


def agreement(images: Path, folder: Path, threads: int) -> None:
    photographs = sorted(images.glob("*.JPEG"))
    if not photographs:
        sys.exit(f"{images} has no .JPEG files")
    original, theirs, ours = (folder / f"resnet18{tag}.onnx" for tag in ("", "_ort", "_plumb"))
    if not original.exists():
        export_resnet18(original)
    if not theirs.exists():
        quantize_with_onnxruntime(original, theirs, map(prepare, photographs[::10]))
    samples = map(prepare, photographs[::10])
    engine = plumb.build(
        original, device="cpu", threads=threads, precision="int8", inputs=samples, save_onnx=ours
    )
    print(engine.quantization)
    runners = {
        "fp32": in_onnxruntime(original, threads),
        "Plumb's int8": in_plumb(engine),
        "ONNX Runtime's int8": in_onnxruntime(theirs, threads),
    }
    labels = [k for k in range(len(photographs)) if k % 10]
    feeds = (prepare(photographs[k]) for k in labels)
    classes = np.array([[run(feed).argmax() for run in runners.values()] for feed in feeds])
    for name, chosen in zip(runners, classes.T, strict=True):
        agrees, right = np.mean(chosen == classes[:, 0]), np.mean(chosen == labels)
        print(f"{name:20} agrees with fp32 on {agrees:.1%} of {len(labels)}; top-1 {right:.1%}")


def least_milliseconds(runners: list[Runner], feed: Feed) -> list[float]:
    """In processor time, which other programs disturb least. The runners take turns."""

    def once(run: Runner) -> float:
        start = time.process_time()
        run(feed)
        return 1000 * (time.process_time() - start)

    return list(np.min([[once(run) for run in runners] for _ in range(20)], axis=0))


def speed(models: list[str], threads: int) -> None:
    if not models:
        from huggingface_hub import hf_hub_download

        files = ("onnx/model.onnx", "onnx/model_quantized.onnx")
        models = [hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in files]
    for path in models:
        engine = plumb.build(path, device="cpu", threads=threads)
        texts = {x.name: (1, 128) for x in engine.inputs if x.shape == (-1, -1)}
        feed = engine.sample_inputs(texts)
        ours, theirs = least_milliseconds([in_plumb(engine), in_onnxruntime(path, threads)], feed)
        print(f"{Path(path).name:28} Plumb {ours:7.1f} ms, ONNX Runtime {theirs:7.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["agreement", "speed"])
    parser.add_argument("models", nargs="*")
    parser.add_argument("--images", type=Path, default=Path("imagenet-sample-images"))
    parser.add_argument("--folder", type=Path, help="keeps the exported and quantised models")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    if args.benchmark == "speed":
        speed(args.models, args.threads)
        return
    with tempfile.TemporaryDirectory() as scratch:
        agreement(args.images, args.folder or Path(scratch), args.threads)


if __name__ == "__main__":
    main()
