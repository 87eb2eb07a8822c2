"""Exports one workload, and times torch.compile on it."""

import copy
import statistics
import time
import warnings

import numpy as np
import torch
from files import Files
from models import make
from suite import Workload


def _converted(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x.to(dtype) if x.is_floating_point() else x


def _replay_times(graph: torch.cuda.CUDAGraph, seconds: float) -> list[float]:
    """Time replays as `plumb bench` times calls: back to back, with an event between each two."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(33)]
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for event in events:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        times += [a.elapsed_time(b) for a, b in zip(events, events[1:], strict=False)]
    return times


class TorchSide:
    def __init__(self, workload: Workload, files: Files) -> None:
        warnings.simplefilter("ignore")
        self._files = files
        self._needs_dynamo = workload.architecture == "gpt2"
        self._model, self._inputs = make(workload)

    @torch.no_grad()
    def export(self, dynamo: bool) -> None:
        """Write the float32 model, its inputs, and its output in float64."""
        files, inputs = self._files, tuple(self._inputs.values())
        np.savez(files.inputs, **{name: x.cpu().numpy() for name, x in self._inputs.items()})
        exact = copy.deepcopy(self._model).double()(*(_converted(x, torch.float64) for x in inputs))
        np.save(files.exact, exact.cpu().numpy())
        del exact
        torch.onnx.export(
            self._model,
            inputs,
            str(files.model),
            input_names=list(self._inputs),
            output_names=["output"],
            dynamo=dynamo or self._needs_dynamo,
            verbose=False,
        )
        torch.cuda.empty_cache()

    @torch.no_grad()
    def compile(self) -> dict[str, float]:
        """Compile in fp16 with freezing, channels-last and cuDNN's benchmarking."""
        torch.backends.cudnn.benchmark = True
        model = self._model.half().to(memory_format=torch.channels_last)
        self._halves = [
            _converted(x, torch.float16).contiguous(
                memory_format=torch.channels_last if x.dim() == 4 else torch.contiguous_format
            )
            for x in self._inputs.values()
        ]
        self._inputs.clear()
        start = time.perf_counter()
        with torch._inductor.config.patch(freezing=True):
            self._compiled = torch.compile(model)
            self._compiled(*self._halves)
        torch.cuda.synchronize()
        return {"peer_build_s": time.perf_counter() - start}

    @torch.no_grad()
    def measure(self, seconds: float) -> dict[str, float]:
        graph = torch.cuda.CUDAGraph()
        with torch._inductor.config.patch(freezing=True):
            for _ in range(3):
                self._compiled(*self._halves)
            with torch.cuda.graph(graph):
                output = self._compiled(*self._halves)
        _replay_times(graph, 0.2)
        return {
            "peer_ms": statistics.median(_replay_times(graph, seconds)),
            "peer_error": self._files.error(output.cpu().numpy()),
            "peer_mib": torch.cuda.memory_reserved() / 2**20,
        }
