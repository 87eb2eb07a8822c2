"""Graphs whose values leave a half's range, or hide a NaN."""

import numpy as np
from exact_case import (
    F16,
    F32,
    I64,
    Case,
    Tensors,
    conv_same,
    exact_in_half,
    expect,
    f32,
    i64,
    make_model,
    make_node,
    model_at,
    softmax,
)


def linear_attention_padded_ones() -> Case:
    """ReLU linear attention, whose normaliser is an extra row of ones under the values."""
    rng = np.random.default_rng(130)
    constants = {
        "one_row": i64([0, 0, 0, 0, 1, 0]),
        "one": f32(1),
        "parts": i64([8, 1]),
        "eps": f32(1e-15),
    }
    nodes = [
        make_node("Relu", "q", "q_plus"),
        make_node("Relu", "k", "k_plus"),
        make_node("Transpose", "k_plus", "k_t", perm=[0, 2, 1]),
        make_node("Pad", "v one_row one", "v_ones"),
        make_node("MatMul", "v_ones k_t", "summary"),
        make_node("MatMul", "summary q_plus", "mixed"),
        make_node("Split", "mixed parts", "top weight", axis=1),
        make_node("Add", "weight eps", "guarded"),
        make_node("Div", "top guarded", "y"),
    ]
    spec = (F32, [1, 8, 4096])
    model = make_model(nodes, dict.fromkeys("qkv", spec), {"y": spec}, constants)
    feeds = [{name: exact_in_half(rng.normal(5, 2, (1, 8, 4096))) for name in "qkv"}]

    def reference(t: Tensors) -> Tensors:
        q, k_t = t["q"].clip(0), t["k"].clip(0).transpose(0, 2, 1)
        return {"y": t["v"] @ k_t @ q / (k_t.sum(axis=1, keepdims=True) @ q + t["eps"])}

    why = (
        "Inputs and outputs are near 5, but the sums over all tokens pass 65504 before they divide."
    )
    expected = expect(reference, feeds, constants)
    return Case("linear_attention_padded_ones", model, feeds, expected, "fp16", 4e-3, why)


def _prescaled_attention(name: str, scaled: str, op: str, amount: float) -> Case:
    """Attention whose queries or keys fit in fp16 only once the model has scaled them down."""
    rng = np.random.default_rng(136)
    constants = {"w": exact_in_half(rng.normal(0, 30, (16, 16))), "amount": f32(amount)}
    other = "k" if scaled == "q" else "q"
    nodes = [
        make_node("MatMul", "x w", "raw"),
        make_node(op, "raw amount", scaled),
        make_node("Transpose", "k", "k_t", perm=[0, 1, 3, 2]),
        make_node("MatMul", "q k_t", "scores"),
        make_node("Softmax", "scores", "weights"),
        make_node("MatMul", "weights v", "y"),
    ]
    spec, spreads = (F32, [1, 2, 6, 16]), {"x": 400, other: 5e-4, "v": 1}
    model = make_model(nodes, dict.fromkeys(spreads, spec), {"y": spec}, constants)
    feeds = [{k: exact_in_half(rng.normal(0, spread, spec[1])) for k, spread in spreads.items()}]

    def reference(t: Tensors) -> Tensors:
        t = {**t, scaled: t["x"] @ t["w"] / 128}
        return {"y": softmax(t["q"] @ t["k"].transpose(0, 1, 3, 2)) @ t["v"]}

    why = "Moving the factor into the attention's own scale stores the unscaled operand."
    return Case(name, model, feeds, expect(reference, feeds, constants), "fp16", 4e-3, why)


def prescaled_queries() -> Case:
    """Queries multiplied by a small factor straight after their projection."""
    return _prescaled_attention("prescaled_queries", "q", "Mul", 1 / 128)


def prescaled_keys() -> Case:
    """Keys divided by a large number straight after their projection."""
    return _prescaled_attention("prescaled_keys", "k", "Div", 128)


def decoder_stream_past_half() -> Case:
    """An image decoder's convolution that reaches 200,000 before a group norm tames it."""
    rng = np.random.default_rng(133)
    constants = {
        "w": exact_in_half(rng.normal(0, 8, (8, 8, 3, 3))),
        "gain": f32(np.ones(8)),
        "shift": f32(np.zeros(8)),
    }
    nodes = [
        make_node("Conv", "x w", "stream", pads=[1, 1, 1, 1]),
        make_node("GroupNormalization", "stream gain shift", "y", num_groups=2),
    ]
    spec = (F32, [1, 8, 8, 8])
    model = model_at(21, nodes, {"x": spec}, {"y": spec}, constants)
    feeds = [{"x": exact_in_half(rng.normal(0, 1000, (1, 8, 8, 8)))}]

    def reference(t: Tensors) -> Tensors:
        groups = conv_same(t["x"], t["w"]).reshape(2, -1)
        centred = groups - groups.mean(axis=1, keepdims=True)
        return {
            "y": (centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5)).reshape(spec[1])
        }

    why = "Only data shows this overflow, so only a wide or rescaled input to the norm avoids it."
    expected = expect(reference, feeds, constants)
    return Case("decoder_stream_past_half", model, feeds, expected, "fp16", 3e-3, why)


