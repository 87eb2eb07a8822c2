"""One layer of a Llama-style decoder with its cache, spelled as PyTorch exports it."""

from dataclasses import dataclass

import numpy as np

from small_models import parse

_ROTATE = """
    {x}_low, {x}_high = Split <axis = 3> ({x})
    {x}_negated = Neg({x}_high)
    {x}_turned = Concat <axis = 3> ({x}_negated, {x}_low)
    {x}_cos = Mul({x}, cos)
    {x}_sin = Mul({x}_turned, sin)
    {x}_rotated = Add({x}_cos, {x}_sin)"""

_RMS_NORM = """
    {y}_squares = Mul({x}, {x})
    {y}_mean = ReduceMean <axes = [2]> ({y}_squares)
    {y}_padded = Add({y}_mean, epsilon)
    {y}_root = Sqrt({y}_padded)
    {y}_unit = Div({x}, {y}_root)
    {y} = Mul({y}_unit, gain)"""

_LAYER_NORM = "{y} = LayerNormalization({x}, gain, shift)"

_PROJECT = """
    {y}_product = MatMul(normed, w{y})
    {y}_biased = Add({y}_product, b{y})
    {y}_split = Reshape({y}_biased, into_heads)
    {y} = Transpose <perm = [0, 2, 1, 3]> ({y}_split)"""

_CACHE = """
    present_{x} = Concat <axis = 2> (past_{x}, {new})
    {x}_grouped = Unsqueeze(present_{x}, group_axis)
    {x}_repeated = Expand({x}_grouped, group)
    {x}_all = Reshape({x}_repeated, all_heads)"""


@dataclass(frozen=True)
class Decoder:
    width: int = 136
    heads: int = 6
    key_heads: int = 2
    head: int = 32
    inner: int = 200
    centred: bool = False

    def __str__(self):
        return f"{self.width}-{self.heads}x{self.head}-{self.inner}"

    def constants(self):
        random = np.random.default_rng(2)
        queries, keys = self.heads * self.head, self.key_heads * self.head
        matrices = {
            "wq": (self.width, queries),
            "wk": (self.width, keys),
            "wv": (self.width, keys),
            "wo": (queries, self.width),
            "wgate": (self.width, self.inner),
            "wup": (self.width, self.inner),
            "wdown": (self.inner, self.width),
        }
        vectors = {"bq": queries, "bk": keys, "bv": keys, "gain": self.width, "shift": self.width}
        values = {name: random.normal(0, s[0] ** -0.5, s) for name, s in matrices.items()}
        values |= {name: random.uniform(0.5, 1.5, size) for name, size in vectors.items()}
        values |= {"epsilon": 1e-6, "factor": self.head**-0.25}
        integers = {
            "into_heads": [0, 0, -1, self.head],
            "from_heads": [0, 0, queries],
            "group_axis": [2],
            "group": [1, 1, self.heads // self.key_heads, 1, 1],
            "all_heads": [0, self.heads, -1, self.head],
        }
        return {name: np.asarray(x, np.float32) for name, x in values.items()} | {
            name: np.int64(x) for name, x in integers.items()
        }

    def model(self, **replaced):
        norm = _LAYER_NORM if self.centred else _RMS_NORM
        cache = f"float[n, {self.key_heads}, past, {self.head}]"
        return parse(
            f"""g (float[n, new, {self.width}] x, float[new, {self.head}] cos,
                   float[new, {self.head}] sin, float[n, 1, new, total] mask,
                   {cache} past_k, {cache} past_v)
                => (float[] y, float[] present_k, float[] present_v) {{
                {norm.format(x="x", y="normed")}
                {"".join(_PROJECT.format(y=name) for name in "qkv")}
                {_ROTATE.format(x="q")} {_ROTATE.format(x="k")}
                {_CACHE.format(x="k", new="k_rotated")} {_CACHE.format(x="v", new="v")}
                k_columns = Transpose <perm = [0, 1, 3, 2]> (k_all)
                q_scaled = Mul(q_rotated, factor)
                k_scaled = Mul(k_columns, factor)
                scores = MatMul(q_scaled, k_scaled)
                masked = Add(scores, mask)
                weights = Softmax(masked)
                mixed = MatMul(weights, v_all)
                by_token = Transpose <perm = [0, 2, 1, 3]> (mixed)
                joined = Reshape(by_token, from_heads)
                attended = MatMul(joined, wo)
                stream = Add(x, attended)
                {norm.format(x="stream", y="again")}
                gate = MatMul(again, wgate)
                opening = Sigmoid(gate)
                silu = Mul(gate, opening)
                up = MatMul(again, wup)
                gated = Mul(silu, up)
                down = MatMul(gated, wdown)
                y = Add(stream, down)
            }}""",
            **self.constants() | replaced,
        )

    def inputs(self, batch, new, past):
        """Sample k is padded on the left by k thirds of the cache."""
        random = np.random.default_rng(batch + new + past)
        angles = random.uniform(0, 6, (new, self.head))
        key, query = np.arange(past + new), past + np.arange(new)[:, None]
        padding = (np.arange(batch) % 3 * past // 3)[:, None, None, None]
        feed = {
            "x": random.normal(size=(batch, new, self.width)),
            "cos": np.cos(angles),
            "sin": np.sin(angles),
            "mask": np.where((key <= query) & (key >= padding), 0, -np.inf),
            "past_k": random.normal(size=(batch, self.key_heads, past, self.head)),
            "past_v": random.normal(size=(batch, self.key_heads, past, self.head)),
        }
        return {name: np.float32(x) for name, x in feed.items()}
