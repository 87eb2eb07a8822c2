"""Small models whose outputs are their next inputs, and loops that feed them back."""

import numpy as np

from small_models import parse

VOCABULARY, HEADS, DEPTH = 50, 2, 16
WIDTH = HEADS * DEPTH
SLOTS = 12
"""Of the decoder whose cache has a fixed size."""

_PROJECT = """
    x = Gather(table, input_ids)
    q0 = MatMul(x, wq)
    q1 = Reshape(q0, split)
    q = Transpose<perm = [0, 2, 1, 3]>(q1)
    k0 = MatMul(x, wk)
    k1 = Reshape(k0, split)
    k = Transpose<perm = [0, 2, 1, 3]>(k1)
    v0 = MatMul(x, wv)
    v1 = Reshape(v0, split)
    v = Transpose<perm = [0, 2, 1, 3]>(v1)
"""
_ATTEND = """
    keys = Transpose<perm = [0, 1, 3, 2]>(present_key)
    scores = MatMul(q, keys)
    masked = Add(scores, bias)
    weights = Softmax<axis = -1>(masked)
    mixed = MatMul(weights, present_value)
    rows = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined = Reshape(rows, join)
    logits = MatMul(joined, head)
"""


def _weights(scale):
    random = np.random.default_rng(0)
    shapes = {"table": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
    shapes |= dict.fromkeys(("wq", "wk", "wv"), (WIDTH, WIDTH))
    weights = {k: (random.normal(size=s) / 3).astype(np.float32) for k, s in shapes.items()}
    weights["table"][-1] *= scale
    return weights | {
        "split": np.array([0, 0, HEADS, DEPTH]),
        "join": np.array([0, 0, WIDTH]),
        "zero": np.float32(0),
        "hidden": np.float32(-1e4),
    }


def appending_decoder(scale_of_last_token=1):
    """One attention layer, whose cache grows by Concat."""
    cache = f"float[batch, {HEADS}, past, {DEPTH}]"
    longer = cache.replace("past", "total")
    return parse(
        f"""decoder (int64[batch, tokens] input_ids, int64[batch, total] attention_mask,
                     {cache} past_key, {cache} past_value)
            => (float[batch, tokens, {VOCABULARY}] logits,
                {longer} present_key, {longer} present_value) {{
            {_PROJECT}
            present_key = Concat<axis = 2>(past_key, k)
            present_value = Concat<axis = 2>(past_value, v)
            seen = Cast<to = 9>(attention_mask)
            flat = Where(seen, zero, hidden)
            bias = Unsqueeze(flat, inner)
            {_ATTEND}
        }}""",
        inner=np.array([1, 2]),
        **_weights(scale_of_last_token),
    )


def scattering_decoder():
    """The same with a cache of a fixed size, written as PyTorch exports `index_copy`."""
    cache = f"float[batch, {HEADS}, {SLOTS}, {DEPTH}]"
    update = """
        {0}_slots = Transpose<perm = [2, 1, 0, 3]>(past_{0})
        {0}_new = Transpose<perm = [2, 1, 0, 3]>({1})
        {0}_filled = ScatterND({0}_slots, where, {0}_new)
        present_{0} = Transpose<perm = [2, 1, 0, 3]>({0}_filled)
    """
    return parse(
        f"""decoder (int64[batch, tokens] input_ids, int64[tokens] cache_position,
                     {cache} past_key, {cache} past_value)
            => (float[batch, tokens, {VOCABULARY}] logits,
                {cache} present_key, {cache} present_value) {{
            {_PROJECT}
            where = Unsqueeze(cache_position, last)
            {update.format("key", "k")}
            {update.format("value", "v")}
            seen = LessOrEqual(slots, where)
            bias = Where(seen, zero, hidden)
            {_ATTEND}
        }}""",
        last=np.array([1]),
        slots=np.arange(SLOTS),
        **_weights(1),
    )


def recurrent():
    random = np.random.default_rng(0)
    return parse(
        """stream (float[steps, batch, 3] x, float[1, batch, 4] h0, float[1, batch, 4] c0)
            => (float[steps, 1, batch, 4] y, float[1, batch, 4] hn, float[1, batch, 4] cn) {
            y, hn, cn = LSTM<hidden_size = 4>(x, w, r, , , h0, c0)
        }""",
        w=random.normal(size=(1, 16, 3)).astype(np.float32),
        r=random.normal(size=(1, 16, 4)).astype(np.float32),
    )


def calls(kind, lengths, batch=2, start=0):
    """The inputs of calls with these numbers of new tokens, and no state."""
    random = np.random.default_rng(start)
    for length in lengths:
        ids = random.integers(VOCABULARY - 1, size=(batch, length))
        if kind == "appending":
            yield {"input_ids": ids, "attention_mask": np.ones((batch, start + length), np.int64)}
        elif kind == "scattering":
            yield {"input_ids": ids, "cache_position": np.arange(start, start + length)}
        else:
            yield {"x": random.normal(size=(length, batch, 3)).astype(np.float32)}
        start += length


def first_state(kind, batch=2):
    if kind == "recurrent":
        return dict.fromkeys(("h0", "c0"), np.zeros((1, batch, 4), np.float32))
    shape = (batch, HEADS, SLOTS if kind == "scattering" else 0, DEPTH)
    return dict.fromkeys(("past_key", "past_value"), np.zeros(shape, np.float32))


MODELS = {"appending": appending_decoder, "scattering": scattering_decoder, "recurrent": recurrent}
FED_BACK = {"present_key": "past_key", "present_value": "past_value", "hn": "h0", "cn": "c0"}


def plain_loop(engine, sequence, state):
    """Return each call's first output, and the state after the last."""
    results = []
    for inputs in sequence:
        outputs = engine.run(inputs | state)
        state = {FED_BACK[name]: value for name, value in outputs.items() if name in FED_BACK}
        results.append(next(iter(outputs.values())))
    return results, state


def deep_decoder(layers=24):
    """Enough caches and kernels for the paths that only a real decoder takes."""
    inputs = "".join(f", float[batch, past, {WIDTH}] past_{k}" for k in range(layers))
    outputs = "".join(f", float[batch, total, {WIDTH}] present_{k}" for k in range(layers))
    body = "".join(
        f"""present_{k} = Concat<axis = 1>(past_{k}, x{k})
            mean{k} = ReduceMean<axes = [1]>(present_{k})
            product{k} = MatMul(mean{k}, wq)
            sum{k} = Add(x{k}, product{k})
            x{k + 1} = Tanh(sum{k})
        """
        for k in range(layers)
    )
    token = f"float[batch, tokens, {WIDTH}]"
    graph = f"deep ({token} x0 {inputs}) => ({token} x{layers} {outputs}) {{ {body} }}"
    return parse(graph, wq=_weights(1)["wq"] / 4)
