"""Published models, as ONNX Runtime's tools and others leave them, against ONNX Runtime."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import plumb
import zoo

pytestmark = pytest.mark.slow


def download(repository, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def made_once(label, make):
    """The model that make(folder) writes, kept beside the zoo's exports."""
    if not (zoo.FOLDER / label).exists():
        partial = zoo.FOLDER / f"{label}.partial"
        partial.mkdir(parents=True, exist_ok=True)
        make(partial)
        partial.rename(zoo.FOLDER / label)
    return zoo.model_path(label)


def operators_of(path):
    return {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}


def run_session(session, feed):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


@pytest.fixture(scope="module")
def voice(device):
    """A Piper voice's file, its engine, and a function from a noise level to the inputs."""
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = download("rhasspy/piper-voices", file)
    with open(download("rhasspy/piper-voices", f"{file}.json"), encoding="utf-8") as config:
        numbers = json.load(config)["phoneme_id_map"]
    phonemes = "h\u0259l\u02c8o\u028a w\u02c8\u025c\u02d0ld"  # "Hello world".
    ids = [numbers[symbol][0] for symbol in f"^_{'_'.join(phonemes)}_$"]

    def feed(noise):
        scales = np.float32([0.667 * noise, 1, 0.8 * noise])
        return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}

    return path, plumb.build(path, device=device), feed


def test_a_piper_voice_without_noise_is_onnx_runtimes(voice):
    path, engine, feed = voice
    expected = run_session(onnxruntime.InferenceSession(path), feed(0))["output"]
    assert zoo.error(engine.run(feed(0))["output"], expected) <= 1e-4
    assert plumb.check(engine, feed(0)).passed


def spectrum(audio):
    """The logarithm of the mean power in 32 bands."""
    frames = np.lib.stride_tricks.sliding_window_view(audio.ravel(), 512)[::256] * np.hanning(512)
    return np.log((np.abs(np.fft.rfft(frames))[:, 1:] ** 2).mean(0).reshape(32, -1).mean(1))


def test_a_piper_voice_with_noise_speaks_differently_each_time(voice):
    _, engine, feed = voice
    plain, *takes = (engine.run(feed(noise))["output"] for noise in (0, 1, 1))
    assert not np.array_equal(*takes)
    for take in takes:
        assert 0.6 < take.size / plain.size < 1.6
        assert 0.5 < take.std() / plain.std() < 2
        assert np.corrcoef(spectrum(take), spectrum(plain))[0, 1] > 0.9
    assert plumb.check(engine, feed(1)).passed


def minilm():
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def optimise_as_transformer(folder):
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(minilm(), "bert", 12, 384).save_model_to_file(
        str(folder / "model.onnx")
    )


def save_at_extended_level(folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "model.onnx")
    onnxruntime.InferenceSession(minilm(), options)


def kinds_of_kernel(engine):
    return Counter(kernel.kind for kernel in engine.inspect().kernels)


@pytest.mark.parametrize(
    ("optimise", "written"),
    [
        (optimise_as_transformer, {"Attention", "BiasGelu", "SkipLayerNormalization"}),
        (save_at_extended_level, {"BiasGelu", "FusedMatMul", "LayerNormalization"}),
    ],
)
def test_an_optimised_minilm_matches_and_is_fused_as_the_plain_export(optimise, written, any_plan):
    path = made_once(f"minilm-{optimise.__name__}", optimise)
    assert written <= operators_of(path)
    ids = np.random.default_rng(0).integers(1000, 20000, (3, 19))
    mask = np.int64(np.arange(19) < [[19], [7], [12]])
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    engine = plumb.build(path, device=any_plan)
    for name, expected in run_session(onnxruntime.InferenceSession(path), feed).items():
        assert zoo.error(engine.run(feed)[name], expected) <= 1e-5
    assert plumb.check(engine, feed).passed
    assert plumb.check(plumb.build(path, device=any_plan, precision="fp16"), feed).passed

    own, plain = kinds_of_kernel(engine), kinds_of_kernel(plumb.build(minilm(), device=any_plan))
    assert (own["attention"], own["matmul"]) == (6, plain["matmul"])
    # EmbedLayerNormalization also sums each row of the mask, which the plain export does not.
    assert own.total() <= plain.total() + ("EmbedLayerNormalization" in operators_of(path))


SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build_with_genai(folder):
    from huggingface_hub import snapshot_download

    source = snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"])
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "fp32", "-e", "cpu"]
    places = ["-i", source, "-o", folder, "-c", folder / "cache"]
    subprocess.run([*builder, *places, "--extra_options", "hf_token=false"], check=True)


def generate(run, prompts, count):
    """Greedy decoding of prompts padded at the end. Gives the new tokens and the last feed."""
    lengths = np.array([len(prompt) for prompt in prompts])
    ids = np.array([prompt + [0] * (lengths.max() - len(prompt)) for prompt in prompts])
    mask, last = np.int64(np.arange(lengths.max()) < lengths[:, None]), lengths - 1
    caches = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    outputs = {f"present.{c}": np.zeros((len(prompts), 3, 0, 64), np.float32) for c in caches}
    tokens = []
    for _ in range(count):
        past = {f"past_key_values.{c}": outputs[f"present.{c}"] for c in caches}
        feed = {"input_ids": ids, "attention_mask": mask, **past}
        outputs = run(feed)
        tokens.append(outputs["logits"][np.arange(len(prompts)), last].argmax(-1))
        ids, mask, last = tokens[-1][:, None], np.pad(mask, [(0, 0), (0, 1)], constant_values=1), 0
    return np.transpose(tokens).tolist(), feed


def test_smollm2_from_genais_builder_generates_onnx_runtimes_text(device):
    from tokenizers import Tokenizer

    path = made_once("smollm2-genai", build_with_genai)
    assert "GroupQueryAttention" in operators_of(path)
    tokenizer = Tokenizer.from_file(download(SMOLLM2, "tokenizer.json"))
    prompts = [tokenizer.encode(text).ids for text in ("The capital of France is", "A plumb line")]
    engine, session = plumb.build(path, device=device), onnxruntime.InferenceSession(path)
    for batch, count in [(prompts[:1], 24), (prompts, 8)]:
        tokens, last_feed = generate(engine.run, batch, count)
        assert tokens == generate(lambda feed: run_session(session, feed), batch, count)[0]
        assert "Paris" in tokenizer.decode(tokens[0])
    assert plumb.check(engine, last_feed).passed
    assert kinds_of_kernel(engine)["attention"] == 30
