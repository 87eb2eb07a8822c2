"""Whole jobs on a GPU, in fp16, by the wall clock.

    python bench/gpu/loops.py [generation|shapes]
    python bench/gpu/loops.py --folder DIR --only compile    # and later --only time

The models are exported and their kernels compiled by several processes at once. The decoder's
tactics are then chosen, and the jobs timed, by one process that has the GPU to itself.
"""

import argparse
import multiprocessing
import os
import runpy
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.append(str(Path(__file__).resolve().parents[2] / "build" / "python"))

import plumb

ROOT = Path(__file__).resolve().parents[2]
CONTEXTS = (1024, 4096, 16384)
TOKENS = 128
"""Generated at each context."""
QWEN = {
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}


def export_qwen(path: Path) -> None:
    """Qwen2-0.5B's architecture with seeded weights, and an open batch and open lengths."""
    import transformers

    with torch.device("meta"):  # Drawing half a billion weights would take longer than the export.
        model = transformers.Qwen2ForCausalLM(config := transformers.Qwen2Config(**QWEN))
    model.to_empty(device="cpu").tie_weights()
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    pool = config.initializer_range * np.random.default_rng(0).standard_normal(
        4_000_037, np.float32
    )
    for start, (name, weights) in enumerate(model.named_parameters()):
        drawn = np.resize(pool[start:], weights.shape)
        weights.data = torch.from_numpy(drawn + 1 if "norm" in name else drawn)
    runpy.run_path(str(ROOT / "examples/generate.py"))["export"](model, path)


def export_bert(path: Path) -> None:
    from models import make
    from suite import Workload

    model, inputs = make(Workload("bert_base", 2))
    axes = {name: {0: "batch", 1: "tokens"} for name in inputs}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        example = tuple(inputs.values())
        torch.onnx.export(
            model, example, path, input_names=list(inputs), dynamic_axes=axes, dynamo=False
        )


def build_decoder(path: Path, **options: Any) -> plumb.Engine:
    def shapes(past: int) -> dict[str, tuple[int, ...]]:
        return {"input_ids": (1, 1), "attention_mask": (1, past + 1), "past.*": (1, 2, past, 64)}

    options |= {"opt_shapes": shapes(CONTEXTS[0]), "max_shapes": shapes(CONTEXTS[-1] + TOKENS)}
    return plumb.build(path, device="cuda", precision="fp16", **options)


def _generate(step: Callable[[dict[str, Any]], Any], past: int) -> tuple[float, list[int]]:
    """Return the mean milliseconds and the tokens. The host waits for each, as a server's does."""
    mask = torch.ones(1, past + TOKENS, dtype=torch.int64, device="cuda")
    token, tokens = mask[:, :1].clone(), []
    start = time.perf_counter()
    for length in range(past + 1, past + TOKENS + 1):
        token = step({"input_ids": token, "attention_mask": mask[:, :length]}).argmax(-1)
        tokens.append(token.item())
    return 1000 * (time.perf_counter() - start) / TOKENS, tokens


def _cache(engine: plumb.Engine, past: int) -> dict[str, Any]:
    torch.manual_seed(past)
    names = [info.name for info in engine.inputs if info.name.startswith("past.")]
    return {name: torch.randn(1, 2, past, 64, device="cuda") for name in names}


def with_state(engine: plumb.Engine, past: int) -> tuple[float, list[int]]:
    context, cache = engine.create_context(), _cache(engine, past)
    results = []
    for _ in range(2):  # The first sequence allocates, and records the graph.
        context.set_state(cache)
        results.append(_generate(lambda inputs: context.run(inputs)["logits"], past))
    return results[-1]


def plain_loop(engine: plumb.Engine, past: int) -> tuple[float, list[int]]:
    cache: dict[str, Any] = {}

    def step(inputs: dict[str, Any]) -> Any:
        logits, *present = engine.run(inputs | cache).values()
        cache.update(zip(cache, present, strict=True))
        return logits

    results = []
    for _ in range(2):
        cache.update(_cache(engine, past))
        results.append(_generate(step, past))
    return results[-1]


def generation(stateful: plumb.Engine, plain: plumb.Engine) -> None:
    print("| context | with state, ms | plain loop, ms | same tokens |\n|---|---|---|---|")
    for past in CONTEXTS:
        (kept, tokens), (fed, expected) = with_state(stateful, past), plain_loop(plain, past)
        print(f"| {past} | {kept:.3f} | {fed:.3f} | {tokens == expected} |", flush=True)


def build_encoder(path: Path) -> plumb.Engine:
    profile: dict[str, Any] = {"min_shapes": {"*": (1, 1)}, "max_shapes": {"*": (16, 256)}}
    return plumb.build(path, device="cuda", precision="fp16", **profile)


def _call_ms(context: plumb.Context, shape: tuple[int, int]) -> float:
    ones = np.ones(shape, np.int64)
    start = time.perf_counter()
    context.bind_input("input_ids", ones)
    context.bind_input("attention_mask", ones)
    context.execute()
    return 1000 * (time.perf_counter() - start)


def random_shapes(engine: plumb.Engine, calls: int = 1000) -> None:
    """Each shape is timed as it comes. Every fifth is then timed again, once it has repeated."""
    random = np.random.default_rng(0)
    shapes = [(int(random.integers(1, 17)), int(random.integers(1, 257))) for _ in range(calls)]
    context = engine.create_context()
    fresh = [_call_ms(context, shape) for shape in shapes]
    repeated = [[_call_ms(context, shape) for _ in range(6)][-1] for shape in shapes[::5]]
    print(
        f"BERT-base, {calls} random shapes: mean {statistics.mean(fresh):.3f} ms, worst "
        f"{max(fresh):.1f} ms (call {np.argmax(fresh)}); a shape takes "
        f"{sum(fresh[::5]) / sum(repeated) - 1:+.0%} more than when it repeats"
    )


def compile_part(part: str, folder: Path) -> None:
    if part == "shapes":
        if not (path := folder / "bert.onnx").exists():
            export_bert(path)
        build_encoder(path).save(folder / "bert.plumb")
        return
    if not (path := folder / "qwen.onnx").exists():
        export_qwen(path)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda state: build_decoder(path, state=state), ["auto", ()]))


def compile_all(parts: list[str], folder: Path) -> None:
    with multiprocessing.get_context("fork").Pool(len(parts)) as pool:
        pool.starmap(compile_part, [(part, folder) for part in parts])
    for choice in folder.glob("cache/t*"):  # Those tactics were timed on a busy GPU.
        choice.unlink()


def time_part(part: str, folder: Path) -> None:
    if part == "shapes":
        random_shapes(plumb.load(folder / "bert.plumb"))
    else:
        path = folder / "qwen.onnx"
        generation(build_decoder(path, state="auto"), build_decoder(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["generation", "shapes"], help="both by default")
    parser.add_argument("--folder", type=Path, help="keeps the exports and the compiled kernels")
    parser.add_argument("--only", choices=["compile", "time"], help="one stage; needs --folder")
    flags = parser.parse_args()
    if flags.only and not flags.folder:
        parser.error("--only needs --folder")
    parts = [flags.part] if flags.part else ["generation", "shapes"]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := flags.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        os.environ["PLUMB_CACHE_DIR"] = str(folder / "cache")
        if flags.only != "time":
            compile_all(parts, folder)
        if flags.only != "compile":
            for part in parts:
                time_part(part, folder)


if __name__ == "__main__":
    main()
