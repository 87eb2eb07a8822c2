"""Attention whose scores are too large for the reference to hold whole."""

import subprocess
import sys

import numpy as np
import pytest

import plumb
from small_models import parse, saved

# 3 × 2 × 1700 × 1700 scores are just over what is held whole, and the last block of rows is short.
TOKENS = 1700
FORMS = {
    "scaled and masked": """
        scaled = Mul(scores, half)
        masked = Add(bias, scaled)
        weights = Softmax(masked)""",
    "reshaped, with a guard against NaN": """
        shape = Shape(scores)
        flat = Reshape(scores, heads_as_batch)
        scaled = Div(flat, two)
        again = Reshape(scaled, shape)
        visible = Equal(bias, zero)
        masked = Where(visible, again, lowest)
        raw = Softmax <axis = 3> (masked)
        invalid = IsNaN(raw)
        weights = Where(invalid, zero, raw)""",
}


def attention(between, tokens=TOKENS):
    return parse(
        f"""f (float[3, 2, {tokens}, 2] q, float[3, 1, 2, {tokens}] k, float[2, {tokens}, 3] v,
               float[3, 1, 1, {tokens}] bias) => (float[3, 2, {tokens}, 3] y) {{
            scores = MatMul(q, k)
            {between}
            y = MatMul(weights, v)
        }}""",
        half=np.float32(0.5),
        two=np.float32(2),
        zero=np.float32(0),
        lowest=np.float32(-np.inf),
        heads_as_batch=np.array([-1, tokens, tokens]),
    )


def inputs_for(engine):
    inputs = engine.sample_inputs()
    inputs["bias"] = np.where(inputs["bias"] > 1, -np.inf, 0).astype(np.float32)
    return inputs


@pytest.mark.parametrize("form", FORMS)
def test_written_out_attention_in_blocks_equals_numpys(form):
    engine = plumb.build(attention(FORMS[form]), device="reference")
    inputs = inputs_for(engine)
    q, k, v, bias = (inputs[name].astype(np.float64) for name in ("q", "k", "v", "bias"))
    rows = [0, 47, 48, 1000, TOKENS - 1]
    powers = np.exp(q[:, :, rows] @ k / 2 + bias)
    expected = powers / powers.sum(-1, keepdims=True) @ v
    np.testing.assert_allclose(engine.run(inputs)["y"][:, :, rows], expected, atol=1e-13)


def test_a_softmax_across_the_rows_is_not_taken_in_blocks():
    engine = plumb.build(attention("weights = Softmax <axis = 2> (scores)"), device="reference")
    inputs = inputs_for(engine)
    # Each column of weights sums to 1, so the rows of the result sum to those of the values.
    total = np.broadcast_to(inputs["v"].sum(1, np.float64), (3, 2, 3))
    np.testing.assert_allclose(engine.run(inputs)["y"].sum(2), total, atol=1e-9)


def test_large_scores_can_still_be_tapped():
    engine = plumb.build(attention(FORMS["scaled and masked"]), device="reference")
    weights = engine.run(inputs_for(engine), taps=["weights"])["weights"]
    np.testing.assert_allclose(weights.sum(-1), 1)


@pytest.mark.slow
def test_check_of_long_attention_fits_in_a_quarter_of_its_scores(tmp_path):
    """The scores are 1.2 GB in float64, and each step from them to the weights would be as much."""
    path = saved(attention(FORMS["scaled and masked"], tokens=5000), tmp_path / "long.onnx")
    script = f"""
import pathlib, re, plumb
assert plumb.check({str(path)!r}, device="cpu", threads=2).passed
# Not ru_maxrss, which starts at the parent's peak.
status = pathlib.Path("/proc/self/status").read_text()
assert int(re.search("VmHWM:(.*)kB", status)[1]) < 300 << 10
"""
    subprocess.run([sys.executable, "-c", script], check=True)
