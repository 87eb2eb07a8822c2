import numpy as np
import pytest
from accuracy_graphs import (
    Net,
    all_tensors,
    cancelling,
    far_from_zero,
    image_network,
    noise,
    overflowing,
    transformer,
    underflowing,
    with_trouble,
)
from planted_faults import FAULTS

import plumb
import small_models


@pytest.mark.parametrize(
    ("trouble", "limit", "cause", "node"),
    [
        (overflowing, [], "overflow", "huge"),
        (underflowing, [], "underflow", "tiny"),
        (cancelling, ["--tolerance", "5e-3"], "cancellation", "difference"),
        (far_from_zero, ["--tolerance", "5e-3"], "small_variance", "norm"),
    ],
)
def test_the_cause_is_named_and_the_printed_cure_works(
    command, any_plan, trouble, limit, cause, node
):
    flags = [with_trouble(trouble), "--device", any_plan, "--precision", "fp16", *limit]
    report = command("explain", *flags, status=1)
    assert report["cause"] == cause
    assert report["first_fault"] == node
    cure = report["cure"]["flags"]
    assert set(cure[::2]) == {"--node-precision"}
    flags += ["--overflow", "off"]
    command("check", *flags, status=1)
    assert (
        command("check", *flags, *cure)["outputs"]["after2_tanh"]["error"]
        == report["cure"]["error"]
    )


def test_plain_rounding_is_a_fault_only_past_the_users_limit(command, device):
    flags = [with_trouble(lambda net, x: x), "--device", device, "--precision", "fp16"]
    report = command("explain", *flags)
    assert (report["first_fault"], report["cause"]) == (None, "rounding")
    report = command("explain", *flags, "--tolerance", "1e-5", status=1)
    assert (report["cause"], report["cure"]["flags"]) == ("rounding", ["--precision", "fp32"])


def test_a_flipped_choice_is_named(command):
    net = Net(x=[1, 3])
    model = net.model(net.add("ArgMax", "pick", net.add("Exp", "scores", "x"), axis=1))
    flags = [
        "--inputs",
        {"x": np.float32([[0.5, 0.4999999, 0]])},
        "--against",
        {"pick": np.int64([[1]])},
    ]
    report = command("explain", model, *flags)
    assert (report["first_fault"], report["node"], report["cause"]) == (
        None,
        "pick",
        "flipped_choice",
    )


def test_own_error_is_apart_from_inherited_error_and_contributions_follow_the_gain(command):
    """Two layers err by 1%. The second's error is then diluted a hundredfold."""
    net = Net(x=[8])
    net.add("Neg", "first", "x")
    net.add("Mul", "second", "x", 0.01)
    model = net.model(net.add("Add", "y", "first", "second"))
    x = noise(8).astype(np.float64)
    first, second = -x * 1.01, x * np.float32(0.01) * 1.01
    saved = {"first": first, "second": second, "y": first + second}
    report = command("explain", model, "--inputs", {"x": noise(8)}, "--against", saved, status=1)
    own = [kernel["own_error"] for kernel in report["kernels"]]
    inherited = [kernel["inherited_error"] for kernel in report["kernels"]]
    added = [kernel["contribution"] for kernel in report["kernels"]]
    assert own == pytest.approx([0.01, 0.01, 0], abs=1e-9)
    assert inherited == pytest.approx([0, 0, 0.01], abs=1e-9)
    assert added == pytest.approx([0.01 / 0.99, 0.0001 / 0.99, 0], rel=0.02)
    assert (report["first_fault"], report["contributors"]) == ("first", [0, 1])


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        (
            "instance_norm_raised_epsilon",
            "small_variance",
            "epsilon 0.0001, but the model has 1e-05",
        ),
        ("tanh_for_erf", "wrong_kernel", "tanh form of GELU"),
    ],
)
def test_a_known_fault_is_recognised_from_the_outputs_alone(command, name, cause, words):
    fault = next(fault for fault in FAULTS if fault.name == name)
    healthy, faulty = fault.models()
    saved = {"y": all_tensors(faulty, fault.feed())["y"]}
    report = command("explain", healthy, "--inputs", fault.feed(), "--against", saved, status=1)
    assert (report["first_fault"], report["cause"]) == (fault.node, cause)
    assert words in report["detail"]


def test_a_one_pass_variance_is_recognised(command):
    net = Net(x=[16, 256])
    model = net.model(net.add("LayerNormalization", "y", "x", np.ones(256)))
    x = noise(16, 256) + np.float32(500)
    mean = x.mean(-1, keepdims=True)
    y = (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean)
    report = command("explain", model, "--inputs", {"x": x}, "--against", {"y": y}, status=1)
    assert report["cause"] == "small_variance"
    assert "times its deviation" in report["detail"]


