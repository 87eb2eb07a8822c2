"""What the accuracy commands cost and achieve on pretrained models, on the CPU.

    python bench/accuracy.py [time] [resnet50] [flan_t5] [margin] [--folder DIR]

time: the reference, `explain` and `check` on ResNet-50 at batch 1.
resnet50, flan_t5: a build to a third of the plain fp16 error, then tried on fresh inputs.
margin: how far above their rounding floors the healthy zoo's outputs and kernels are.

The weights come from the Hugging Face hub. The photographs are scikit-image's, in the public domain
or CC0.
"""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

PLUMB = Path(__file__).resolve().parents[1] / "build" / "plumb"
SEARCHED = 3
"""Of the sets of inputs, the search gets these; the rest are fresh."""

PHOTOGRAPHS = ("chelsea", "astronaut", "coffee", "rocket", "hubble_deep_field", "retina")
GREY_PHOTOGRAPHS = ("camera", "clock", "brick", "grass")
PROMPTS = (
    "Translate to German: The train to the coast leaves at seven, so please do not be late.",
    "Summarize: The council met on Monday and agreed to repair the old bridge before winter.",
    "Answer the question. Which is heavier, a kilogram of iron or two kilograms of feathers?",
    "Is this review positive or negative? The soup was cold, but the bread was wonderful.",
    "Translate to French: My sister keeps bees, and sells their honey at the Saturday market.",
    "Continue the story: When the lighthouse went dark, the keeper lit every candle she had.",
)


def export(name: str, folder: Path) -> None:
    import skimage.data
    import torch
    import transformers

    network: Any
    if name == "resnet50":
        source = "microsoft/resnet-50"
        network = transformers.ResNetForImageClassification.from_pretrained(source)
        prepare = transformers.AutoImageProcessor.from_pretrained(source)
        images = [getattr(skimage.data, photograph)() for photograph in PHOTOGRAPHS]
        images += [np.dstack([getattr(skimage.data, grey)()] * 3) for grey in GREY_PHOTOGRAPHS]
        key, axes = "pixel_values", {0: "batch"}
        samples = [prepare(image, return_tensors="pt")[key] for image in images]
    else:
        source = "google/flan-t5-small"
        network = transformers.T5EncoderModel.from_pretrained(source)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        key, axes = "input_ids", {0: "batch", 1: "tokens"}
        samples = [tokenizer(prompt, return_tensors="pt")[key] for prompt in PROMPTS]

    class First(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = network

        def forward(self, x: torch.Tensor) -> Any:
            return self.model(x)[0]

    folder.mkdir(parents=True, exist_ok=True)
    for i, sample in enumerate(samples):
        np.savez(folder / f"{i}.npz", **{key: sample.numpy()})
    torch.onnx.export(
        First().eval(),
        (samples[0],),
        folder / "model.onnx",
        input_names=[key],
        output_names=["output"],
        dynamic_axes={key: axes},
        dynamo=False,
    )


def exported(name: str, root: Path) -> Path:
    """Export in another process, so that PyTorch's memory is part of no figure."""
    folder = root / name
    if not (folder / "model.onnx").exists():
        worker = multiprocessing.get_context("spawn").Process(target=export, args=(name, folder))
        worker.start()
        worker.join()
    return folder


def plumb(*arguments: object) -> tuple[Any, str]:
    """Return a command's report, and what it cost."""
    start = time.perf_counter()
    command = [str(PLUMB), *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return report, f"{seconds:.1f} s ({busy:.1f} s of CPU), {usage.ru_maxrss / 1024:.0f} MiB"


def timings(folder: Path) -> None:
    target = [folder / "model.onnx", "--inputs", folder / "0.npz"]
    print("ResNet-50, the reference:", plumb("run", *target, "--device", "reference")[1])
    for command in "check", "explain":
        for precision in "fp32", "fp16":
            cost = plumb(command, *target, "--device", "cpu", "--precision", precision)[1]
            print(f"ResNet-50, {command} in {precision}: {cost}")


def errors(folder: Path, sets: range, *target: object) -> list[float]:
    inputs = [word for i in sets for word in ("--inputs", folder / f"{i}.npz")]
    return [case["error"] for case in plumb("check", *target, *inputs)[0]["cases"]]


def to_tolerance(folder: Path) -> None:
    half = [folder / "model.onnx", "--device", "cpu", "--precision", "fp16"]
    plain = max(errors(folder, range(SEARCHED), *half, "--overflow", "off"))
    inputs = [word for i in range(SEARCHED) for word in ("--inputs", folder / f"{i}.npz")]
    engine = folder / "model.plumb"
    if plain > 1:
        print(f"{folder.name} overflows in fp16; its plain error is taken with only that cured")
        plumb("build", *half, *inputs, "--tolerance", 0.5, "-o", engine)
        plain = max(errors(folder, range(SEARCHED), engine))

    report, cost = plumb("build", *half, *inputs, "--tolerance", plain / 3, "-o", engine)
    fresh = errors(folder, range(SEARCHED, len(list(folder.glob("*.npz")))), engine)
    print(
        f"{folder.name}: fp16 error {plain:.2e}, tolerance {plain / 3:.2e}, met: {report['met']};"
        f" {len(report['widened'])} kernels and {report['widened_work']:.0%} of the work kept wide;"
        f" {report['builds']} builds in {cost}; fresh inputs at"
        f" {', '.join(f'{3 * error / plain:.2f}' for error in fresh)} times the tolerance"
    )


def floor_ratio(tensor: Any) -> float:
    pairs = (tensor["error"], tensor["floor"]), (tensor["l2_error"], tensor["l2_floor"])
    return max((float(error / floor) for error, floor in pairs if floor), default=0)


def margin(device: str, exports: str) -> None:
    zoo = PLUMB.parents[1] / os.environ.get("PLUMB_TEST_ZOO", "build/zoo")
    runs = sorted(zoo.glob(f"{exports}/in_*.npz"))
    if not runs:
        raise SystemExit("the zoo is not exported yet; run: pytest tests/zoo --slow")
    for precision in "fp32", "fp16":
        outputs: list[float] = []
        kernels: list[float] = []
        alarms = []
        for inputs in runs:
            flags = ["--inputs", inputs, "--device", device, "--precision", precision, "--no-cure"]
            report = plumb("explain", inputs.with_name("model.onnx"), *flags)[0]
            outputs += map(floor_ratio, report["outputs"].values())
            kernels += [floor_ratio(kernel["own"]) for kernel in report["kernels"] if kernel["own"]]
            if report["first_fault"]:
                alarms.append(f"{inputs.parent.name}/{inputs.name}")
        for title, ratios in ("outputs", outputs), ("kernels", kernels):
            median, high, most = np.percentile(list(filter(math.isfinite, ratios)), [50, 99, 100])
            print(
                f"{precision}, {len(ratios)} {title}:"
                f" median {median:.2f}, 99% {high:.2f}, largest {most:.2f}"
            )
        print(f"{precision}, alarms in {len(runs)} runs: {alarms}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["time", "resnet50", "flan_t5"])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "plumb-bench")
    parser.add_argument("--device", default="cpu", help="for margin")
    parser.add_argument("--exports", default="*", help="for margin: a glob of the zoo")
    options = parser.parse_args()
    for part in options.parts:
        if part == "time":
            timings(exported("resnet50", options.folder))
        elif part == "margin":
            margin(options.device, options.exports)
        elif part in ("resnet50", "flan_t5"):
            to_tolerance(exported(part, options.folder))
        else:
            parser.error(f"there is no part {part!r}")


if __name__ == "__main__":
    main()
