"""Time single operators beside ONNX Runtime: python bench/operators.py [PATTERN...] [--profile]

Both run on one thread and take turns. A time is the least CPU time of a call, from Python. With
--device cuda it is Plumb's time on the GPU instead, with the inputs already there.
"""

import argparse
import fnmatch
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.append(str(Path(__file__).resolve().parents[1] / "build" / "python"))

import onnxruntime

import plumb

RANDOM = np.random.default_rng(0)


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feed: dict[str, np.ndarray]


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def case(name: str, inputs: list[np.ndarray], *constants: Any, **attributes: Any) -> Case:
    """One node, of the operator that starts the name. A constant of None is an omitted input."""
    operator = name.split()[0]
    feed = {f"x{k}": x for k, x in enumerate(inputs)}
    given = {f"c{k}": np.asarray(c) for k, c in enumerate(constants) if c is not None}
    operands = [*feed, *("" if c is None else f"c{k}" for k, c in enumerate(constants))]
    outputs = ["y", "positions"] if operator == "TopK" else ["y"]
    graph = helper.make_graph(
        [helper.make_node(operator, operands, outputs, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for key, x in feed.items()
        ],
        [onnx.ValueInfoProto(name=output) for output in outputs],
        [
            numpy_helper.from_array(c.astype(np.float32) if c.dtype == np.float64 else c, key)
            for key, c in given.items()
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return Case(name, model, feed)


def transforms() -> Iterator[Case]:
    for length in (4000, 4001, 48000, 65536):
        yield case(f"DFT {length}", [normal(1, length, 1)], axis=1)
    yield case("DFT 256 of 256, complex", [normal(256, 256, 2)], axis=1)
    for length, step in ((400, 160), (4096, 1024)):
        yield case(f"STFT {length}", [normal(1, 160000, 1)], step, np.hanning(length), length)


def boxes(count: int, field: float, longest: float) -> np.ndarray:
    corner = RANDOM.uniform(0, field, (count, 2))
    return np.hstack([corner, corner + RANDOM.uniform(2, longest, (count, 2))]).astype(np.float32)


def selections() -> Iterator[Case]:
    scores = RANDOM.random((1, 80, 25200), dtype=np.float32)
    scores[RANDOM.random(scores.shape) > 0.002] *= 0.2
    many = boxes(25200, 600, 80)[None]
    yield case("NonMaxSuppression 80 classes", [many, scores], [100], [0.5], [0.25])
    yield case("NonMaxSuppression no threshold", [many, normal(1, 8, 25200)], [100], [0.5])
    yield case("NonMaxSuppression no limit", [many[:, :4000], normal(1, 1, 4000)], [4000], [0.7])
    yield case("TopK 5 of 1000", [normal(256, 1000)], [5])
    yield case("TopK 50 of 150000", [normal(4, 150000)], [50])
    yield case("TopK 300 of 672000", [normal(1, 672000)], [300])
    yield case("TopK 2 of 8", [normal(8192, 8)], [2])
    yield case("TopK all of 20000", [normal(1, 20000)], [20000])
    yield case("NonZero", [normal(1000, 1000) > 2])


def samplings() -> Iterator[Case]:
    regions = [normal(1, 64, 100, 100), boxes(1000, 60, 30), np.zeros(1000, np.int64)]
    for name, ratio in (("adaptive", 0), ("2 samples", 2)):
        yield case(
            f"RoiAlign {name}", regions, output_height=7, output_width=7, sampling_ratio=ratio
        )
    image = normal(1, 64, 128, 128)
    for mode in ("nearest", "linear", "cubic"):
        yield case(f"Resize {mode} x2", [image], None, [1.0, 1, 2, 2], mode=mode)
    photo = normal(1, 3, 1080, 1920)
    for name, smooth in (("linear photo", 0), ("antialiased photo", 1)):
        size = [1, 3, 360, 640]
        yield case(f"Resize {name}", [photo], None, None, size, mode="linear", antialias=smooth)
    for name, x in (("64 channels", image), ("3 channels", normal(1, 3, 512, 512))):
        grid = RANDOM.uniform(-1.1, 1.1, (1, *x.shape[2:], 2)).astype(np.float32)
        yield case(f"GridSample {name}", [x, grid])


def windows() -> Iterator[Case]:
    image = normal(1, 64, 112, 112)
    for operator in ("MaxPool", "AveragePool"):
        for side, stride, pad in ((2, 2, 0), (3, 2, 1), (13, 1, 6)):
            yield case(
                f"{operator} {side}x{side}",
                [image],
                kernel_shape=[side] * 2,
                strides=[stride] * 2,
                pads=[pad] * 4,
            )
    yield case("AveragePool 1-D", [normal(1, 64, 16000)], kernel_shape=[100], strides=[25])
    yield case("Conv 1-D", [normal(1, 128, 4000)], normal(128, 128, 7), pads=[3, 3])
    yield case("Conv 1-D, one filter", [normal(1, 1, 160000)], normal(1, 1, 63), pads=[31, 31])
    yield case("Conv 1-D, one signal", [normal(1, 1, 160000)], normal(64, 1, 10), strides=[5])
    yield case("Conv 1-D, depthwise", [normal(1, 256, 2000)], normal(256, 1, 31), group=256)
    for groups, each in ((3, 1), (32, 2), (32, 4), (16, 8)):
        yield case(
            f"Conv {groups} groups of {each}",
            [normal(1, groups * each, *[56 if groups > 3 else 512] * 2)],
            normal(groups * each, each, 3, 3),
            group=groups,
            pads=[1] * 4,
        )
    yield case("Conv depthwise, 2 filters each", [image], normal(128, 1, 3, 3), group=64)


def least_times(calls: list[Callable[[], Any]], seconds: float = 0.1) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    while len(times[0]) < 2 or sum(map(sum, times)) < seconds:
        for call, record in zip(calls, times, strict=True):
            start = time.thread_time()
            call()
            record.append(time.thread_time() - start)
    return [min(record) * 1e3 for record in times]


def report(one: Case, device: str, profile: bool) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    peer = onnxruntime.InferenceSession(one.model.SerializeToString(), options)
    engine = plumb.build(one.model, device=device, threads=1)
    ours, theirs = least_times([lambda: engine.run(one.feed), lambda: peer.run(None, one.feed)])
    if profile or device != "cpu":
        timing = plumb.bench(engine, one.feed, profile=profile, warm_up=1, duration=0.01)
        ours = ours if device == "cpu" else timing.latency_ms.median
    print(f"| {one.name} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.2f}x |", flush=True)
    if profile:
        print(timing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="of names, such as 'Conv*'")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--profile", action="store_true", help="also time each kernel")
    arguments = parser.parse_args()
    print("| operator | Plumb ms | ONNX Runtime ms | Plumb's speed |\n|---|--:|--:|--:|")
    for family in (transforms, selections, samplings, windows):
        for one in family():
            if any(fnmatch.fnmatch(one.name, pattern) for pattern in arguments.patterns):
                report(one, arguments.device, arguments.profile)


if __name__ == "__main__":
    main()