def test_tf32_in_another_runtime_is_recognised(command):
    net = Net(x=[16, 64])
    weight = net.normal(64, 64).astype(np.float32)
    model, x = net.model(net.add("MatMul", "y", "x", weight)), noise(16, 64)
    y = x.astype(np.float16).astype(np.float32) @ weight.astype(np.float16).astype(np.float32)
    flags = ["--inputs", {"x": x}, "--against", {"y": y}]
    assert "in tf32" in command("explain", model, *flags, status=1)["detail"]
    command("explain", model, *flags, "--precision", "tf32")


def test_the_kernels_are_those_of_the_unchanged_engine(command, device):
    engine = command.folder / "model.plumb"
    command.text("build", image_network(), "-o", engine, "--device", device, "--precision", "fp16")
    shapes = ["--shapes", "x:2x3x12x12"]
    explained, inspected = (command(name, engine, *shapes) for name in ("explain", "inspect"))
    assert [k["sources"] for k in explained["kernels"]] == [
        k["sources"] for k in inspected["kernels"]
    ]
    assert any(len(k["sources"]) > 2 for k in explained["kernels"])
    assert (
        explained["outputs"]["y"]["error"]
        == command("check", engine, *shapes)["outputs"]["y"]["error"]
    )


def test_bisection_finds_the_one_rewrite(command, device):
    """Whole numbers are exact in fp16, until a batch norm is folded into the filter."""
    net = Net(x=[1, 8, 6, 6])
    y = net.add("Conv", "conv", "x", net.rng.integers(-3, 4, (8, 8, 3, 3)) * 1.0)
    net.add("BatchNormalization", "y", y, net.gain(8), net.normal(8), net.normal(8), net.gain(8))
    other = "x"
    for i in range(3):
        other = net.add("Relu", f"relu{i}", net.conv(f"other{i}", other, 8, 8))
    flags = [net.model("y", other), "--device", device, "--precision", "fp16"]
    rewrites = {rewrite["id"]: rewrite for rewrite in command("inspect", *flags)["rewrites"]}
    assert len(rewrites) > 3
    flags += ["--inputs", {"x": np.round(noise(1, 8, 6, 6))}, "--tolerance", "y:1e-5"]
    report = command("explain", *flags, "--bisect", status=1)
    assert {"conv", "y"} <= set(rewrites[report["culprit"]]["sources"])
    command("check", *flags, "--disable", report["culprit"])


def test_bisection_says_when_no_rewrite_is_to_blame(command):
    text = command.text(
        "explain", transformer(), "--precision", "fp16", "--tolerance", "1e-5", "--bisect", status=1
    ).stdout
    assert "no single rewrite or tactic is to blame" in text


def test_reduce_cuts_out_an_overflow(command, device):
    small = command.folder / "small.onnx"
    flags = ["--device", device, "--precision", "fp16"]
    report = command("reduce", with_trouble(overflowing), *flags, "-o", small)
    # Alone, 'huge' writes an fp32 output; it is its reader that cannot take the values.
    assert report["nodes"] == ["shrink"]
    flags += ["--overflow", "off"]
    command("check", small, *flags, "--inputs", small.with_suffix(".inputs.npz"), status=1)


def test_reduce_writes_nothing_for_a_healthy_model(command):
    small = command.folder / "small.onnx"
    assert not command("reduce", transformer(), "-o", small)["failed"]
    assert not small.exists()


def test_names_reach_the_terminal_without_control_characters(command):
    net = Net(x=[4])
    model = net.model(net.add("Exp", "\x1b[2Jy\x07", "x"))
    for name in "check", "explain":
        text = command.text(name, model, "--tolerance", "1e-12", status=1).stdout
        assert "[2Jy" in text
        assert not {"\x1b", "\x07"} & set(text)


def test_each_part_of_a_wide_split_is_judged_on_its_own_columns(any_plan):
    names = ", ".join(f"part{k}" for k in range(12))
    sums = " ".join(f"bent{k} = Softmax (part{k})" for k in range(12))
    model = small_models.parse(
        f"""wide (float[3, 90] x) => (float[3, 90] y) {{
        {names} = Split <axis = -1> (x, lengths)  {sums}
        y = Concat <axis = 1> ({names.replace("part", "bent")}) }}""",
        lengths=np.arange(2, 14),
    )
    report = plumb.explain(model, device=any_plan)
    judged = {kernel.tensor: kernel.own for kernel in report.kernels}
    assert report.first_fault is None
    assert all(judged[f"bent{k}"].error < 1e-6 for k in range(12))
