"""What a sampling check adds to MiniLM's latency, and how small a planted drift it catches.

python bench/serving/sampling_check.py [latency|drift] [--seconds 240]
"""

import argparse
import ctypes
import itertools
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import minilm
import numpy as np
import onnx
import psutil
from minilm import OUTPUT, ROOT, Request

import plumb

TURN_SECONDS = 0.25


def one_turn(engine: plumb.Engine, requests: Iterator[Request]) -> list[float]:
    """The latencies of calls made back to back, which leaves a check no idle core."""
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        engine.run(next(requests))
        times.append(1000 * (time.perf_counter() - start))
    return times


def latency(options: argparse.Namespace, requests: list[Request]) -> None:
    """Two engines take short turns, and swap roles half-way, so that other causes cancel.

    The plain engine's turn waits until no check is running. Its time still counts towards the pause
    between checks, so half the default budget gives the checked engine the default's share.
    """
    settings = {"device": options.device, "precision": options.precision}
    engines = [plumb.build(minilm.path(), **settings) for _ in range(2)]
    stream = itertools.cycle(requests)
    plain: list[float] = []
    sampled: list[float] = []
    for engine in engines:
        one_turn(engine, stream)
    process = psutil.Process()
    idle_threads = process.num_threads()
    for checked, other in engines, engines[::-1]:
        with plumb.SamplingCheck(checked, budget=0.05 / 2) as check:
            end = time.perf_counter() + options.seconds / 2
            while time.perf_counter() < end:
                turn = one_turn(checked, stream)
                while process.num_threads() > idle_threads:  # Each check has a thread.
                    turn += one_turn(checked, stream)
                sampled += turn
                plain += one_turn(other, stream)
        print(check.metrics())
    for name, q in ("median", 50), ("90th percentile", 90), ("99th percentile", 99):
        without, with_ = np.percentile(plain, q), np.percentile(sampled, q)
        print(f"{name}: {without:.3f} ms plain, {with_:.3f} ms checked, {with_ / without - 1:+.1%}")


def drift(requests: list[Request], folder: Path) -> None:
    library = folder / "libdrift.so"
    source = Path(__file__).with_name("drift.cpp")
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT}/include", f"-L{ROOT}/build"]
    subprocess.run(["g++", source, *flags, "-lplumb", "-o", library], check=True)
    model = onnx.load(minilm.path())
    model.graph.node.append(onnx.helper.make_node("Drift", [OUTPUT], ["y"], domain="bench"))
    model.graph.output[0].name = "y"
    model.opset_import.append(onnx.helper.make_opsetid("bench", 1))
    engine = plumb.build(model, device="cpu", operators=library)
    planted = ctypes.c_float.in_dll(ctypes.CDLL(str(library)), "drift")
    for share in 0, 1e-6, 1e-5, 1e-4, 1e-3:
        planted.value = share
        with plumb.SamplingCheck(engine, rate=1, budget=1) as check:
            for request in requests:
                engine.run(request)
                check.wait()
        m = check.metrics()
        print(f"drift {share:g}: {m.failed} of {m.checked} failed, {m.inconclusive} inconclusive")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["latency", "drift"], help="both by default")
    parser.add_argument("--seconds", type=float, default=240, help="of timing")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    arguments = parser.parse_args()
    if arguments.part != "drift":
        latency(arguments, minilm.requests(16, arguments.tokens))
    if arguments.part != "latency":
        with tempfile.TemporaryDirectory() as temporary:
            drift(minilm.requests(4, arguments.tokens), Path(temporary))
