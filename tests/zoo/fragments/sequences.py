"""Time series, recurrences, graphs and probabilities: offsets, long sums and tiny values."""

import math

import torch
import torch.nn.functional as F

from fragments.fragment import Fragment, operand, uniform, weights


def _series(*shape):
    """A pressure in hectopascals, which varies by a thousandth of its level."""
    return 1013 + torch.randn(shape)


def season_less_its_trend():
    """DLinear and Autoformer take a moving average out of a series before their layers."""
    w = weights(24, 96)

    def forward(x):
        trend = F.avg_pool1d(F.pad(x, (12, 12), "replicate"), 25, 1)
        return F.linear(x - trend, w)

    return Fragment(forward, [_series(2, 3, 96)])


def scaler_that_skips_missing_values():
    """Chronos-Bolt standardises a left-padded context in which NaN marks what is missing."""
    w = weights(16, 32)

    def forward(x):
        x = torch.cat([torch.full((4, 6), math.nan), x], 1)
        seen = ~x.isnan()
        count = seen.sum(1, keepdim=True)
        centred = x - torch.where(seen, x, 0.0).sum(1, keepdim=True) / count
        spread = (torch.where(seen, centred, 0.0).square().sum(1, keepdim=True) / count).sqrt()
        return F.linear(torch.where(seen, centred / spread, 0.0).reshape(4, -1, 32), w)

    return Fragment(forward, [_series(4, 90).masked_fill(torch.rand(4, 90) < 0.1, math.nan)])


def _standardise_if_long(x: torch.Tensor):
    if x.size(1) > 64:
        x = x[:, -64:].flip(1)
    else:
        x = F.pad(x[None], (64 - x.size(1), 0), "replicate")[0]
    return F.layer_norm(x, [64])


def context_cut_or_padded_in_a_branch():
    """A scripted forecaster cuts or pads its context to one length, and then standardises it."""
    prepare = torch.jit.script(_standardise_if_long)
    return Fragment(prepare, [_series(4, 80)], dynamic={0: {1: "steps"}})


def weather_fields_regridded_then_standardised():
    """ClimaX regrids raw fields: geopotential near 54,000, and humidity near 3e-6 high up."""
    mean, spread = torch.tensor([54000, 3e-6]), torch.tensor([300, 4e-7])
    mean, spread = mean[:, None, None], spread[:, None, None]

    def forward(fields):
        return (F.avg_pool2d(F.pad(fields, (1, 1, 0, 0), "circular"), 3, 2) - mean) / spread

    return Fragment(forward, [mean + spread * torch.randn(1, 2, 17, 32)])


def decay_between_event_times():
    """A Hawkes attention weighs events by their age, from times in seconds of the day."""

    def forward(history, now, values):
        times = torch.cat([history, now], 1)
        ages = (times[:, :, None] - times[:, None]).abs()
        return (-ages / 30).softmax(-1) @ values

    history = 50000 + uniform(0, 20, 2, 47).cumsum(1)
    return Fragment(forward, [history, history[:, -1:] + 5, operand(2, 48, 8)])


def noise_level_of_a_float_timestep():
    """A diffusion sampler embeds a fractional timestep, and interpolates its table of noise."""
    kept = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2).cumprod(0)
    rates = torch.exp(-math.log(10000) * torch.arange(16) / 16)

    def forward(t, noise):
        below = t.floor()
        alpha = torch.lerp(kept[below.long()], kept[below.long() + 1], t - below)
        return (t[:, None] * rates).cos(), noise[0] * (1 - alpha[0]).sqrt()

    return Fragment(forward, [torch.tensor([0.5, 261.3, 981.7]), operand(3, 64)], "bf16", 1e-2)


def _selective_scan(steps: torch.Tensor, rates: torch.Tensor, x: torch.Tensor):
    state = torch.zeros_like(x[0])
    for t in range(x.size(0)):
        state = torch.exp(steps[t] * rates) * state + steps[t] * x[t]
    return state


def selective_scan_in_a_loop():
    """Mamba's state takes a thousandth of each input, which a bf16 state is too coarse to add."""
    scan, rates = torch.jit.script(_selective_scan), -uniform(0.5, 2, 16)
    inputs = [operand(600, 16, spread=0.3) - 7, 1 + operand(600, 16, spread=0.3)]
    return Fragment(lambda raw, x: scan(F.softplus(raw), rates, x), inputs, "bf16", 1e-2)


