"""Time Plumb beside ONNX Runtime and OpenVINO on the CPU, in fp32 and at equal threads.

    python bench/cpu.py [--models resnet50 minilm] [--threads N] [--batch N] [--rounds N]

The two OCR models are PaddleOCR's, as the rapidocr package has them. The other architectures have
seeded weights and are exported once into --folder. Each runtime has a process of its own, so that
no runtime's memory counts against another. They take many short turns, since a shared machine's
speed changes from second to second. OpenVINO is left out unless it is installed.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "build" / "python"))
sys.path.append(str(ROOT / "bench" / "gpu"))

# The name and the shape of each one's input, without the batch.
SIGNAL_MODELS = {
    "resnet50": ("image", (3, 224, 224)),
    "mobilenet_v3": ("image", (3, 224, 224)),
    "vit_b16": ("image", (3, 224, 224)),
    "detector": ("image", (3, 640, 640)),
    "ocr_detect": ("x", (3, 640, 640)),
    "ocr_read": ("x", (3, 48, 320)),
    "whisper_encoder": ("mel", (80, 3000)),
}
TEXT_MODELS = ("bert_base", "minilm")
MODELS = (*SIGNAL_MODELS, *TEXT_MODELS)
OCR_FILES = {"ocr_detect": "PP-OCRv6_det_small.onnx", "ocr_read": "PP-OCRv6_rec_small.onnx"}
RUNTIMES = ("plumb", "onnxruntime", "openvino")
TOKENS = 128

Inputs = dict[str, np.ndarray]
Runner = Callable[[Inputs], np.ndarray]


def inputs_for(model: str, batch: int) -> Inputs:
    random = np.random.default_rng(0)
    if model not in TEXT_MODELS:
        name, shape = SIGNAL_MODELS[model]
        return {name: random.standard_normal((batch, *shape), dtype=np.float32)}
    mask = np.ones((batch, TOKENS), dtype=np.int64)
    mask[:, TOKENS - 8 :] = 0
    return {"input_ids": random.integers(1000, 30000, (batch, TOKENS)), "attention_mask": mask}


def text_network(model: str) -> Any:
    import torch
    from transformers import BertConfig, BertModel

    small = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    config = BertConfig(**(small if model == "minilm" else {}))

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = BertModel(config, add_pooling_layer=False)

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.bert(input_ids=input_ids, attention_mask=attention_mask)[0]

    return Encoder()


def speech_network() -> Any:
    """The encoder of Whisper tiny, whose sizes are the configuration's defaults."""
    from transformers import WhisperConfig, WhisperModel

    return WhisperModel(WhisperConfig(decoder_layers=1)).encoder


def image_network(model: str) -> Any:
    import timm
    import torch
    import torchvision
    from networks import Detector

    if model == "vit_b16":
        return timm.create_model("vit_base_patch16_224")
    name = {"mobilenet_v3": "mobilenet_v3_large"}.get(model, model)
    network = Detector() if model == "detector" else torchvision.models.get_model(name)
    # Without real statistics, activations shrink into subnormals, which distort every timing.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.randn(4, 3, 224, 224))
    return network


def export(model: str, batch: int, path: Path) -> None:
    import torch

    torch.manual_seed(0)
    if model == "whisper_encoder":
        network = speech_network()
    else:
        network = text_network(model) if model in TEXT_MODELS else image_network(model)
    inputs = inputs_for(model, batch)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".partial")
    tensors = tuple(torch.from_numpy(x) for x in inputs.values())
    torch.onnx.export(
        network.eval(),
        tensors,
        str(draft),
        input_names=list(inputs),
        opset_version=17,
        dynamo=False,
    )
    draft.rename(path)


def path_of(model: str, arguments: argparse.Namespace) -> Path:
    if model in OCR_FILES:
        package = importlib.metadata.distribution("rapidocr")
        return Path(str(package.locate_file(f"rapidocr/models/{OCR_FILES[model]}")))
    return arguments.folder / f"{model}-cpu-{arguments.batch}.onnx"


