import numpy as np
import pytest
from accuracy_graphs import (
    cancelling,
    far_from_zero,
    noise,
    overflowing,
    underflowing,
    with_trouble,
)


def build(command, model, tolerance, *flags, sets=3, status=0):
    engine = command.folder / "model.plumb"
    inputs = [
        word for seed in range(sets) for word in ("--inputs", {"x": noise(64, 32, seed=seed)})
    ]
    arguments = ["-o", engine, "--precision", "fp16", "--tolerance", tolerance, *inputs, *flags]
    return engine, command("build", model, *arguments, status=status)


def fresh_error(command, *target):
    report = command(
        "check",
        *target,
        "--inputs",
        {"x": noise(64, 32, seed=99)},
        "--tolerance",
        "1e30",
        status=None,
    )
    return report["outputs"]["after2_tanh"]["error"]


@pytest.mark.parametrize(
    ("trouble", "needed"),
    [
        (cancelling, {"left", "right"}),
        (far_from_zero, {"shifted"}),
        (overflowing, {"shrink"}),
        (underflowing, {"grow"}),
    ],
)
def test_only_the_troubled_block_is_kept_wide(command, any_plan, trouble, needed):
    model = with_trouble(trouble)
    plain = ["--device", any_plan, "--precision", "fp16", "--overflow", "off"]
    assert fresh_error(command, model, *plain) > 2e-2
    engine, report = build(command, model, 5e-3, "--device", any_plan)
    assert report["met"]
    assert (report["search_inputs"], report["validation_inputs"]) == (2, 1)
    assert max(report["error"], report["validation_error"]) <= 5e-3
    assert fresh_error(command, engine, "--overflow", "error") <= 1.5 * 5e-3
    wide = {node for group in report["widened"] for node in group["nodes"]}
    assert needed <= wide
    assert not {"before0", "before1", "after1", "after2"} & wide
    precisions = {
        node: k["precision"] for k in command("inspect", engine)["kernels"] for node in k["sources"]
    }
    assert (precisions["before1"], precisions["after1"]) == ("fp16", "fp16")


def test_a_third_of_plain_rounding_is_reached(command, device):
    model = with_trouble(lambda net, x: x)
    tolerance = fresh_error(command, model, "--device", device, "--precision", "fp16") / 3
    engine, report = build(command, model, tolerance, "--device", device)
    assert report["met"]
    assert fresh_error(command, engine) <= 1.5 * tolerance


def test_nothing_is_widened_without_need(command):
    _, report = build(command, with_trouble(lambda net, x: x), 0.1, sets=1)
    assert (report["widened"], report["builds"], report["validation_error"]) == ([], 1, None)


def test_a_tolerance_that_fp32_misses_fails_and_saves_nothing(command):
    engine, report = build(command, with_trouble(cancelling), 1e-9, status=1)
    assert not report["met"]
    assert 1e-9 < report["error"] < 1e-3
    assert not engine.exists()


def test_a_miss_on_the_held_out_inputs_is_not_passed(command):
    """Only the last set of inputs is large enough to overflow."""
    model = with_trouble(
        lambda net, x: net.add(
            "Add",
            "both",
            x,
            net.add(
                "MatMul",
                "back",
                net.add(
                    "Relu", "large", net.add("MatMul", "grow", "x", net.normal(32, 32, scale=50.0))
                ),
                net.normal(32, 32, scale=1e-3),
            ),
        )
    )
    last = {"x": noise(64, 32) * np.float32(200)}
    engine, report = build(command, model, 0.05, "--inputs", last, sets=2)
    assert report["initial_error"] <= 0.05
    assert (report["search_inputs"], report["validation_error"]) == (3, None)
    assert 0 < report["widened_work"] < 0.5
    command("check", engine, "--inputs", last, "--tolerance", 0.05)


@pytest.mark.parametrize("plan", ["cpu:gpu-plan", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_wide_products_go_back_to_the_tensor_cores_where_that_is_enough(command, plan):
    engine, report = build(command, with_trouble(cancelling), 5e-3, "--device", plan)
    chosen = {node: group["precision"] for group in report["widened"] for node in group["nodes"]}
    assert (chosen["left"], chosen["right"]) == ("fp16x3", "fp16x3")
    assert "split-product" in {
        rewrite["rule"] for rewrite in command("inspect", engine)["rewrites"]
    }
