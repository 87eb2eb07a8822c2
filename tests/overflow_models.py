"""Models whose inputs and outputs fit in fp16, and whose inner values may not."""

import numpy as np

import plumb
from small_models import parse


def normal(*shape, scale=1.0, seed=0):
    return (scale * np.random.default_rng(seed).normal(size=shape)).astype(np.float32)


UP, DOWN = normal(16, 16, scale=100), normal(16, 16, scale=1e-3, seed=1)
SMALL, LARGE = normal(4, 16, seed=2), normal(4, 16, scale=1000, seed=3)


def up_and_down(dtype="float"):
    """`big` is about 400 times the input."""
    kind = np.float16 if dtype == "float16" else np.float32
    return parse(
        f"""f ({dtype}[N, 16] x) => ({dtype}[N, 16] y) {{
            big = MatMul(x, up) y = MatMul(big, down)
        }}""",
        up=UP.astype(kind),
        down=DOWN.astype(kind),
    )


def residual_stream(layers, grows_at):
    """A pre-norm stack, one of whose layers adds values of over 1e5 to the stream."""
    lines, weights = [], {"gain": np.ones(16, np.float32)}
    for k in range(layers):
        weights[f"w{k}"] = normal(16, 16, scale=2 if k == grows_at else 0.25, seed=k)
        weights[f"v{k}"] = normal(16, 16, scale=1.5e4 if k == grows_at else 1, seed=100 + k)
        lines.append(
            f"""unit{k} = LayerNormalization(stream{k}, gain) wide{k} = MatMul(unit{k}, w{k})
            active{k} = Relu(wide{k}) branch{k} = MatMul(active{k}, v{k})
            stream{k + 1} = Add(stream{k}, branch{k})"""
        )
    return parse(
        f"""f (float[4, 16] stream0) => (float[4, 16] y) {{
            {" ".join(lines)} y = LayerNormalization(stream{layers}, gain)
        }}""",
        **weights,
    )


def error(engine, inputs, outputs=None):
    """Of the output `y`, against the float64 reference."""
    exact = plumb.build(engine.model, device="reference").run(inputs)["y"]
    got = (outputs or engine.run(inputs))["y"]
    return np.abs(got - exact).max() / np.abs(exact).max()


def products_in_fp32(engine):
    return sum(k.kind == "matmul" and k.precision == "fp32" for k in engine.inspect().kernels)


class Messages(plumb.Monitor):
    """Keeps the warnings and the notes."""

    def __init__(self):
        self.warnings, self.notes = [], []

    def log(self, level, message):
        if level != "verbose":
            (self.warnings if level == "warning" else self.notes).append(message)
