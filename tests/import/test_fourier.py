"""DFT and STFT against NumPy's transforms in float64."""

import numpy as np
import pytest
from import_graphs import normal, parse

import plumb

# Powers of two, each small radix, primes, twice a prime, and more than a GPU block holds.
LENGTHS = [1, 2, 3, 7, 8, 13, 30, 49, 202, 400, 1024, 2205, 4001, 48000]


def transform(device, parts, attributes="", kind="float", **options):
    node = f"y = DFT <axis=1{attributes}> (x)"
    model = parse(f"({kind}[b,n,{parts}] x) => ({kind}[b,?,2] y) {{ {node} }}", opset=17)
    return plumb.build(model, device=device, **options)


def as_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def error(got, exact):
    assert got.shape[:-1] == exact.shape
    return np.linalg.norm(as_complex(got) - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("inverse", [0, 1])
def test_one_engine_transforms_every_length(device, parts, inverse):
    engine = transform(device, parts, f", inverse={inverse}")
    for length in LENGTHS:
        for rows in (1, 19) if length < 4000 else (2,):
            x = normal(rows, length, parts)
            exact = (np.fft.ifft if inverse else np.fft.fft)(as_complex(x))
            assert error(engine.run({"x": x})["y"], exact) < 6e-7, (rows, length)


def test_doubles_keep_their_digits(device):
    engine = transform(device, 1, ", onesided=1", "double")
    for length in (9, 22, 1500, 4099):
        x = normal(9, length, 1).astype(np.float64)
        assert error(engine.run({"x": x})["y"], np.fft.rfft(x[..., 0])) < 2e-15, length


@pytest.mark.parametrize("length", [5, 16, 37])
def test_a_signal_is_cut_or_padded_to_the_length_asked_for(device, length):
    model = parse(
        f"""(float[2,n,3,1] x) => (float[2,?,3,2] y) <int64 size = {{{length}}}>
        {{ y = DFT <axis=1> (x, size) }}""",
        opset=17,
    )
    x = normal(2, 11, 3, 1)
    got = plumb.build(model, device=device).run({"x": x})["y"]
    assert error(got, np.fft.fft(as_complex(x), length, axis=1)) < 6e-7


def test_a_row_of_nans_leaves_its_neighbours_alone(device):
    x = normal(33, 64, 1)
    x[4, 9] = np.nan
    got = transform(device, 1).run({"x": x})["y"]
    assert np.isnan(got[4, :, 0]).all()
    assert error(np.delete(got, 4, 0), np.fft.fft(as_complex(np.delete(x, 4, 0)))) < 6e-7


def test_a_spectrogram_stays_wide_in_fp16(any_plan):
    model = parse(
        """(float[1,n,1] x, float[400] window) => (float[1,?,201,2] y) <int64 step = {160}>
        { y = STFT (x, step, window) }"""
    )
    x, window = 1e4 * normal(1, 8000, 1), np.hanning(400).astype(np.float32)
    got = plumb.build(model, device=any_plan, precision="fp16").run({"x": x, "window": window})["y"]
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x).real, 400, 1)[:, ::160]
    assert error(got, np.fft.rfft(frames * window)) < 6e-7
