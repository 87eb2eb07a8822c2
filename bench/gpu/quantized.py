"""Time quantised models beside the same models in fp16, on a GPU.

    python bench/gpu/quantized.py [--profile] [COMPARISON ...]

Both engines are built with an empty cache, and timed in turns. Where Plumb quantises, the build's
time includes that. The weights are seeded, so the distance between the outputs is only a check that
both compute the same model.
"""

import argparse
import fnmatch
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from files import Files
from suite import Workload

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.append(str(Path(__file__).resolve().parents[2] / "build" / "python"))
import plumb

_TURNS = 3
_WIDTH, _HIDDEN = 4096, 14336
# One layer's int4 weights fit in an H100's L2. Four layers' do not, as a real model's never do.
_LAYERS = {"product": 1, "four_products": 4}


class Comparison(NamedTuple):
    workload: Workload
    form: str
    """What Plumb quantises to, or "qdq" or "dynamic" for a file that ONNX Runtime has quantised."""

    def __str__(self) -> str:
        return f"{self.workload}-{self.form}"


COMPARISONS = [
    Comparison(Workload("resnet50", 32), "int8"),
    Comparison(Workload("resnet50", 32), "qdq"),
    Comparison(Workload("resnet50", 128), "int8"),
    Comparison(Workload("vit_b16", 32), "fp8"),
    Comparison(Workload("bert_base", 32), "fp8"),
    Comparison(Workload("bert_base", 1), "dynamic"),
    Comparison(Workload("product", 1), "int4"),
    Comparison(Workload("four_products", 1), "int4"),
]


def _export(workload: Workload, files: Files) -> None:
    import torch
    from models import make

    if layers := _LAYERS.get(workload.architecture):
        torch.manual_seed(0)
        widths = [_WIDTH, _HIDDEN] * layers
        linears = (torch.nn.Linear(*widths[k : k + 2], bias=False) for k in range(layers))
        model: torch.nn.Module = torch.nn.Sequential(*linears).half()
        inputs = {"x": torch.randn(workload.batch, _WIDTH).half()}
    else:
        model, inputs = make(workload, "cpu")
    np.savez(files.inputs, **{name: x.numpy() for name, x in inputs.items()})
    with torch.no_grad():
        torch.onnx.export(
            model, tuple(inputs.values()), str(files.model), input_names=list(inputs), dynamo=False
        )


def _quantized_file(files: Files, form: str) -> Path:
    return files.folder / f"{form}.onnx"


def _prepare(workload: Workload, forms: list[str], files: Files) -> None:
    from onnxruntime import quantization

    files.folder.mkdir()
    _export(workload, files)
    feeds = iter([dict(np.load(files.inputs))])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(feeds, None)

    if "qdq" in forms:
        target = _quantized_file(files, "qdq")
        quantization.quantize_static(files.model, target, Reader(), per_channel=True)
    if "dynamic" in forms:
        quantization.quantize_dynamic(files.model, _quantized_file(files, "dynamic"))


def _build(files: Files, form: str) -> tuple[plumb.Engine, float]:
    """Return the engine, and the seconds that it took with an empty cache."""
    model = files.model
    options: dict[str, Any] = {"precision": "fp16"}
    if form in ("int8", "fp8"):
        options = {"precision": form, "inputs": files.inputs}
    elif form == "int4":
        options["weights"] = form
    elif form != "fp16":
        model = _quantized_file(files, form)
    os.environ["PLUMB_CACHE_DIR"] = str(files.folder / f"cache-{form}")
    start = time.perf_counter()
    return plumb.build(model, device="cuda", **options), time.perf_counter() - start


def _compare(files: Files, form: str, floats: plumb.Engine, options: argparse.Namespace) -> str:
    inputs = dict(np.load(files.inputs))
    codes, build_seconds = _build(files, form)

    def milliseconds(engine: plumb.Engine) -> float:
        result = plumb.bench(engine, inputs, warm_up=50, duration=options.seconds / _TURNS)
        return float(result.latency_ms.median)

    turns = [(milliseconds(floats), milliseconds(codes)) for _ in range(_TURNS)]
    slow, fast = map(statistics.median, zip(*turns, strict=True))
    wide, narrow = (e.run(inputs)[e.outputs[0].name].astype(np.float64) for e in (floats, codes))
    distance = np.linalg.norm(narrow - wide) / np.linalg.norm(wide)
    if options.profile:
        print(repr(plumb.bench(codes, inputs, duration=0.1, profile=True)), file=sys.stderr)
    return f"{slow:9.4f} {fast:9.4f} {slow / fast:6.2f} {build_seconds:8.1f} {distance:9.3f}"


def _parse() -> tuple[dict[Workload, list[str]], argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(map(str, COMPARISONS))
    parser.add_argument("comparisons", nargs="*", default=["*"], help=f"globs of {names}")
    parser.add_argument("--profile", action="store_true", help="print each kernel's time too")
    parser.add_argument("--seconds", type=float, default=0.6, help="to time each side for")
    options = parser.parse_args()
    forms: dict[Workload, list[str]] = {}
    for comparison in COMPARISONS:
        if any(fnmatch.fnmatch(str(comparison), glob) for glob in options.comparisons):
            forms.setdefault(comparison.workload, []).append(comparison.form)
    if not forms:
        parser.error(f"no comparison matches; there are {names}")
    return forms, options


def main() -> None:
    forms, options = _parse()
    with tempfile.TemporaryDirectory() as scratch:
        files = {workload: Files(Path(scratch, str(workload))) for workload in forms}
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_prepare, forms, forms.values(), files.values()))
        print(f"{'':24}{'fp16 ms':>9} {'ms':>9} {'ratio':>6} {'build s':>8} {'distance':>9}")
        for workload, wanted in forms.items():
            floats, _ = _build(files[workload], "fp16")
            for form in wanted:
                figures = _compare(files[workload], form, floats, options)
                print(f"{Comparison(workload, form)!s:24}{figures}", flush=True)


if __name__ == "__main__":
    main()
