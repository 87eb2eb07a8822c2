"""Time quantised files in Plumb and in ONNX Runtime, on the CPU.

    python bench/quantized_cpu.py [--only minilm ...] [--threads N] [--folder DIR] [--profile]

Weights come from the Hugging Face hub. Files that other tools make of them are kept in --folder.
The runtimes take turns, and each figure is the least of --runs: in processor time on one thread,
which other programs disturb least, and in elapsed time on more.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(ROOT / "build" / "python"))
import onnxruntime  # noqa: E402

import plumb  # noqa: E402

Feed = dict[str, Any]
Workloads = Iterator[tuple[str, Path, Feed]]
RANDOM = np.random.default_rng(0)


def published(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, "onnx/model_quantized.onnx"))


def minilm(_: Path) -> Workloads:
    path = published("Xenova/all-MiniLM-L6-v2")
    for tokens in (16, 128):
        ids = RANDOM.integers(1000, 30000, (1, tokens))
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        yield f"MiniLM, dynamic int8, {tokens} tokens", path, feed


def image() -> Feed:
    return {"x": RANDOM.standard_normal((1, 3, 224, 224), np.float32)}


def quantize_resnet18(floats: Path, forms: dict[str, Path]) -> None:
    import timm
    import torch
    from onnxruntime import quantization

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(network, example, floats, input_names=["x"], opset_version=17, dynamo=False)

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.feeds = iter([image(), image()])

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(floats, forms["Q/DQ int8"], Reader(), per_channel=True)
    for name, form in [("Q/DQ uint8", "QDQ"), ("QOperator", "QOperator")]:
        options = {"quant_format": quantization.QuantFormat[form], "activation_type": unsigned}
        quantization.quantize_static(floats, forms[name], Reader(), per_channel=True, **options)
    quantization.quantize_dynamic(floats, forms["dynamic"], weight_type=unsigned)


def resnet18(folder: Path) -> Workloads:
    names = ("Q/DQ int8", "Q/DQ uint8", "QOperator", "dynamic")
    forms = {name: folder / f"resnet18_{name.split()[-1].lower()}.onnx" for name in names}
    if not all(path.exists() for path in forms.values()):
        quantize_resnet18(folder / "resnet18.onnx", forms)
    for name, path in forms.items():
        yield f"ResNet-18, {name}", path, image()


def smollm2(folder: Path) -> Workloads:
    path = folder / "smollm2_int4" / "model.onnx"
    if not path.exists():
        from huggingface_hub import snapshot_download

        source = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            allow_patterns=["*.json", "*.txt", "model.safetensors"],
            ignore_patterns=["*/*"],
        )
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", source]
        options = ["-o", str(path.parent), "-c", str(folder / "cache"), "-p", "int4", "-e", "cpu"]
        subprocess.run([*builder, *options, "--extra_options", "hf_token=false"], check=True)
    caches = [f"{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]

    def step(tokens: int, past: list[Any]) -> Feed:
        feed = {f"past_key_values.{name}": x for name, x in zip(caches, past, strict=True)}
        feed["attention_mask"] = np.ones((1, past[0].shape[2] + tokens), np.int64)
        return feed | {"input_ids": RANDOM.integers(0, 40000, (1, tokens))}

    prompt = step(64, [np.zeros((1, 3, 0, 64), np.float32)] * len(caches))
    past = onnxruntime.InferenceSession(path).run([f"present.{name}" for name in caches], prompt)
    yield "SmolLM2-135M, int4, the next token", path, step(1, past)
    yield "SmolLM2-135M, int4, a prompt of 64", path, prompt


def kokoro(_: Path) -> Workloads:
    feed = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": RANDOM.standard_normal((1, 256), np.float32) / 8,
        "speed": np.ones(1, np.float32),
    }
    yield "Kokoro, dynamic int8, one word", published("onnx-community/Kokoro-82M-v1.0-ONNX"), feed


MODELS = {make.__name__: make for make in (minilm, resnet18, smollm2, kokoro)}


def least_milliseconds(runners: list[Callable[[], Any]], args: argparse.Namespace) -> list[float]:
    clock = time.process_time if args.threads == 1 else time.perf_counter

    def once(run: Callable[[], Any]) -> float:
        start = clock()
        run()
        return 1000 * (clock() - start)

    # Each turn is two runs, so that the second finds the caches as a program of its own would.
    turns = [[min(once(run), once(run)) for run in runners] for _ in range(args.runs // 2)]
    return list(np.min(turns, axis=0))


def compare(name: str, path: Path, feed: Feed, args: argparse.Namespace) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    # Its idle threads would otherwise spin through the other side's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    engine = plumb.build(path, device="cpu", threads=args.threads)
    got, expected = engine.run(feed)[engine.outputs[0].name], session.run(None, feed)[0]
    cosine = "lengths differ"
    if got.shape == expected.shape:
        cosine = f"{np.vdot(got, expected) / np.linalg.norm(got) / np.linalg.norm(expected):.4f}"
    ours, theirs = least_milliseconds(
        [lambda: engine.run(feed), lambda: session.run(None, feed)], args
    )
    print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}x | {cosine} |", flush=True)
    if args.profile:
        print(plumb.bench(engine, feed, profile=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "models")
    parser.add_argument("--profile", action="store_true", help="also time each of Plumb's kernels")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    print("| file | Plumb, ms | ONNX Runtime, ms | Plumb's speed | cosine |\n|---|--:|--:|--:|--:|")
    for model in args.only:
        for name, path, feed in MODELS[model](args.folder):
            compare(name, path, feed, args)


if __name__ == "__main__":
    main()
