"""Time quantised models beside the same models in fp16, on a GPU.

    python bench/gpu/quantized.py [--profile] [--folder DIR [--prepare]] [COMPARISON ...]

Both engines are built with an empty cache, and timed in turns. Where Plumb quantises, the build's
time includes that. The weights are seeded, so the distance between the outputs is only a check that
both compute the same model. Exporting needs no GPU: --prepare does only that, and a later run with
the same --folder takes what is there.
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
_EXPORT_THREADS = 4  # The exports run side by side.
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
    Comparison(Workload("product", 1), "int4"),
    Comparison(Workload("bert_base", 1), "dynamic"),
    Comparison(Workload("bert_base", 32), "fp8"),
    Comparison(Workload("vit_b16", 32), "fp8"),
    Comparison(Workload("resnet50", 32), "int8"),
    Comparison(Workload("resnet50", 32), "qdq"),
    Comparison(Workload("resnet50", 128), "int8"),
    Comparison(Workload("four_products", 1), "int4"),
    Comparison(Workload("product", 64), "int4"),
]


def _export(workload: Workload, files: Files) -> None:
    import torch
    from models import make

    torch.set_num_threads(_EXPORT_THREADS)
    if layers := _LAYERS.get(workload.architecture):
        torch.manual_seed(0)
        widths = [_WIDTH, _HIDDEN] * layers
        linears = (torch.nn.Linear(*widths[k : k + 2], bias=False) for k in range(layers))
        model: torch.nn.Module = torch.nn.Sequential(*linears).half()
        inputs = {"x": torch.randn(workload.batch, _WIDTH).half()}
    else:
        model, inputs = make(workload, "cpu")
    with torch.no_grad():
        torch.onnx.export(
            model, tuple(inputs.values()), str(files.model), input_names=list(inputs), dynamo=False
        )
    # This comes last, since it marks the export as whole.
    np.savez(files.inputs, **{name: x.numpy() for name, x in inputs.items()})


def _quantized_file(files: Files, form: str) -> Path:
    return files.folder / f"{form}.onnx"


def _quantize_in_onnxruntime(files: Files, form: str) -> None:
    from onnxruntime import quantization

    feeds = iter([dict(np.load(files.inputs))])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(feeds, None)

    target = _quantized_file(files, form)
    if form == "qdq":
        quantization.quantize_static(files.model, target, Reader(), per_channel=True)
    else:
        quantization.quantize_dynamic(files.model, target)


def _prepare(workload: Workload, forms: list[str], files: Files) -> None:
    files.folder.mkdir(parents=True, exist_ok=True)
    if not files.inputs.exists():
        _export(workload, files)
    for form in forms:
        if form in ("qdq", "dynamic") and not _quantized_file(files, form).exists():
            _quantize_in_onnxruntime(files, form)


def _build(files: Files, form: str, scratch: str) -> tuple[plumb.Engine, float]:
    """Return the engine, and the seconds that it took with an empty cache."""
    model = files.model
    options: dict[str, Any] = {"precision": "fp16"}
    if form in ("int8", "fp8"):
        options = {"precision": form, "inputs": files.inputs}
    elif form == "int4":
        options["weights"] = form
    elif form != "fp16":
        model = _quantized_file(files, form)
    os.environ["PLUMB_CACHE_DIR"] = tempfile.mkdtemp(dir=scratch)
    start = time.perf_counter()
    return plumb.build(model, device="cuda", **options), time.perf_counter() - start


def _compare(
    files: Files, floats: plumb.Engine, codes: plumb.Engine, options: argparse.Namespace
) -> str:
    inputs = dict(np.load(files.inputs))

    def milliseconds(engine: plumb.Engine) -> float:
        result = plumb.bench(engine, inputs, warm_up=50, duration=options.seconds / _TURNS)
        return float(result.latency_ms.median)

    turns = [(milliseconds(floats), milliseconds(codes)) for _ in range(_TURNS)]
    slow, fast = map(statistics.median, zip(*turns, strict=True))
    wide, narrow = (e.run(inputs)[e.outputs[0].name].astype(np.float64) for e in (floats, codes))
    distance = np.linalg.norm(narrow - wide) / np.linalg.norm(wide)
    if options.profile:
        print(repr(plumb.bench(codes, inputs, duration=0.1, profile=True)), file=sys.stderr)
    return f"{slow:9.4f} {fast:9.4f} {slow / fast:6.2f} {distance:9.3f}"


def _parse() -> tuple[dict[Workload, list[str]], argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(map(str, COMPARISONS))
    parser.add_argument("comparisons", nargs="*", default=["*"], help=f"globs of {names}")
    parser.add_argument("--profile", action="store_true", help="print each kernel's time too")
    parser.add_argument("--seconds", type=float, default=0.6, help="to time each side for")
    parser.add_argument("--folder", type=Path, help="where the models are kept between runs")
    parser.add_argument("--prepare", action="store_true", help="only put the models in --folder")
    options = parser.parse_args()
    if options.prepare and not options.folder:
        parser.error("--prepare needs --folder")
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
        folder = options.folder or Path(scratch)
        files = {workload: Files(folder / str(workload)) for workload in forms}
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_prepare, forms, forms.values(), files.values()))
        if options.prepare:
            return
        print(f"{'':24}  fp16 ms        ms  ratio  distance  build s  fp16's", flush=True)
        for workload, wanted in forms.items():
            floats, float_seconds = _build(files[workload], "fp16", scratch)
            for form in wanted:
                codes, seconds = _build(files[workload], form, scratch)
                figures = _compare(files[workload], floats, codes, options)
                name = str(Comparison(workload, form))
                print(f"{name:24}{figures} {seconds:8.1f} {float_seconds:7.1f}", flush=True)


if __name__ == "__main__":
    main()