def decay_within_a_chunk():
    """Gated DeltaNet subtracts running sums of log decays. Above the diagonal, exp overflows."""

    def forward(gates, scores, values):
        total = (-8 * F.softplus(gates)).cumsum(-1)
        decay = (total[:, :, None] - total[:, None]).exp()
        return torch.where(torch.ones(64, 64).tril().bool(), decay * scores, 0.0) @ values

    return Fragment(forward, [operand(2, 64, spread=3), operand(2, 64, 64), operand(2, 64, 8)])


def long_memory_of_an_lstm():
    """An LSTM whose forget gate is nearly 1 adds small amounts to its cell for 800 steps."""
    bias, state = torch.tensor([-6.0, 8, 1, 0]).repeat_interleave(8), torch.zeros(1, 1, 8)
    parameters = [operand(32, 4, spread=0.1), operand(32, 8, spread=0.02), bias, torch.zeros(32)]

    def forward(x):
        return torch.lstm(x, (state, state), parameters, True, 1, 0.0, False, False, False)[0]

    return Fragment(forward, [operand(800, 1, 4)], "bf16", 1e-2)


def linear_biases_of_a_long_context():
    """BLOOM's bias grows with the key's position, and an export of fixed size folds it."""
    bias = (2 ** -(torch.arange(1, 17) / 2))[:, None, None] * torch.arange(2100.0)

    def forward(q, k, v):
        shares = (q @ k.transpose(1, 2) / 4 + bias).softmax(-1)
        return shares @ v, shares[..., -8:]

    return Fragment(forward, [operand(16, 1, 16), operand(16, 2100, 16), operand(16, 2100, 4)])


def pointer_generator_log_probabilities():
    """A summariser mixes its vocabulary's softmax with copied words, and takes the logarithm."""

    def forward(logits, attention, words, gate):
        generated = F.pad(gate * logits.softmax(1), (0, 4), value=1e-12)
        return generated.scatter_add(1, words, (1 - gate) * attention.softmax(1)).log()

    words = torch.randperm(2000)[:40].reshape(2, 20)
    return Fragment(forward, [operand(2, 2000, spread=3), operand(2, 20), words, torch.rand(2, 1)])


def mixture_of_softmaxes():
    """A language model's head averages several softmaxes with a short product, before the log."""

    def forward(logits, prior):
        return torch.log(prior.softmax(-1) @ logits.softmax(-1) + 1e-12)

    return Fragment(forward, [operand(2, 3, 4000, spread=4), operand(2, 1, 3)])


def sinkhorn_assignment():
    """SwAV and optimal-transport matchers scale the rows and columns of exp(-cost / 0.05)."""

    def forward(cost):
        kernel = torch.exp(-cost / 0.05)
        columns = torch.ones(48, 1)
        for _ in range(3):
            rows = 1 / (kernel @ columns)
            columns = 1 / (kernel.T @ rows)
        return rows * kernel * columns.T

    return Fragment(forward, [uniform(0.7, 1.3, 48, 48)])


def graph_convolution_with_a_hub():
    """A GCN counts each node's edges by adding ones, and one node here has 5,000."""

    def forward(x, source, target):
        degree = torch.ones(64).scatter_add(0, target, torch.ones_like(target).float())
        scale = degree**-0.5
        messages = x[source] * (scale[source] * scale[target])[:, None]
        return torch.zeros(64, 4).scatter_add(0, target[:, None].expand(-1, 4), messages), degree

    target = torch.cat([torch.zeros(5000).long(), torch.randint(64, (500,))])
    return Fragment(forward, [torch.rand(64, 4), torch.randint(64, (5500,)), target], "bf16", 1e-2)


def counts_joined_before_their_logarithm():
    """A click model joins raw counters, some in the millions, and standardises their logarithms."""
    w = weights(8, 24)

    def forward(user, item, rows):
        counts = torch.cat([user.expand(16, -1), item[rows]], 1)
        return F.linear(F.layer_norm(torch.log1p(counts), [24]), w)

    counts = [(10 ** uniform(0, 7, rows, 12)).round() for rows in (1, 50)]
    return Fragment(forward, [*counts, torch.randint(50, (16,))])
