"""Transcribe English speech with Whisper, keeping its decoder's caches in a context.

    python examples/transcribe.py RECORDING.wav [--precision fp16] [--device cpu]

The model is openai/whisper-tiny, as exported to ONNX in Xenova/whisper-tiny on the Hugging Face
hub. A long recording is cut into pieces of 30 seconds.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io.wavfile
import scipy.signal
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import plumb

NAME = "openai/whisper-tiny"
RATE = 16_000
PIECE = 30 * RATE


def load_part(part: str) -> plumb.Model:
    """The export also gives every attention matrix, which would then have to be stored."""
    model = plumb.Model.load(hf_hub_download("Xenova/whisper-tiny", f"onnx/{part}.onnx"))
    network = plumb.Network(model)
    network.clear_outputs()
    for output in model.outputs:
        if "attentions" not in output.name:
            network.output(network[output.name])
    return network.to_model()


def read_recording(path: Path) -> NDArray[np.float32]:
    """Return one channel at Whisper's rate, between -1 and 1."""
    rate, stored = scipy.io.wavfile.read(path)
    samples = stored.astype(np.float64)
    if stored.dtype.kind in "iu":
        limits = np.iinfo(stored.dtype)
        samples = 2 * (samples - limits.min) / (limits.max - limits.min + 1) - 1
    mono = samples.mean(axis=1) if samples.ndim == 2 else samples
    return np.asarray(scipy.signal.resample_poly(mono, RATE, rate), np.float32)


def prompt_for(config: Any) -> list[int]:
    task = config.lang_to_id["<|en|>"], config.task_to_id["transcribe"]
    return [config.decoder_start_token_id, *task, config.no_timestamps_token_id]


def decode(context: plumb.Context, encoded: NDArray[Any], config: Any) -> Iterator[int]:
    """Yield the likeliest token each time. The first call also fills the encoder's cache."""
    context.reset_state()
    new = prompt_for(config)
    for step in range(config.max_length - len(new)):
        inputs = {"input_ids": np.array([new]), "use_cache_branch": np.array([step > 0])}
        logits = context.run(inputs | {"encoder_hidden_states": encoded})["logits"][0, -1]
        logits[
            config.suppress_tokens + (config.begin_suppress_tokens if step == 0 else [])
        ] = -np.inf
        new = [int(logits.argmax())]
        if new == [config.eos_token_id]:
            return
        yield new[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Transcribe English speech with Whisper.")
    parser.add_argument("recording", type=Path, help="a WAV file")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    try:
        samples = read_recording(args.recording)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {args.recording} as a WAV file: {error}")

    processor: Any = transformers.WhisperProcessor.from_pretrained(NAME)
    config = transformers.GenerationConfig.from_pretrained(NAME)
    options = {"precision": args.precision, "device": args.device}
    encoder = plumb.build(load_part("encoder_model"), **options)
    decoder = plumb.build(load_part("decoder_model_merged"), state="auto", **options)
    context = decoder.create_context()

    start = time.perf_counter()
    for first in range(0, len(samples), PIECE):
        features = processor(samples[first : first + PIECE], sampling_rate=RATE).input_features
        encoded = encoder.run({"input_features": np.asarray(features)})["last_hidden_state"]
        tokens = list(decode(context, encoded, config))
        print(processor.decode(tokens, clean_up_tokenization_spaces=False).strip())
    seconds = time.perf_counter() - start
    print(f"\n{len(samples) / RATE:.1f} s of speech in {seconds:.2f} s on {decoder.device}")


if __name__ == "__main__":
    main()
