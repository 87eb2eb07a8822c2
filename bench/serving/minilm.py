"""The pretrained sentence encoder that the serving benchmarks run, and requests for it."""

import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "build" / "python"), str(ROOT / "tests")]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
OUTPUT = "last_hidden_state"

Request = dict[str, np.ndarray]


def path() -> str:
    return hf_hub_download(REPOSITORY, "onnx/model.onnx")


def requests(count: int, tokens: int) -> list[Request]:
    """One row each: a paragraph of the manual, cut or padded to `tokens`."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(tokens)
    tokenizer.enable_padding(length=tokens)
    paragraphs = (ROOT / "docs/internals/architecture.md").read_text().split("\n\n")
    texts = [text for text in paragraphs if len(text) > 100][:count]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return [
        {name: np.array([getattr(encoding, field)]) for name, field in fields.items()}
        for encoding in tokenizer.encode_batch(texts)
    ]
