"""Exports one workload, and times PyTorch on it."""

import copy
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from files import Files
from models import make
from suite import WIDE, Workload


def _converted(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x.to(dtype) if x.is_floating_point() else x


def _first(outputs: torch.Tensor | tuple[torch.Tensor, ...]) -> torch.Tensor:
    """The output that errors are measured on."""
    return outputs[0] if isinstance(outputs, tuple) else outputs


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return x.contiguous(memory_format=formats.get(x.dim(), torch.contiguous_format))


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
    def __init__(self, workload: Workload, files: Files, precision: str) -> None:
        warnings.simplefilter("ignore")
        self._files = files
        self._precision = precision
        # That exporter refuses SAM's attention, whose operands have three axes.
        self._needs_dynamo = workload.architecture == "gpt2" or (
            workload in WIDE and workload.architecture != "sam_encoder"
        )
        self._model, self._inputs = make(workload)

    @torch.no_grad()
    def export(self, dynamo: bool) -> None:
        """Write the float32 model, its inputs, and its output in float64."""
        files, inputs = self._files, tuple(self._inputs.values())
        np.savez(files.inputs, **{name: x.cpu().numpy() for name, x in self._inputs.items()})
        exact = copy.deepcopy(self._model).double()(*(_converted(x, torch.float64) for x in inputs))
        np.save(files.exact, _first(exact).cpu().numpy())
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
        """Compile with freezing, channels-last and cuDNN's benchmarking."""
        torch.backends.cudnn.benchmark = True
        tf32 = self._precision == "tf32"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        dtype = torch.float16 if self._precision == "fp16" else torch.float32
        for weight in self._model.to(dtype).parameters():
            weight.data = _channels_last(weight.data)
        self._arguments = [
            _converted(_channels_last(x) if name in ("image", "volume") else x, dtype)
            for name, x in self._inputs.items()
        ]
        self._inputs.clear()
        start = time.perf_counter()
        with torch._inductor.config.patch(freezing=True):
            self._compiled = torch.compile(self._model)
            self._compiled(*self._arguments)
        torch.cuda.synchronize()
        return {"peer_build_s": time.perf_counter() - start}

    @torch.no_grad()
    def measure(self, seconds: float) -> dict[str, Any]:
        """Time the compiled model and the eager one as CUDA graphs, and give the faster."""
        results = []
        for name, call in (("compiled", self._compiled), ("eager", self._model)):
            try:
                results.append({"peer": name, **self._replay(call, seconds)})
            except RuntimeError as error:
                # Code that reads a value back from the device cannot be captured.
                if name == "eager" and not results:
                    raise
                print(f"the {name} peer is left out: {error}", file=sys.stderr)
        return min(results, key=lambda result: result["peer_ms"])

    def _replay(self, call: Callable[..., Any], seconds: float) -> dict[str, Any]:
        graph = torch.cuda.CUDAGraph()
        with torch._inductor.config.patch(freezing=True):
            for _ in range(3):
                call(*self._arguments)
            with torch.cuda.graph(graph):
                output = _first(call(*self._arguments))
        _replay_times(graph, 0.2)
        return {
            "peer_ms": statistics.median(_replay_times(graph, seconds)),
            "peer_error": self._files.error(output.cpu().numpy()),
            "peer_mib": torch.cuda.memory_reserved() / 2**20,
        }
