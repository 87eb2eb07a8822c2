"""Speech front ends, their inverses, and other filters, in the forms in which they are exported."""

import math

import torch
import torch.nn.functional as F

from fragments.fragment import Fragment, operand, uniform, weights

SIZE, HOP, BINS = 128, 32, 65


def _fourier_basis(window):
    """[2 * BINS, 1, SIZE]: the cosines, then the sines."""
    angles = torch.outer(torch.arange(BINS), torch.arange(SIZE)).double() * (2 * math.pi / SIZE)
    return (torch.cat([angles.cos(), -angles.sin()]) * window).float()[:, None]


def _tone(samples, noise):
    """A loud tone over faint noise, as [1, 1, samples]."""
    return 0.5 * torch.sin(0.3 * torch.arange(samples)) + noise * torch.randn(1, 1, samples)


def _triangular_bands(count):
    centres = torch.linspace(0, BINS - 1, count + 2)[1:-1, None]
    return (1 - (torch.arange(BINS) - centres).abs() / centres[0]).relu() / centres[0]


def log_mel_by_convolution():
    """Tacotron's front end after pre-emphasis, with the transform as one strided convolution."""
    basis, bands = _fourier_basis(torch.hann_window(SIZE)), _triangular_bands(20)

    def forward(audio):
        emphasised = F.conv1d(audio, torch.tensor([[[-0.97, 1.0]]]))
        real, imaginary = F.conv1d(emphasised, basis, stride=HOP).chunk(2, 1)
        return (bands @ (real**2 + imaginary**2).sqrt()).clamp(min=1e-5).log()

    return Fragment(forward, [_tone(1024, 1e-4)])


def spectrum_scaled_before_its_power():
    """nnAudio's transforms normalise both parts between the convolution and the squares."""
    cosines, sines = _fourier_basis(torch.hann_window(SIZE)).chunk(2)

    def forward(audio):
        real = F.conv1d(audio, cosines, stride=HOP) / math.sqrt(48)
        imaginary = F.conv1d(audio, sines, stride=HOP) / math.sqrt(48)
        return 10 * torch.log10(real**2 + imaginary**2 + 1e-9)

    return Fragment(forward, [_tone(1024, 1e-4)])


def magnitude_as_a_norm():
    """A front end that stacks the two parts of each bin, and takes their Euclidean norm."""
    cosines, sines = _fourier_basis(torch.hann_window(SIZE))[:, 0].chunk(2)

    def forward(frames):
        centred = frames * 32768 - (frames * 32768).mean(-1, keepdim=True)
        parts = torch.stack([centred @ cosines.T, centred @ sines.T], -1)
        return torch.log(parts.norm(dim=-1) + 1)

    return Fragment(forward, [_tone(1024, 1e-4).reshape(8, SIZE)])


def whisper_features():
    """Whisper's front end: an STFT node, bands, and a floor 80 dB under the loudest."""
    window, bands = torch.hann_window(SIZE), _triangular_bands(20)

    def forward(audio):
        parts = torch.stft(audio, SIZE, HOP, window=window, return_complex=False)
        level = (bands @ parts.square().sum(-1)[..., :-1]).clamp(min=1e-10).log10()
        return (torch.maximum(level, level.max() - 8) + 4) / 4

    return Fragment(forward, [_tone(1024, 3e-4)[0]], "bf16", 1e-2)


def log_mel_of_a_given_power():
    """An export that leaves the transform outside takes powers, which span twelve decades."""
    bands = _triangular_bands(20)
    power = 10 ** torch.linspace(2, -10, BINS)[:, None] * uniform(0.5, 1.5, BINS, 30)
    return Fragment(lambda power: (bands @ power).clamp(min=1e-10).log10(), [power])


def hum_removed_between_two_transforms():
    """DCCRN masks a convolutional STFT and inverts it. What stays is 60 dB under what goes."""
    window = torch.hann_window(SIZE)
    basis = _fourier_basis(window)
    inverse = torch.linalg.pinv(_fourier_basis(1)[:, 0]).T[:, None] * window / 1.5

    def forward(audio, mask):
        spectrum = F.conv1d(audio, basis, stride=HOP) * mask.repeat(1, 2, 1)
        return F.conv_transpose1d(spectrum, inverse, stride=HOP)

    mask = (torch.arange(BINS) > 24).float()[None, :, None].repeat(1, 1, 29)
    return Fragment(forward, [_tone(1024, 5e-4), mask], bound=1e-2)


def harmonic_source_of_a_vocoder():
    """Kokoro sums the pitch into a phase at the frame rate, and interpolates it up to samples."""

    def forward(pitch):
        turns = (pitch * torch.arange(1.0, 4)[:, None] / 24000) % 1
        phase = turns.cumsum(2) * (2 * math.pi * 60)
        return F.interpolate(phase, scale_factor=60, mode="linear").sin() * (pitch.amin() > 10)

    return Fragment(forward, [uniform(100, 300, 1, 1, 50)])


def phase_advance_of_a_spectrum():
    """A phase vocoder takes each bin's angle from a convolution, and never forms the power."""
    basis = _fourier_basis(torch.hann_window(SIZE))

    def forward(audio):
        real, imaginary = F.conv1d(audio, basis, stride=HOP)[:, :, ::2].chunk(2, 1)
        angle = torch.atan(imaginary[:, 1:-1] / real[:, 1:-1])
        return torch.cos(2 * (angle[..., 1:] - angle[..., :-1]))

    return Fragment(forward, [_tone(512, 2e-3)], bound=1e-2)


def structural_similarity():
    """SSIM takes local variances as mean squares less squared means, here of a bright, flat sky."""
    taps = torch.exp(-((torch.arange(7.0) - 3) ** 2) / 4.5)
    window = (torch.outer(taps, taps) / taps.sum() ** 2).expand(3, 1, 7, 7).contiguous()

    def forward(a, b):
        def blur(x):
            return F.conv2d(x, window, groups=3)

        mean_a, mean_b = blur(a), blur(b)
        spreads = blur(a * a) - mean_a**2 + blur(b * b) - mean_b**2
        return (2 * (blur(a * b) - mean_a * mean_b) + 9e-4) / (spreads + 9e-4)

    sky = 0.8 + torch.randn(1, 3, 24, 24) * 0.02
    return Fragment(forward, [sky, sky + torch.randn(1, 3, 24, 24) * 0.01])


def box_filter_by_running_sums():
    """The fast guided filter sums a window as the difference of two running sums, on each axis."""

    def forward(image):
        for axis in (2, 3):
            sums = image.cumsum(axis)
            rest = sums.shape[axis] - 5
            first = sums.narrow(axis, 4, 1)
            image = torch.cat(
                [first, sums.narrow(axis, 5, rest) - sums.narrow(axis, 0, rest)], axis
            )
        return image / 25

    return Fragment(forward, [torch.rand(1, 1, 64, 512)])


def filtered_signal_in_volts():
    """EEGNet filters each electrode by itself. Recordings are a few microvolts, in volts."""
    taps = weights(8, 1, 33)

    def forward(volts):
        filtered = F.conv1d(volts, taps, groups=8)
        return filtered / filtered.abs().mean(2, keepdim=True)

    return Fragment(forward, [torch.randn(1, 8, 256) * 2e-6])


def quiet_audio_under_a_bias():
    """A first convolution's bias dwarfs quiet audio, until the instance norm takes it out again."""
    w, bias = weights(8, 1, 10), uniform(-6, 6, 8)

    def forward(audio):
        return F.instance_norm(F.conv1d(audio, w, bias, stride=5))

    return Fragment(forward, [operand(1, 1, 1000, spread=0.02)])
