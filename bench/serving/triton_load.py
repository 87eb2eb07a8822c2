"""MiniLM behind a real Triton server, under load, reloads and bad requests.

    python bench/serving/triton_load.py [--seconds 600] [--clients 32]

Each client sends one row over HTTP and waits for its answer. Reloads alternate between two engines
whose outputs differ by 1, so an answer from the wrong one shows. Afterwards the bare engine runs
the server's mix of batch sizes. The exit status is 1 if any request was lost or wrong.
"""

import argparse
import http.client
import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import minilm
import numpy as np
import psutil
from minilm import OUTPUT, Request

import plumb
from triton_server import Refused, Triton, instances, link_backend, parameters

NAME = "minilm"
LAST_BIAS = "encoder.layer.5.output.LayerNorm.bias"
TOLERANCE = 1e-4
"""Of max|exact|, which is about 6."""


@dataclass
class Load:
    """What the clients and the thread that reloads share."""

    server: Triton
    requests: list[Request]
    exact: list[np.ndarray]
    bad_share: float
    reloads_begun: int = 0
    reloads_done: int = 0
    is_over: bool = False
    batch_sizes: Counter[int] = field(default_factory=Counter)
    memory_mib: list[float] = field(default_factory=list)


@dataclass
class Speed:
    rows_per_second: float
    cpu_seconds_per_row: float

    def __str__(self) -> str:
        return (
            f"{self.rows_per_second:.1f} rows/s, {1000 * self.cpu_seconds_per_row:.1f} CPU ms each"
        )


def send_good(load: Load, index: int) -> str:
    oldest = load.reloads_done
    got = load.server.infer(NAME, load.requests[index])[OUTPUT]
    exact = load.exact[index]
    offsets = {reloads % 2 for reloads in range(oldest, load.reloads_begun + 1)}
    error = min(np.abs(got - exact - offset).max() for offset in offsets)
    return "right" if error <= TOLERANCE * np.abs(exact).max() else "wrong"


def send_bad(load: Load, index: int) -> str:
    """A token outside the vocabulary, which Triton lets through into a batch."""
    ids = load.requests[index]["input_ids"].copy()
    ids[0, 1] = 10**6
    try:
        load.server.infer(NAME, load.requests[index] | {"input_ids": ids})
    except Refused as error:
        if "out of range" in str(error):
            return "refused"
        raise
    return "wrong"


def client(load: Load, seed: int) -> Counter[str]:
    draws, outcomes = random.Random(seed), Counter[str]()
    while not load.is_over:
        send = send_bad if draws.random() < load.bad_share else send_good
        try:
            outcomes[send(load, draws.randrange(len(load.requests)))] += 1
        except (Refused, OSError, http.client.HTTPException) as error:
            print(f"lost: {error!r}", file=sys.stderr)
            outcomes["lost"] += 1
            time.sleep(1)
    return outcomes


def keep_reloading(load: Load, files: list[bytes], config: str, periods: int, each: float) -> None:
    start = time.perf_counter()
    for period in range(1, periods + 1):
        time.sleep(max(0, start + period * each - time.perf_counter()))
        # A reload starts the statistics again.
        for entry in load.server.statistics(NAME)["batch_stats"]:
            load.batch_sizes[entry["batch_size"]] += entry["compute_infer"]["count"]
        load.memory_mib.append(psutil.Process(load.server.process.pid).memory_info().rss / 2**20)
        if period < periods:
            load.reloads_begun += 1
            load.server.serve(NAME, files[period % 2], config, file="model.plumb")
            load.reloads_done += 1


def run_bare(engine: plumb.Engine, load: Load, contexts: int, seconds: float) -> Speed:
    """On bound inputs, with no output fetched."""
    sizes, weights = zip(*load.batch_sizes.items(), strict=True)
    rows = load.requests * max(sizes)
    batches = {n: {k: np.concatenate([r[k] for r in rows[:n]]) for k in rows[0]} for n in sizes}

    def keep_running(context: plumb.Context, seed: int) -> tuple[int, float]:
        draws, done, start = random.Random(seed), 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            (size,) = draws.choices(sizes, weights)
            for name, array in batches[size].items():
                context.bind_input(name, array)
            context.execute()
            done += size
        return done, time.perf_counter() - start

    warm = [engine.create_context() for _ in range(contexts)]
    for context in warm:
        context.run(batches[max(sizes)])
    cpu_start = time.process_time()
    with ThreadPoolExecutor(contexts) as pool:
        runs = list(pool.map(keep_running, warm, range(contexts)))
    cpu = time.process_time() - cpu_start
    return Speed(sum(done / took for done, took in runs), cpu / sum(done for done, _ in runs))


def cpu_seconds(server: Triton) -> float:
    """The server's and the clients'."""
    return time.process_time() + sum(psutil.Process(server.process.pid).cpu_times()[:2])


def engine_files(engine: plumb.Engine) -> list[bytes]:
    bias = engine.model.read_weight(LAST_BIAS)
    return [engine.serialize(), engine.with_weights({LAST_BIAS: bias + 1}).serialize()]


def main(options: argparse.Namespace, folder: Path) -> int:
    engine = plumb.build(minilm.path(), device=options.device, threads=options.threads)
    reference = plumb.build(minilm.path(), device="reference")
    requests = minilm.requests(16, options.tokens)
    exact = [reference.run(request)[OUTPUT].astype(np.float32) for request in requests]
    files = engine_files(engine)
    config = f"max_batch_size: {options.batch}\n" + instances(options.device, options.instances)
    config += parameters(threads=options.threads)
    periods = max(1, round(options.seconds / options.reload_every))

    backends = link_backend(minilm.ROOT / "build/libtriton_plumb.so", folder / "backends")
    with Triton(folder, backends) as server, ThreadPoolExecutor(options.clients) as pool:
        server.serve(NAME, files[0], config, file="model.plumb")
        load = Load(server, requests, exact, options.bad_share)
        start, cpu_start = time.perf_counter(), cpu_seconds(server)
        clients = [pool.submit(client, load, seed) for seed in range(options.clients)]
        try:
            keep_reloading(load, files, config, periods, options.seconds / periods)
        finally:
            load.is_over = True
        outcomes = sum((each.result() for each in clients), Counter[str]())
        took, cpu = time.perf_counter() - start, cpu_seconds(server) - cpu_start
    served = Speed(outcomes["right"] / took, cpu / outcomes["right"])
    bare = run_bare(engine, load, options.instances, min(60, options.seconds / 3))

    print(*(f"{outcomes[k]} {k}," for k in ("right", "refused", "wrong", "lost")), end=" ")
    print(f"across {load.reloads_done} reloads")
    print("batches by size:", dict(sorted(load.batch_sizes.items())))
    print("server's memory before each reload, MiB:", *(f"{m:.0f}" for m in load.memory_mib))
    print(f"served, with the clients' work: {served}\nbare engine: {bare}")
    print(f"throughput: {served.rows_per_second / bare.rows_per_second:.1%} of the bare engine's")
    return int(outcomes["wrong"] + outcomes["lost"] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--batch", type=int, default=8, help="the largest")
    parser.add_argument("--instances", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--threads", type=int, default=1, help="of each instance")
    parser.add_argument("--reload-every", type=float, default=30, metavar="SECONDS")
    parser.add_argument("--bad-share", type=float, default=0.01, help="of the requests")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(parser.parse_args(), Path(temporary)))
