"""Cases whose expected values are further from the exact ones than their own tolerance allows.

Each has the exact values here, in float64, and a device must match those at the case's tolerance.
"""

import numpy as np


def inverse_dft(feed):
    spectrum = feed["x"].astype(np.float64)
    signal = np.fft.ifft(spectrum[..., 0] + 1j * spectrum[..., 1], axis=1)
    return {"y": np.stack([signal.real, signal.imag], -1)}


def causal_attention(feed):
    q, k, v = (feed[name].astype(np.float64) for name in "QKV")
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    weights = np.exp(scores) * np.tri(*scores.shape[2:])
    return {"Y": weights / weights.sum(-1, keepdims=True) @ v}


FFT_NOISE = ("it expects a float32 FFT's noise of 1.9e-7 where the result is 0", inverse_dft)
STEPWISE = ("it expects fp16 rounding after every step, two ulps from exact", causal_attention)

FAULTY = {
    "dft_inverse": FFT_NOISE,
    "dft_inverse_opset19": FFT_NOISE,
    "attention_4d_causal_fp16": STEPWISE,
    "attention_4d_causal_fp16_expanded": STEPWISE,
}
