"""LSTM, GRU and RNN layers with seeded weights."""

from dataclasses import dataclass

import numpy as np

from small_models import parse

CELLS = {
    "lstm": ("LSTM", 4, ""),
    "gru": ("GRU", 3, "linear_before_reset = 1,"),
    "tanh": ("RNN", 1, ""),
    "relu": ("RNN", 1, 'activations = ["Relu", "Relu"],'),
}
FEATURES = 5


@dataclass(frozen=True)
class Layer:
    cell: str
    hidden: int
    direction: str = "bidirectional"
    lengths: bool = True
    batch_first: bool = False
    constant_weights: bool = True
    attributes: str = ""

    def __str__(self):
        return f"{self.cell}-{self.hidden}-{self.direction}"

    @property
    def directions(self):
        return 2 if self.direction == "bidirectional" else 1

    @property
    def states(self):
        return ["h", "c"] if self.cell == "lstm" else ["h"]

    def weights(self):
        """Scaled as PyTorch starts them, so that the layer forgets its errors."""
        random, rows = np.random.default_rng(1), CELLS[self.cell][1] * self.hidden
        shapes = {"w": (rows, FEATURES), "r": (rows, self.hidden), "b": (2 * rows,)}
        scales = {"w": 0.5, "r": self.hidden**-0.5, "b": 0.3}
        return {
            name: np.float32(random.uniform(-1, 1, (self.directions, *shape)) * scales[name])
            for name, shape in shapes.items()
        }

    def model(self):
        operator, _, attributes = CELLS[self.cell]
        axes = ("n, t", "n, {}") if self.batch_first else ("t, n", "{}, n")
        inputs = [f"float[{axes[0]}, {FEATURES}] x", *["int32[n] lengths"] * self.lengths]
        inputs += [
            f"float[{axes[1].format(self.directions)}, {self.hidden}] {s}" for s in self.states
        ]
        if not self.constant_weights:
            inputs += [f"float{list(w.shape)} {name}" for name, w in self.weights().items()]
        outputs = ["y", *(f"last_{state}" for state in self.states)]
        return parse(
            f"""g ({", ".join(inputs)}) => ({", ".join(f"float[] {y}" for y in outputs)}) {{
                {", ".join(outputs)} = {operator} <{attributes} {self.attributes}
                    hidden_size = {self.hidden}, direction = "{self.direction}",
                    layout = {int(self.batch_first)}>
                    (x, w, r, b, {"lengths" if self.lengths else '""'}, {", ".join(self.states)})
            }}""",
            **(self.weights() if self.constant_weights else {}),
        )

    def inputs(self, steps, batch):
        random = np.random.default_rng(steps + batch)
        shapes = {"x": (steps, batch, FEATURES)}
        shapes |= dict.fromkeys(self.states, (self.directions, batch, self.hidden))
        feed = {name: np.float32(random.uniform(-1, 1, shape)) for name, shape in shapes.items()}
        if self.batch_first:
            feed = {name: np.ascontiguousarray(x.swapaxes(0, 1)) for name, x in feed.items()}
        if self.lengths:
            feed["lengths"] = np.int32((steps - 3 * np.arange(batch)) % (steps + 1))
        return feed if self.constant_weights else feed | self.weights()
