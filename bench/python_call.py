"""What a warm call from Python with a PyTorch tensor costs beyond the same call from C++.

    PYTHONPATH=build/python python bench/python_call.py [DEVICE]

The model is one small kernel and the calls are queued back to back, so the time is the host's.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch

import plumb

CALLS = 500
ROUNDS = 41


def microseconds(call: Callable[[], object], wait: Callable[[], None]) -> float:
    def one_round() -> float:
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        wait()
        return (time.perf_counter() - start) / CALLS * 1e6

    return statistics.median(one_round() for _ in range(ROUNDS))


def main(device: str) -> None:
    net = plumb.Network()
    net.output(net.Relu(net.input("x", "fp32", [1, 256])), "y")
    engine = plumb.build(net, device=device, threads=1)
    x = torch.randn(1, 256, device=engine.device)
    context = engine.create_context()
    context.bind_input("x", x)

    cpp = 1e6 / plumb.bench(engine, duration=0.3).calls_per_second
    bound = microseconds(context.enqueue, context.synchronize)
    python = microseconds(lambda: engine.run({"x": x}), engine.synchronize)
    print(f"device                             {engine.inspect().device}")
    print(f"C++, in plumb.bench                {cpp:6.1f} µs")
    print(f"Python, context.enqueue()          {bound:6.1f} µs")
    print(f"Python, engine.run({{'x': tensor}})  {python:6.1f} µs")
    # The C++ loop also reads a clock, so a bound context from Python can come out ahead of it.
    print(f"engine.run over the faster of both {python - min(cpp, bound):6.1f} µs")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "auto")
