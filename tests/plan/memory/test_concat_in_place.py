"""The parts of a convolution's concatenated input are written there by their own kernels."""

import numpy as np
import pytest

import plumb
from small_models import parse

CONV = "Conv <pads = [1, 1, 1, 1]>"
BLOCKS = {
    # Each has the channels of `joined`, and how many kernels only move data into it.
    "branches": ("joined = Concat <axis = 1> (a, b)", 32, 0),
    "twice": ("joined = Concat <axis = 1> (a, b, a)", 48, 0),
    "nested": ("inner = Concat <axis = 1> (b, a) joined = Concat <axis = 1> (a, inner)", 48, 0),
    "rows": ("joined = Concat <axis = 2> (a, b)", 16, 0),
    "samples": ("joined = Concat <axis = 0> (a, b)", 16, 0),
    "input": ("joined = Concat <axis = 1> (a, x, b)", 48, 1),
    "split": ("l, r = Split <axis = 1> (a) joined = Concat <axis = 1> (l, r, b)", 32, 0),
    "pooled": (
        "p = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (b)"
        "joined = Concat <axis = 1> (b, p)",
        32,
        0,
    ),
    "swapped": ("l, r = Split <axis = 1> (a) joined = Concat <axis = 1> (r, l, b)", 32, None),
    "unaligned": (f"c = {CONV} (b, wc) joined = Concat <axis = 1> (c, a, b)", 35, None),
    "across_a_host_step": (
        "sum = ReduceSum <keepdims = 0> (b) positive = Greater(sum, zero)"
        "c = If(positive) <then_branch = t () => (u) { u = Neg(b) },"
        "                  else_branch = e () => (v) { v = Abs(b) }>"
        f"d = {CONV} (c, wb) joined = Concat <axis = 1> (a, d)",
        32,
        1,
    ),
}


def block(name, gain=1):
    body, channels, _ = BLOCKS[name]
    random = np.random.default_rng(0)
    shapes = {"wa": (16, 16), "wb": (16, 16), "wc": (3, 16), "wy": (8, channels)}
    weights = {k: random.normal(0, 0.1, (*s, 3, 3)).astype(np.float32) for k, s in shapes.items()}
    weights["wb"] *= gain
    return parse(
        f"""block (float[N, 16, H, W] x) => (float[M, 8, K, W] y) {{
            first = {CONV} (x, wa)
            a = Relu(first)
            b = {CONV} (a, wb)
            {body}
            y = {CONV} (joined, wy)
        }}""",
        zero=np.float32(0),
        **weights,
    )


def assert_right(engine, tolerance, taps=()):
    reference = plumb.build(engine.model, device="reference")
    for shapes in "x:2x16x9x7", "x:1x16x1x1":
        inputs = engine.sample_inputs(shapes)
        exact = reference.run(inputs, taps=taps)
        for name, got in engine.run(inputs, taps=taps).items():
            assert np.abs(got - exact[name]).max() <= tolerance * np.abs(exact[name]).max(), name


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("plan", ["cpu", "cpu:gpu-plan"])
def test_parts_are_written_in_place_where_that_spares_a_copy(plan, name):
    engine = plumb.build(block(name), device=plan, precision="fp32" if plan == "cpu" else "fp16")
    assert_right(engine, 1e-5 if plan == "cpu" else 4e-3, taps=["a", "b", "joined"])
    report, copies = engine.inspect(), BLOCKS[name][2]
    assert any(one.rule == "concat-in-place" for one in report.rewrites) == (copies is not None)
    if copies is not None:
        copying = plumb.build(engine.model, **vars(engine.options) | {"disable": "concat-in-place"})
        assert len(report.kernels) == len(copying.inspect().kernels) - 1 + copies


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["twice", "input", "pooled"])
def test_a_gpu_writes_the_parts_in_place(name):
    assert_right(plumb.build(block(name), device="cuda", precision="fp16"), 4e-3)


@pytest.mark.gpu
def test_a_part_waits_for_the_part_that_it_reads():
    """In a graph, and on new inputs, since the last call's part would do for the same ones."""
    engine = plumb.build(block("branches"), device="cuda", opt_shapes="x:1x16x64x64")
    context = engine.create_context()
    for seed in range(6):
        inputs = engine.sample_inputs(seed=seed)
        launched_one_by_one = engine.create_context().run(inputs)
        np.testing.assert_array_equal(context.run(inputs)["y"], launched_one_by_one["y"])


def test_a_part_that_overflows_is_recovered():
    assert_right(plumb.build(block("branches", 1e5), device="cpu:gpu-plan", precision="fp16"), 4e-3)


def test_explain_finds_a_fault_in_a_part():
    engine = plumb.build(block("branches", 1.1), device="cpu")
    result = plumb.explain(engine, shapes="x:1x16x5x5", reference_model=block("branches"))
    assert result.first_fault == "to_b"
