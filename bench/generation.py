"""Time the two examples' loops beside ONNX Runtime on the CPU, in fp32 and at equal threads.

    python bench/generation.py [RECORDING.wav] [--threads N] [--rounds N]

Both runtimes run the same graphs, take turns, and must give the same tokens. ONNX Runtime is fed
its caches back. Whisper is timed only if a recording is given.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "build" / "python"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))

import generate
import onnxruntime
import transcribe
import transformers

import plumb


class FedBack:
    """An ONNX Runtime session that behaves as a context with state does."""

    def __init__(self, model: plumb.Model, state: dict[str, str], threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model.serialize(), options)
        self._names = [output.name for output in self._session.get_outputs()]
        self._state = state
        self.reset_state()

    def reset_state(self) -> None:
        self._cache = {
            given.name: np.zeros((1, given.shape[1], 0, given.shape[3]), np.float32)
            for given in self._session.get_inputs()
            if given.name in self._state.values()
        }

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = dict(zip(self._names, self._session.run(None, inputs | self._cache), strict=True))
        self._cache |= {to: outputs[name] for name, to in self._state.items() if len(outputs[name])}
        return outputs


def contexts(model: plumb.Model, threads: int, **options: Any) -> tuple[Any, Any]:
    engine = plumb.build(model, device="cpu", threads=threads, **options)
    return engine.create_context(), FedBack(model, engine.state, threads)


def compare(title: str, job: Callable[[int], list[int]], options: argparse.Namespace) -> None:
    """`job` takes 0 for Plumb and 1 for ONNX Runtime. One thread is timed by its CPU time."""
    clock = time.process_time if options.threads == 1 else time.perf_counter
    best, tokens = [np.inf, np.inf], {}
    for _ in range(options.rounds):
        for side in (0, 1):
            start = clock()
            tokens[side] = job(side)
            best[side] = min(best[side], clock() - start)
    print(
        f"{title}, {len(tokens[0])} tokens: Plumb {best[0]:.3f} s, ONNX Runtime {best[1]:.3f} s, "
        f"{best[1] / best[0]:.2f}x; the tokens {'agree' if tokens[0] == tokens[1] else 'DIFFER'}",
        flush=True,
    )


def smollm2(options: argparse.Namespace) -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(generate.NAME)
    prompt = generate.prompt_for(tokenizer, "What is a plumb line used for?")
    sides = contexts(
        plumb.Model.load(generate.exported(options.folder)), options.threads, state="auto"
    )
    compare("SmolLM2", lambda side: list(generate.generate(sides[side], prompt, 48, -1)), options)


def whisper(options: argparse.Namespace) -> None:
    processor: Any = transformers.WhisperProcessor.from_pretrained(transcribe.NAME)
    config = transformers.GenerationConfig.from_pretrained(transcribe.NAME)
    samples = transcribe.read_recording(options.recording)
    features = np.asarray(processor(samples, sampling_rate=transcribe.RATE).input_features)
    encoders = contexts(transcribe.load_part("encoder_model"), options.threads)
    decoders = contexts(transcribe.load_part("decoder_model_merged"), options.threads, state="auto")

    def encode(side: int) -> Any:
        return encoders[side].run({"input_features": features})["last_hidden_state"]

    def decode(side: int, encoded: Any) -> list[int]:
        return list(transcribe.decode(decoders[side], encoded, config))

    compare("Whisper", lambda side: decode(side, encode(side)), options)
    encoded = encode(0)
    compare("Whisper's decoder alone", lambda side: decode(side, encoded), options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", type=Path)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3, help="the quickest counts")
    parser.add_argument("--folder", type=Path, default=Path("models"), help="for the export")
    options = parser.parse_args()
    smollm2(options)
    if options.recording:
        whisper(options)


if __name__ == "__main__":
    main()
