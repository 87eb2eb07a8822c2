"""Cases whose expected values carry rounding errors that use up their own tolerance.

Each has the exact values here, in float64. A device must match these at the case's tolerance, and
be nearer to them than the expected values wherever it misses those.
"""

from functools import partial

import numpy as np


def inverse_dft(feed):
    spectrum = feed["x"].astype(np.float64)
    signal = np.fft.ifft(spectrum[..., 0] + 1j * spectrum[..., 1], axis=1)
    return {"y": np.stack([signal.real, signal.imag], -1)}


def attention(feed, causal=False):
    q, k, v = (feed[name].astype(np.float64) for name in "QKV")
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    weights = np.exp(scores) * (np.tri(*scores.shape[2:]) if causal else 1)
    return {"Y": weights / weights.sum(-1, keepdims=True) @ v}


def dynamic_quantization(feed):
    x = feed["x"].astype(np.float64)
    low, span = min(x.min(), 0), max(x.max(), 0) - min(x.min(), 0)
    zero_point = np.round(-low * 255 / span)
    y = np.clip(np.round(x * 255 / span) + zero_point, 0, 255)
    return {"y": y, "y_scale": np.array(span / 255), "y_zero_point": np.array(zero_point)}


TIE = ("an exact tie, -127.5, goes the other way if the scale is rounded", dynamic_quantization)
FFT_NOISE = ("it expects a float32 FFT's noise of 1.9e-7 where the result is 0", inverse_dft)
STEPWISE = "it expects the result of rounding to fp16 after every step"

FAULTY = {
    "dft_inverse": FFT_NOISE,
    "dft_inverse_opset19": FFT_NOISE,
    "dynamicquantizelinear_expanded": TIE,
    "attention_4d_fp16": (STEPWISE, attention),
    "attention_4d_causal_fp16": (STEPWISE, partial(attention, causal=True)),
    "attention_4d_causal_fp16_expanded": (STEPWISE, partial(attention, causal=True)),
}
