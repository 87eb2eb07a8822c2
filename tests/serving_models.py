"""Models for the tests of a server's life."""

import numpy as np

import small_models


def normal(*shape, scale=1.0):
    return np.float32(scale) * np.random.default_rng(shape).standard_normal(shape, np.float32)


WIDTH = 512
WEIGHTS = normal(WIDTH, WIDTH)


def product(weights=WEIGHTS):
    """Large enough at 64 rows to be shared among threads."""
    graph = f"g (float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{ y = MatMul(x, w) }}"
    return small_models.parse(graph, w=weights)


def resized_convolutions(layers, channels=128):
    """Each value of `scales` needs a variant, which folds the batch norms into new weights."""
    lines, constants = ["v0 = Resize(x, , scales)"], {}
    for k in range(layers):
        lines += [
            f"c{k} = Conv<pads = [1, 1, 1, 1]>(v{k}, w{k})",
            f"v{k + 1} = BatchNormalization(c{k}, norm, norm, norm, norm)",
        ]
        constants[f"w{k}"] = normal(channels, channels, 3, 3, scale=0.02 + k / 1000)
    return small_models.parse(
        f"""g (float[1, {channels}, H, W] x, float[4] scales) => (float[1, {channels}, P, Q] y) {{
            {" ".join(lines)}
            y = Relu(v{layers})
        }}""",
        norm=1 + normal(channels, scale=0.1),
        **constants,
    )


def resize_feed(variant, channels=128):
    return {"x": normal(1, channels, 4, 4), "scales": np.float32([1, 1, 1 + variant / 100, 1])}


def halving_loop():
    """Halves x until it is below 1, which an infinity never is."""
    return small_models.parse(
        """g (float[4] x) => (float[4] y) {
            y = Loop(, start, x) <
                body = b (int64 trip, bool go, float[4] value) => (bool more, float[4] next) {
                    next = Mul(value, half)
                    largest = ReduceMax<keepdims = 0>(next)
                    more = GreaterOrEqual(largest, one)
                }
            >
        }""",
        start=np.array(True),
        half=np.array(0.5, np.float32),
        one=np.array(1, np.float32),
    )


ENDLESS = {"x": np.full(4, np.inf, np.float32)}
FINITE = {"x": np.full(4, 6, np.float32)}


def differences():
    """Each output is the difference of two inputs, so their common offset cancels."""
    weights = np.eye(64, dtype=np.float32) - np.roll(np.eye(64, dtype=np.float32), 1, axis=0)
    return small_models.parse(
        "g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }", w=weights
    )


def readings(offset):
    """For differences(). As the offset drifts upwards, fp16 keeps less of what varies."""
    return {"x": normal(4, 64) + np.float32(offset)}
