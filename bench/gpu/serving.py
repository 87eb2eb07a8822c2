"""What a server pays on a GPU for new shapes and for taps: python bench/gpu/serving.py"""

import argparse
import io
import os
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import torch
from models import make
from suite import Workload

sys.path.append(str(Path(__file__).resolve().parents[2] / "build" / "python"))

import plumb

SHORTEST, LONGEST = 33, 256
"""Lengths, and tokens in a batch, stay between these, which takes in three buckets."""


def _cache_entries() -> int:
    """Each kernel that is compiled, and each tactic that is chosen, leaves one."""
    return len(os.listdir(os.environ["PLUMB_CACHE_DIR"]))


def _export(workload: Workload, dynamic: dict[int, str]) -> bytes:
    model, inputs = make(workload)
    file = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            dynamic_axes=dict.fromkeys(inputs, dynamic),
            dynamo=False,
        )
    return file.getvalue()


def _call_ms(context: plumb.Context, batch: int, length: int) -> float:
    ones = np.ones((batch, length), np.int64)
    start = time.perf_counter()
    context.bind_input("input_ids", ones)
    context.bind_input("attention_mask", ones)
    context.enqueue()
    context.synchronize()
    return 1000 * (time.perf_counter() - start)


def _memory_mib() -> tuple[float, float]:
    free, total = torch.cuda.mem_get_info()
    return psutil.Process().memory_info().rss / 2**20, (total - free) / 2**20


def shapes(calls: int) -> None:
    """BERT-base, at lengths that it has not seen in buckets that it has."""
    model = _export(Workload("bert_base", 2), {0: "batch", 1: "tokens"})
    context = plumb.build(model, device="cuda", precision="fp16").create_context()
    seen = (64, 128, 256)
    for length in seen:
        _call_ms(context, 1, length)

    entries = _cache_entries()
    random = np.random.default_rng(0)
    extra = []
    for length in random.permutation([n for n in range(SHORTEST, LONGEST) if n not in seen])[:100]:
        first, *later = (_call_ms(context, 1, length) for _ in range(8))
        extra.append(first - statistics.median(later))
    print(
        f"BERT-base, first call at a new length: {statistics.median(extra):.2f} ms more than a warm"
        f" one (median of {len(extra)}; at most {max(extra):.2f}); "
        f"{_cache_entries() - entries} kernels compiled or tuned"
    )

    for tenth in range(10):
        for _ in range(calls // 10):
            batch = int(random.integers(1, 3))
            _call_ms(context, batch, int(random.integers(SHORTEST, LONGEST // batch + 1)))
        if tenth in (0, 4, 9):
            host, device = _memory_mib()
            done = (tenth + 1) * calls // 10
            print(f"after {done} calls of random shapes: {host:.0f} MiB host, {device:.0f} MiB GPU")


def _seconds(context: plumb.Context) -> float:
    start = time.perf_counter()
    for _ in range(50):
        context.enqueue()
    context.synchronize()
    return time.perf_counter() - start


def taps(batch: int) -> None:
    """ResNet-50, with the statistics of one tensor."""
    engine = plumb.build(_export(Workload("resnet50", batch), {}), device="cuda", precision="fp16")
    plain, tapped = engine.create_context(), engine.create_context()
    for context in plain, tapped:
        context.bind_input("image", engine.sample_inputs()["image"])
    for name in ("layer1.2/relu_2/Relu", "layer3.2/relu_2/Relu", "layer3.2/Add"):
        tapped.clear_taps()
        origin = tapped.tap(f"/{name.split('.')[0]}/{name}_output_0", statistics_only=True)
        # In turns, since the GPU's clock drifts by more than a tap costs.
        added = statistics.median(_seconds(tapped) / _seconds(plain) for _ in range(21)) - 1
        print(f"ResNet-50 at batch {batch}, statistics of {name} ({origin}): {added:+.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["shapes", "taps"], help="both by default")
    parser.add_argument("--calls", type=int, default=10_000, help="of random shapes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("PLUMB_CACHE_DIR", cache)
        if options.part != "taps":
            shapes(options.calls)
        if options.part != "shapes":
            taps(1)
            taps(32)
