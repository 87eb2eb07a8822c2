"""A convolution on Hopper reads its input where it lies, and does light work on it as it loads."""

import numpy as np
import pytest

import plumb
from small_models import parse

SAME = "Conv <pads = [1, 1, 1, 1]>"
DENSE_BLOCK = f"""
    b = {SAME} (a, w32)
    ab = Concat <axis = 1> (a, b)
    scaled = BatchNormalization(ab, g64, s64, s64, g64)
    given = Relu(scaled)
    inner = Conv(given, p64)
    c = {SAME} (inner, w32)
    abc = Concat <axis = 1> (a, b, c)
    again = BatchNormalization(abc, g96, s96, s96, g96)
    last = Relu(again)
    y = Conv(last, p96)"""
BLOCKS = {
    # Each has the rule that it needs, and how many kernels that saves.
    "dense_block": (DENSE_BLOCK, "fuse-prologue", 2),
    "instance_norm": (
        f"""scaled = InstanceNormalization(a, g32, s32)
            given = LeakyRelu(scaled)
            inner = {SAME} (given, w32)
            y = Relu(inner)""",
        "fuse-prologue",
        1,
    ),
    "two_readers": (
        f"""scaled = InstanceNormalization(a, g32, s32)
            given = Relu(scaled)
            inner = {SAME} (given, w32)
            y = Add(inner, given)""",
        "fuse-prologue",
        0,
    ),
    "split": (
        f"""left, given = Split <axis = 1> (a)
            inner = {SAME} (given, w16)
            b = Add(inner, given)
            all = Concat <axis = 1> (left, given, b, b)
            y = Conv(all, p64)""",
        "split-in-place",
        1,
    ),
    "growing_in_front": (
        f"""b = {SAME} (a, w32)
            given = Concat <axis = 1> (b, a)
            inner = Conv(given, p64)
            c = Relu(inner)
            all = Concat <axis = 1> (c, given)
            y = Conv(all, p96)""",
        "concat-in-place",
        2,
    ),
    "transposed": (
        """inner = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (a, up, s32)
            given = LeakyRelu(inner)
            y = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (given, w32)""",
        "split-in-place",
        1,
    ),
    "odd_channels": (
        """odd = Conv(a, to18)
           inner = Conv(odd, p18)
           given = Add(inner, odd)
           y = Conv(given, from18)""",
        "split-in-place",
        2,
    ),
}


def block(name, gain=1):
    random = np.random.default_rng(0)
    filters = {"w": (32, 8, 3), "w32": (32, 32, 3), "w16": (16, 16, 3), "p64": (32, 64, 1)}
    filters |= {"p96": (32, 96, 1), "to18": (18, 32, 1), "p18": (18, 18, 1), "from18": (32, 18, 1)}
    filters["up"] = (32, 32, 4)
    weights = {k: random.normal(0, 0.1, (m, c, n, n)) for k, (m, c, n) in filters.items()}
    for channels in 32, 64, 96:
        weights[f"g{channels}"] = random.uniform(0.5, 2, channels) * gain
        weights[f"s{channels}"] = random.normal(0, 1, channels)
    return parse(
        f"""block (float[N, 8, H, W] x) => (float[N, 32, H, W] y) {{
            first = {SAME} (x, w)
            a = Relu(first)
            {BLOCKS[name][0]}
        }}""",
        **{k: v.astype(np.float32) for k, v in weights.items()},
    )


def only_prologues(node):
    return [f"tactic:{name}*@{node}" for name in ("wgmma-patch", "wgmma-im2col", "cudnn", "tiled")]


def assert_right(engine, taps=()):
    reference = plumb.build(engine.model, device="reference")
    for shapes in "x:3x8x19x21", "x:1x8x2x1":
        inputs = engine.sample_inputs(shapes)
        exact = reference.run(inputs, taps=taps)
        got = engine.run(inputs, taps=taps)
        for name, value in got.items():
            assert np.abs(value - exact[name]).max() <= 1e-2 * np.abs(exact[name]).max(), name
        assert np.array_equal(got["y"], engine.run(inputs)["y"])


@pytest.mark.parametrize("name", BLOCKS)
def test_kernels_that_only_prepare_an_input_are_spared(name):
    _, rule, saved = BLOCKS[name]
    engine = plumb.build(block(name), device="cpu:gpu-plan", precision="fp16")
    assert_right(engine, taps=["a", "given", "inner"])
    plain = plumb.build(engine.model, **vars(engine.options) | {"disable": [rule, "fuse-prologue"]})
    assert len(plain.inspect().kernels) - len(engine.inspect().kernels) == saved
    inputs = engine.sample_inputs("x:2x8x5x7")
    if rule != "concat-in-place":
        assert np.array_equal(engine.run(inputs)["y"], plain.run(inputs)["y"])


@pytest.mark.parametrize("device", ["cpu:gpu-plan", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mode", ["reflect", "edge"])
def test_a_margin_of_the_images_own_pixels_is_part_of_a_prologue(mode, device):
    random = np.random.default_rng(0)
    model = parse(
        f"""margin (float[2, 8, 19, 33] x) => (float[2, 8, H, W] y) {{
            a = Conv(x, first)
            b = InstanceNormalization(a, gain, gain)
            padded = Pad <mode = "{mode}"> (b, pads)
            y = Conv <strides = [1, 2]> (padded, second)
        }}""",
        first=random.normal(0, 1, (16, 8, 1, 1)).astype(np.float32),
        second=random.normal(0, 1, (8, 16, 3, 5)).astype(np.float32),
        gain=random.normal(0, 1, 16).astype(np.float32),
        pads=np.array([0, 0, 1, 2, 0, 0, 0, 2]),
    )
    engine = plumb.build(model, device=device, precision="fp16", disable=only_prologues("to_y"))
    assert any(one.rule == "fuse-prologue" for one in engine.inspect().rewrites)
    inputs = engine.sample_inputs()
    exact = plumb.build(model, device="reference").run(inputs)["y"]
    assert np.abs(engine.run(inputs)["y"] - exact).max() < 3e-3 * np.abs(exact).max()


def test_older_gpus_have_no_prologues():
    engine = plumb.build(
        block("dense_block"), device="cpu:gpu-plan", as_gpu="sm_86", precision="fp16"
    )
    assert not any(one.rule == "fuse-prologue" for one in engine.inspect().rewrites)


@pytest.mark.parametrize("device", ["cpu:gpu-plan", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_prologue_that_overflows_is_recovered(device):
    model = block("instance_norm", gain=3e4)
    assert_right(
        plumb.build(model, device=device, precision="fp16", disable=only_prologues("to_inner"))
    )


def test_explain_finds_a_fault_in_a_prologue():
    engine = plumb.build(block("dense_block", 1.1), device="cpu:gpu-plan", precision="fp16")
    result = plumb.explain(engine, shapes="x:1x8x5x5", reference_model=block("dense_block"))
    assert result.first_fault == "to_scaled"


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["dense_block", "split", "odd_channels"])
def test_a_gpu_applies_prologues(name):
    assert_right(plumb.build(block(name), device="cuda", precision="fp16"), taps=["inner"])


@pytest.mark.gpu
def test_other_tactics_run_a_prologue_ahead_of_themselves():
    model = block("split")
    assert_right(plumb.build(model, device="cuda", precision="fp16", disable=["tactic:wgmma*"]))
