"""Times LSTMs and GRUs in fp16 on a GPU, against PyTorch's cuDNN.

    python bench/recurrent.py [--units 64 256] [--batches 1 64] [--cells lstm]

The first row is two bidirectional layers of 256 units, for 16 sequences of 200 steps. The others
are one forward layer of 100 steps, with as many features as units. Both sides are called from
Python on tensors that are on the GPU, and are timed by the wall clock. PyTorch's time is the better
of eager calls and replays of a CUDA graph.
"""

import argparse
import copy
import io
import itertools
import statistics
import time
import warnings
from collections.abc import Callable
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


class Outputs(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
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


@torch.no_grad()
def measure(case: Case) -> float:
    """Print the case's row, and return its ratio."""
    torch.manual_seed(0)
    model = Outputs(case).cuda().eval()
    x = torch.randn(case.batch, case.steps, case.units, device="cuda")
    file = io.BytesIO()
    torch.onnx.export(model, (x,), file, input_names=["x"], output_names=["y"], dynamo=False)
    engine = plumb.build(file.getvalue(), device="cuda", precision="fp16")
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
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    print("cell units batch Plumb ms cuDNN ms  ratio    error  tactic")
    measure(Case("lstm", 256, 16, 200, 2, bidirectional=True))
    sizes = itertools.product(flags.cells, flags.units, flags.batches)
    ratios = [measure(Case(*size)) for size in sizes]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
