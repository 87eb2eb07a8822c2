"""Cases whose expected values go against the specification, or are rounded past their tolerance.

Each has the exact values here, in float64. A device must match these at the case's tolerance, and
be nearer to them than the expected values wherever it misses those.
"""

from functools import partial

import ml_dtypes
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


def corner_resize(feed, cubic=False):
    def weight(distance):
        d, a = np.abs(distance), -0.75
        if not cubic:
            return np.maximum(1 - d, 0)
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return np.where(d <= 1, near, np.where(d < 2, far, 0))

    y = feed["X"].astype(np.float64)
    for axis, scale in enumerate(feed["scales"]):
        old = y.shape[axis]
        taps = np.arange(-2, old + 2)
        weights = weight(np.linspace(0, old - 1, int(old * scale))[:, None] - taps)
        y = np.moveaxis(np.tensordot(weights, y.take(taps, axis, mode="clip"), (1, axis)), 0, axis)
    return {"Y": y}


def unpool(feed):
    y = np.zeros(feed["output_shape"])
    y.flat[feed["xI"].ravel()] = feed["xT"].ravel()
    return {"y": y}


def wrapping_cast(feed, dtype):
    return {"output": feed["input"].astype(np.int64).astype(dtype).astype(np.float64)}


FRACTION = "it divides by a fractional length, where align_corners takes the resized one"
TIE = ("an exact tie, -127.5, goes the other way if the scale is rounded", dynamic_quantization)
FFT_NOISE = ("it expects a float32 FFT's noise of 1.9e-7 where the result is 0", inverse_dft)
STEPWISE = "it expects the result of rounding to fp16 after every step"

FAULTY = {
    "resize_downsample_scales_linear_align_corners": (FRACTION, corner_resize),
    "resize_downsample_scales_cubic_align_corners": (FRACTION, partial(corner_resize, cubic=True)),
    "maxunpool_export_with_output_shape": (
        "its indices count through a 4 by 4 image, though output_shape says 5 by 5",
        unpool,
    ),
    "dft_inverse": FFT_NOISE,
    "dft_inverse_opset19": FFT_NOISE,
    "dynamicquantizelinear_expanded": TIE,
    "attention_4d_fp16": (STEPWISE, attention),
    "attention_4d_causal_fp16": (STEPWISE, partial(attention, causal=True)),
    "attention_4d_causal_fp16_expanded": (STEPWISE, partial(attention, causal=True)),
}
FAULTY |= {
    form.format(f"{source}_to_{target}"): (
        "it expects 0 of a float that is out of range, which the specification leaves undefined",
        partial(wrapping_cast, dtype=getattr(ml_dtypes, target.lower())),
    )
    for form in ("cast_{}", "castlike_{}", "castlike_{}_expanded")
    for source in ("FLOAT", "FLOAT16")
    for target in ("INT2", "INT4", "UINT2", "UINT4")
}
