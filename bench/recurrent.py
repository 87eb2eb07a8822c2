"""Times LSTMs and GRUs in fp16 on a GPU, against PyTorch's cuDNN.

    python bench/recurrent.py [--units 64 256] [--batches 1 64] [--cells lstm]
    python bench/recurrent.py --folder DIR --only compile    # and later --only time

The first row is two bidirectional layers of 256 units, for 16 sequences of 200 steps. The others
are one forward layer of 100 steps, with as many features as units. Both sides are called from
Python on tensors that are on the GPU, and are timed by the wall clock. PyTorch's time is the better
of eager calls and replays of a CUDA graph.

The layers are exported and their kernels compiled by several processes at once. Tactics are then
chosen, and both sides timed, by one process that has the GPU to itself.
"""

import argparse
import copy
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

import plumb


class Case(NamedTuple):
    cell: str
    units: int
    batch: int
    steps: int = 100
    layers: int = 1
    bidirectional: bool = False

    def file_in(self, folder: Path) -> Path:
        return folder / f"{'-'.join(map(str, self))}.onnx"


class Outputs(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers = {"lstm": nn.LSTM, "gru": nn.GRU}[case.cell](
            case.units, case.units, case.layers, batch_first=True, bidirectional=case.bidirectional
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)[0]


def milliseconds(call: Callable[[], object], calls: int = 8, rounds: int = 5) -> float:
    times = []
    for _ in range(1 + rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def peer_milliseconds(model: nn.Module, x: Tensor) -> float:
    model, x = copy.deepcopy(model).half(), x.half()
    eager = milliseconds(lambda: model(x))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x)
    return min(eager, milliseconds(graph.replay))


def build(path: Path) -> plumb.Engine:
    return plumb.build(path, device="cuda", precision="fp16")


def export_and_compile(case: Case, folder: Path) -> None:
    torch.set_num_threads(1)
    x, path = torch.zeros(case.batch, case.steps, case.units), case.file_in(folder)
    model = Outputs(case).eval()
    torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], dynamo=False)
    build(path)


def compile_all(cases: list[Case], folder: Path, jobs: int) -> None:
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        pool.starmap(export_and_compile, [(case, folder) for case in cases], chunksize=1)
    for choice in folder.glob("cache/t*"):  # Those tactics were timed on a busy GPU.
        choice.unlink()


@torch.no_grad()
def measure(case: Case, folder: Path) -> float:
    """Print the case's row, and return its ratio."""
    model, engine = Outputs(case).cuda().eval(), build(case.file_in(folder))
    x = torch.randn(case.batch, case.steps, case.units, device="cuda")
    ours, peer = milliseconds(lambda: engine.run({"x": x})), peer_milliseconds(model, x)
    exact = model.double()(x.double())
    error = (engine.run({"x": x})["y"] - exact).norm() / exact.norm()
    tactic = next(one.tactic for one in engine.inspect().kernels if one.kind == "recurrent")
    print(
        f"{case.cell:4} {case.units:5} {case.batch:5} {ours:8.3f} {peer:8.3f} {peer / ours:6.2f}"
        f" {error:8.1e}  {tactic}",
        flush=True,
    )
    return peer / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", nargs="+", choices=["lstm", "gru"], default=["lstm", "gru"])
    parser.add_argument("--units", nargs="+", type=int, default=[64, 128, 256, 512, 1024])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8, 64])
    parser.add_argument("--jobs", type=int, default=8, help="processes that compile")
    parser.add_argument("--folder", type=Path, help="for the exports and the compiled kernels")
    parser.add_argument("--only", choices=["compile", "time"], help="one stage; needs --folder")
    flags = parser.parse_args()
    if flags.only and not flags.folder:
        parser.error("--only needs --folder")
    warnings.simplefilter("ignore")
    sizes = itertools.product(flags.batches, flags.cells, flags.units)
    cases = [Case("lstm", 256, 16, 200, 2, bidirectional=True)]
    cases += [Case(cell, units, batch) for batch, cell, units in sizes]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := flags.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        os.environ["PLUMB_CACHE_DIR"] = str(folder / "cache")
        if flags.only != "time":
            compile_all(cases, folder, flags.jobs)
        if flags.only != "compile":
            print("cell units batch Plumb ms cuDNN ms  ratio    error  tactic")
            _, *ratios = (measure(case, folder) for case in cases)
            mean = statistics.geometric_mean(ratios)
            print(f"after the first row: geometric mean {mean:.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