def _upcast_projection(name: str, precision: str) -> Case:
    """An fp16 model that casts up to fp32 around a projection and the norm after it."""
    rng = np.random.default_rng(134)
    constants = {"w": exact_in_half(rng.normal(0, 20, (32, 16))), "gain": f32(np.ones(16))}
    nodes = [
        make_node("Cast", "x", "wide", to=F32),
        make_node("MatMul", "wide w", "stream"),
        make_node("LayerNormalization", "stream gain", "unit"),
        make_node("Cast", "unit", "y", to=F16),
    ]
    model = make_model(nodes, {"x": (F16, [6, 32])}, {"y": (F16, [6, 16])}, constants)
    feeds = [{"x": rng.normal(0, 800, (6, 32)).astype(np.float16)}]

    def reference(t: Tensors) -> Tensors:
        stream = t["x"] @ t["w"]
        centred = stream - stream.mean(axis=1, keepdims=True)
        return {"y": centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5)}

    why = "The author's casts mark the one part that overflows fp16, so it has to stay wide."
    return Case(name, model, feeds, expect(reference, feeds, constants), precision, 3e-3, why)


def upcast_island_fp16_flag() -> Case:
    """The same export built with the fp16 flag, as those who deploy a half model do."""
    return _upcast_projection("upcast_island_fp16_flag", "fp16")


def _log_spectrogram(name: str, gain: float, noise: float) -> Case:
    """A speech front end: gain, STFT, power, bands and a logarithm, over a tone in noise."""
    rng = np.random.default_rng(135)
    constants = {
        "gain": f32(gain),
        "hop": i64(64),
        "window": f32(np.hanning(129)[:-1]),
        "parts": i64([3]),
        "bands": f32(np.arange(65)[:, None] // 5 == np.arange(13)),
        "guard": f32(2**-24),
    }
    nodes = [
        make_node("Mul", "audio gain", "loud"),
        make_node("STFT", "loud hop window", "spectrum"),
        make_node("ReduceSumSquare", "spectrum parts", "power", keepdims=0),
        make_node("MatMul", "power bands", "energy"),
        make_node("Add", "energy guard", "guarded"),
        make_node("Log", "guarded", "y"),
    ]
    model = model_at(18, nodes, {"audio": (F32, [1, 512, 1])}, {"y": (F32, [1, 7, 13])}, constants)
    tone = 0.5 * np.sin(0.3 * np.arange(512)) + rng.normal(0, noise, 512)
    feeds = [{"audio": f32(tone).reshape(1, 512, 1)}]

    def reference(t: Tensors) -> Tensors:
        frames = np.lib.stride_tricks.sliding_window_view(t["audio"][..., 0] * t["gain"], 128, 1)
        power = np.abs(np.fft.rfft(frames[:, ::64] * t["window"])) ** 2
        return {"y": np.log(power @ t["bands"] + t["guard"])}

    why = "A spectrum spans more range and more digits than fp16 has, and the logarithm shows it."
    return Case(name, model, feeds, expect(reference, feeds, constants), "fp16", 5e-3, why)


def log_spectrogram_quiet_bands() -> Case:
    """Features of a clean tone, whose other bands are some 90 dB below it."""
    return _log_spectrogram("log_spectrogram_quiet_bands", 1, 3e-5)


def stale_keys_behind_where() -> Case:
    """Decode against a preallocated cache whose unused keys are NaN, hidden by a Where."""
    rng = np.random.default_rng(140)
    constants = {"slots": i64(np.arange(12)), "out": f32(-np.inf)}
    nodes = [
        make_node("Transpose", "k", "k_t", perm=[0, 1, 3, 2]),
        make_node("MatMul", "q k_t", "scores"),
        make_node("Less", "slots length", "written"),
        make_node("Where", "written scores out", "masked"),
        make_node("Softmax", "masked", "weights"),
        make_node("MatMul", "weights v", "y"),
    ]
    inputs = {"q": (F32, [1, 2, 1, 16]), "k": (F32, [1, 2, 12, 16]), "v": (F32, [1, 2, 12, 16])}
    model = make_model(nodes, {**inputs, "length": (I64, [1])}, {"y": inputs["q"]}, constants)
    feed = {k: f32(rng.normal(0, 0.5, shape)) for k, (_, shape) in inputs.items()}
    feed["k"][:, :, 7:] = np.nan
    feeds = [{**feed, "length": i64([7])}]

    def reference(t: Tensors) -> Tensors:
        scores = t["q"] @ t["k"][:, :, :7].transpose(0, 1, 3, 2)
        return {"y": softmax(scores) @ t["v"][:, :, :7]}

    why = "Where replaces a score, so turning it into an added mask lets a hidden NaN through."
    expected = expect(reference, feeds, constants)
    return Case("stale_keys_behind_where", model, feeds, expected, "fp32", 5e-6, why)


CASES = [
    log_spectrogram_quiet_bands,
    stale_keys_behind_where,
    prescaled_queries,
    linear_attention_padded_ones,
    upcast_island_fp16_flag,
    decoder_stream_past_half,
    prescaled_keys,
]
