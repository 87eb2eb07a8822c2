"""Answer a question with SmolLM2, keeping its cache in a context.

    python examples/generate.py ["QUESTION"] [--precision fp16] [--device cpu]

The weights are downloaded from the Hugging Face hub, and exported to ONNX once.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import plumb

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Step(torch.nn.Module):
    """One call of a decoder, with its cache as inputs and outputs, and the last token's logits."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(ids, mask, past_key_values=cache, logits_to_keep=1).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(model: Any, path: Path) -> None:
    config = model.config
    depth = config.hidden_size // config.num_attention_heads
    parts = [f"{k}.{part}" for k in range(config.num_hidden_layers) for part in ("key", "value")]
    inputs = {"input_ids": torch.ones(2, 3).long(), "attention_mask": torch.ones(2, 8).long()}
    axes = {"input_ids": {0: "batch", 1: "tokens"}, "attention_mask": {0: "batch", 1: "total"}}
    for part in parts:
        inputs[f"past.{part}"] = torch.zeros(2, config.num_key_value_heads, 5, depth)
        axes[f"past.{part}"] = {0: "batch", 2: "past"}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Step(model).eval(),
            tuple(inputs.values()),
            str(path),  # Only with a string can a model of over 2 GB be written.
            input_names=list(inputs),
            output_names=["logits", *(f"present.{part}" for part in parts)],
            dynamic_axes=axes,
            dynamo=False,
        )


def exported(folder: Path) -> Path:
    path = folder / "smollm2.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
            export(model, Path(scratch, path.name))
            Path(scratch, path.name).rename(path)
    return path


def prompt_for(tokenizer: Any, question: str) -> list[int]:
    chat = [{"role": "user", "content": question}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def generate(context: plumb.Context, prompt: list[int], most: int, end: int) -> Iterator[int]:
    """Yield the likeliest token each time. No call mentions the cache."""
    context.reset_state()
    new = prompt
    for length in range(len(prompt), len(prompt) + most):
        mask = np.ones((1, length), np.int64)
        logits = context.run({"input_ids": np.array([new]), "attention_mask": mask})["logits"]
        new = [int(logits[0, -1].argmax())]
        yield new[0]
        if new == [end]:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question with SmolLM2.")
    parser.add_argument("question", nargs="?", default="What is a plumb line used for?")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--folder", type=Path, default=Path("models"), help="for the export")
    args = parser.parse_args()

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(NAME)
    path = exported(args.folder)
    engine = plumb.build(path, state="auto", precision=args.precision, device=args.device)
    prompt = prompt_for(tokenizer, args.question)

    start = time.perf_counter()
    tokens = list(generate(engine.create_context(), prompt, args.tokens, tokenizer.eos_token_id))
    seconds = time.perf_counter() - start
    print(tokenizer.decode(tokens, skip_special_tokens=True))
    print(f"\n{len(tokens)} tokens in {seconds:.2f} s on {engine.device}")


if __name__ == "__main__":
    main()
