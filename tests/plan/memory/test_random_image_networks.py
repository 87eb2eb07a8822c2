"""Tangles of Concats, Splits and norms, with the aligned channels that the generator seldom has."""

import numpy as np
import pytest

import plumb
from small_models import parse


class Tangle:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.lines, self.weights, self.channels = [], {}, {"x": 8}
        self.joined = ["x"]
        self.conv("x")
        steps = [self.conv, self.conv, self.normed_conv, self.join, self.join, self.split, self.mix]
        for _ in range(14):
            self.random.choice(steps)(self.pick())

    def pick(self):
        names = list(self.channels)
        return names[-min(self.random.geometric(0.4), len(names))]

    def constant(self, values):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(
            values, np.int64 if isinstance(values, list) else np.float32
        )
        return name

    def add(self, call, channels):
        name = f"t{len(self.channels)}"
        self.lines.append(f"{name} = {call}")
        self.channels[name] = int(channels)
        return name

    def conv(self, x):
        filters, side = self.random.choice([8, 16, 32, 32, 40, 12]), self.random.choice([1, 3])
        shape = (filters, self.channels[x], side, side)
        w = self.constant(self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape))
        return self.add(f"Conv <pads = {[int(side) // 2] * 4}> ({x}, {w})", filters)

    def normed_conv(self, x):
        channels = self.channels[x]
        gain, shift = (self.constant(self.random.uniform(0.5, 1, channels)) for _ in range(2))
        norms = [f"BatchNormalization({x}, {gain}, {shift}, {shift}, {gain})"]
        norms.append(f"InstanceNormalization({x}, {gain}, {shift})")
        normed = self.add(self.random.choice(norms), channels)
        self.conv(self.add(f"{self.random.choice(['Relu', 'Tanh'])}({normed})", channels))

    def join(self, x):
        parts = [[*self.joined, x], [x, *self.joined], [self.pick(), x]][self.random.integers(3)]
        channels = sum(self.channels[part] for part in parts)
        if channels <= 256:
            self.joined = parts
            self.add(f"Concat <axis = 1> ({', '.join(parts)})", channels)

    def split(self, x):
        start = int(self.random.choice([0, 4, 8, 16])) % self.channels[x]
        end = min(start + int(self.random.choice([8, 16, 32])), self.channels[x])
        limits = ", ".join(self.constant([n]) for n in (start, end, 1))
        self.add(f"Slice({x}, {limits})", end - start)

    def mix(self, x):
        peers = [name for name, count in self.channels.items() if count == self.channels[x]]
        pool = f"MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({x})"
        self.add(
            self.random.choice([f"Add({x}, {self.random.choice(peers)})", pool]), self.channels[x]
        )

    def model(self):
        ends = [self.conv(name) for name in list(self.channels)[-3:]]
        body = "\n".join([*self.lines, f"y = Concat <axis = 1> ({', '.join(ends)})"])
        return parse(
            f"tangle (float[N, 8, H, 7] x) => (float[N, C, H, 7] y) {{{body}}}", **self.weights
        )


def check_tangle(seed, device, tapped=True):
    tangle = Tangle(seed)
    engine = plumb.build(tangle.model(), device=device, precision="fp16")
    taps = list(tangle.channels)[1:] if tapped else []
    inputs = engine.sample_inputs("x:2x8x9x7")
    exact = plumb.build(engine.model, device="reference").run(inputs, taps=taps)
    got = engine.run(inputs, taps=taps)
    for name, value in got.items():
        assert np.abs(value - exact[name]).max() <= 1e-2 * np.abs(exact[name]).max(), name
    assert np.array_equal(got["y"], engine.run(inputs)["y"])


@pytest.mark.parametrize("seed", [*range(8), 56, 61, 117])
def test_every_tensor_is_right(seed):
    check_tangle(seed, "cpu:gpu-plan")