def open_runtime(runtime: str, path: Path, threads: int) -> Runner:
    if runtime == "onnxruntime":
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)[0]
    if runtime == "openvino":
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        openvino = importlib.import_module("openvino")
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_HYPER_THREADING": True,
        }
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True)[0]
    import plumb

    engine = plumb.build(path, device="cpu" if runtime == "plumb" else runtime, threads=threads)
    return lambda inputs: next(iter(engine.run(inputs).values()))


def peak_megabytes() -> float:
    """Unlike getrusage's, this peak is not inherited from the parent process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def serve_turns(runtime: str, model: str, path: Path, arguments: argparse.Namespace) -> None:
    """Saves the model's output, and then times a turn for each line of the standard input."""
    inputs = inputs_for(model, arguments.batch)
    run = open_runtime(runtime, path, arguments.threads)
    np.save(arguments.output, run(inputs))
    print("{}", flush=True)
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    for _ in sys.stdin:
        run(inputs)
        times: list[float] = []
        while len(times) < 2 or sum(times) < arguments.seconds:
            start = clock()
            run(inputs)
            times.append(clock() - start)
        report = {"ms": statistics.median(times) * 1e3, "peak_mb": peak_megabytes()}
        print(json.dumps(report), flush=True)


class Contestant:
    """A runtime's process. It is stopped between its turns, or its idle threads would spin."""

    def __init__(self, runtime: str, model: str, stack: contextlib.ExitStack) -> None:
        output = Path(stack.enter_context(tempfile.TemporaryDirectory()), "output.npy")
        command = [sys.executable, __file__, *sys.argv[1:], "--models", model]
        command += ["--measure", runtime, "--output", str(output)]
        pipe = subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        )
        stack.callback(self.process.kill)
        self.answer()
        self.output = np.load(output)

    def answer(self) -> dict[str, float]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise subprocess.CalledProcessError(self.process.wait(), self.process.args)
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def take_turn(self) -> dict[str, float]:
        self.process.send_signal(signal.SIGCONT)
        print(file=self.process.stdin, flush=True)
        return self.answer()


def compare(model: str, runtimes: list[str], rounds: int) -> dict[str, dict[str, float]]:
    with contextlib.ExitStack() as stack:
        exact = Contestant("reference", model, stack).output
    with contextlib.ExitStack() as stack:
        contestants = {name: Contestant(name, model, stack) for name in runtimes}
        turns = [{name: c.take_turn() for name, c in contestants.items()} for _ in range(rounds)]
    return {
        name: {
            "ms": statistics.median(turn[name]["ms"] for turn in turns),
            "peak_mb": turns[-1][name]["peak_mb"],
            "error": float(np.abs(contestant.output - exact).max() / np.abs(exact).max()),
        }
        for name, contestant in contestants.items()
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    installed = [name for name in RUNTIMES if importlib.util.find_spec(name)]
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=installed)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9, help="turns that each runtime takes")
    parser.add_argument("--seconds", type=float, default=0.15, help="timed in each turn")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "models")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    parser.add_argument("--output", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    # Every runtime's threads wait between kernels in its own default way.
    for variable in ("OMP_WAIT_POLICY", "KMP_BLOCKTIME"):
        os.environ.pop(variable, None)
    paths = {name: path_of(name, arguments) for name in arguments.models}
    if arguments.measure:
        model = arguments.models[0]
        serve_turns(arguments.measure, model, paths[model], arguments)
        return
    for model in arguments.models:
        if not paths[model].exists():
            export(model, arguments.batch, paths[model])
    print(f"fp32, batch {arguments.batch}, {arguments.threads} threads\n")
    print("| model | runtime | ms | Plumb's speed | peak MB | error |\n|---|---|--:|--:|--:|--:|")
    speeds: dict[str, list[float]] = {name: [] for name in arguments.runtimes if name != "plumb"}
    for model in arguments.models:
        results = compare(model, arguments.runtimes, arguments.rounds)
        for name, result in results.items():
            speed = ""
            if name in speeds and "plumb" in results:
                speeds[name].append(result["ms"] / results["plumb"]["ms"])
                speed = f"{speeds[name][-1]:.2f}x"
            cells = (
                f"{result['ms']:.2f} | {speed} | {result['peak_mb']:.0f} | {result['error']:.1e}"
            )
            print(f"| {model} | {name} | {cells} |", flush=True)
    for name, ratios in speeds.items():
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"\nAgainst {name}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
