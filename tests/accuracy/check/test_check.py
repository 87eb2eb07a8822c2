import math

import numpy as np
import pytest
from accuracy_graphs import (
    Net,
    all_tensors,
    image_network,
    noise,
    overflowing,
    transformer,
    with_trouble,
)
from onnx import helper
from planted_faults import FAULTS


def doubling():
    net = Net(x=[2, 4])
    return net.model(net.add("Mul", "y", "x", 2.0))


X = np.arange(1, 9, dtype=np.float32).reshape(2, 4)


def judge(command, y, *flags, status):
    return command(
        "check", doubling(), "--inputs", {"x": X}, "--against", {"y": y}, *flags, status=status
    )


def test_each_figure_is_as_defined(command):
    exact = 2 * X.astype(np.float64)
    got = exact.copy()
    got[0, 1] += 0.5
    got[1, 2] -= 0.0625
    y = judge(command, got, status=1)["outputs"]["y"]
    assert y["error"] == 0.5 / 16
    assert y["max_absolute"] == 0.5
    assert y["mean_absolute"] == 0.5625 / 8
    assert y["max_relative"] == 0.5 / 4
    assert y["l2_error"] == pytest.approx(np.linalg.norm(got - exact) / np.linalg.norm(exact))
    cosine = np.vdot(got, exact) / np.linalg.norm(got) / np.linalg.norm(exact)
    assert y["cosine"] == pytest.approx(cosine, abs=1e-14)
    assert y["worst"] == {"index": [0, 1], "got": 4.5, "exact": 4}
    assert y["worst_channel"] == 1
    assert (y["share_past"]["0.001"], y["share_past"]["0.01"], y["share_past"]["0.1"]) == (
        0.25,
        0.125,
        0,
    )
    assert y["histogram"]["counts"] == [6, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--tolerance 0.032", 0),
        ("--tolerance 0.031", 1),
        ("--atol 0.5", 0),
        ("--atol 0.49", 1),
        ("--rtol 0.125", 0),
        ("--rtol 0.12", 1),
        ("--atol 0.3 --rtol 0.05", 0),
        ("--atol 0.1 --atol y:0.5", 0),
        ("--tolerance 1 --tolerance y:0.01", 1),
        ("--tolerance 1 --atol 0.1", 1),
    ],
)
def test_limits_set_the_verdict(command, flags, status):
    got = 2 * X
    got[0, 1] += 0.5
    assert judge(command, got, *flags.split(), status=status)["passed"] == (status == 0)


@pytest.mark.parametrize(("value", "field"), [(math.nan, "nan_count"), (math.inf, "inf_count")])
def test_a_value_that_is_not_finite_fails_any_limit(command, value, field):
    got = 2 * X
    got[1, 3] = value
    y = judge(command, got, "--tolerance", "1e30", "--atol", "1e30", status=1)["outputs"]["y"]
    assert y[field] == 1
    assert y["worst"]["index"] == [1, 3]


def test_values_that_are_exactly_not_finite_pass(command, device):
    net = Net(x=[3])
    model = net.model(net.add("Log", "y", "x"))
    report = command("check", model, "--device", device, "--inputs", {"x": np.float32([-1, 0, 2])})
    assert (report["outputs"]["y"]["exact_nan_count"], report["outputs"]["y"]["inf_count"]) == (
        1,
        1,
    )


def test_a_wrong_shape_fails(command):
    assert "4x2" in judge(command, (2 * X).reshape(4, 2), status=1)["outputs"]["y"]["verdict"]


def test_any_error_fails_where_the_exact_result_is_all_zero(command):
    zeros = np.zeros_like(X)
    command("check", doubling(), "--inputs", {"x": zeros}, "--against", {"y": zeros})
    command(
        "check", doubling(), "--inputs", {"x": zeros}, "--against", {"y": zeros + 1e-9}, status=1
    )


def test_the_floor_follows_the_precision(command):
    feed = {"x": noise(2, 4)}
    flags = [
        "--inputs",
        feed,
        "--against",
        {"y": (2 * feed["x"]).astype(np.float16).astype(np.float32)},
    ]
    command("check", doubling(), *flags, status=1)
    floor = command("check", doubling(), *flags, "--precision", "fp16")["outputs"]["y"]["floor"]
    assert 2**-12 < floor <= 2**-11


def test_the_floor_does_not_excuse_overflow(command, device):
    flags = ["--device", device, "--precision", "fp16", "--overflow", "off"]
    report = command("check", with_trouble(overflowing), *flags, status=1)
    assert not report["passed"]


def test_the_nearer_of_two_runtimes_is_named(command):
    far, near = command.file({"y": 2 * X + 1e-2}), command.file({"y": 2 * X + 1e-3})
    for name in "check", "explain":
        report = command(
            name, doubling(), "--inputs", {"x": X}, "--against", far, "--against", near, status=1
        )
        assert (report["nearest"], report["others"][0]["subject"]) == (str(near), str(near))


def test_a_saved_run_may_hold_its_inputs(command):
    assert command("check", doubling(), "--against", {"x": X, "y": 2 * X})["passed"]


def test_polygraphy_files_are_judged_in_every_iteration(command):
    import plumb

    inputs, outputs = command.folder / "in.json", command.folder / "out.json"
    plumb.write_inputs(inputs, [{"x": X}, {"x": -X}])
    plumb.write_outputs(outputs, [{"y": 2 * X}, {"y": 2 * X}])
    report = command("check", doubling(), "--inputs", inputs, "--against", outputs, status=1)
    assert [case["passed"] for case in report["cases"]] == [True, False]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--inputs", {"x": X}, "--against", {"yy": X}], "none of the model's tensors"),
        (["--tolerance", "z:1"], "no such output"),
        (["--atol", "much"], "must be a number"),
        (["--rtol", "y:-1"], "not negative"),
    ],
)
def test_bad_requests_are_refused(command, flags, message):
    assert message in command.text("check", doubling(), *flags, status=2).stderr


def test_the_sweep_covers_corners_buckets_and_odd_sizes(command, device):
    profile = ["--min-shapes", "x:1x2x32", "--opt-shapes", "x:2x16x32", "--max-shapes", "x:4x40x32"]
    report = command("check", transformer(), "--device", device, *profile)
    sizes = {tuple(case["shapes"]["x"][:2]) for case in report["cases"]}
    assert report["shapes_checked"] == len(sizes)
    assert {(1, 2), (1, 40), (4, 2), (4, 40), (2, 16)} <= sizes
    assert {(tokens - 1).bit_length() for _, tokens in sizes} == {1, 2, 3, 4, 5, 6}
    assert any(batch == 3 and tokens % 2 == 1 for batch, tokens in sizes)
    assert all(1 <= batch <= 4 and 2 <= tokens <= 40 for batch, tokens in sizes)


def test_the_sweep_finds_a_fault_at_one_size(command):
    fault = next(fault for fault in FAULTS if fault.name == "only_at_batch_3")
    healthy, faulty = fault.models()
    report = command("check", faulty, "--reference-model", healthy, *fault.profile(), status=1)
    assert [case["shapes"]["x"][0] for case in report["cases"] if not case["passed"]] == [3]


def test_the_sweep_keeps_to_sizes_that_the_model_takes(command):
    net = Net(x=[1, 2, "height", 4])
    small = net.add("MaxPool", "small", "x", kernel_shape=[4, 1], strides=[4, 1])
    model = net.model(
        net.add("Add", "y", "x", net.add("Resize", "large", small, "", [1.0, 1.0, 4.0, 1.0]))
    )
    profile = [
        "--min-shapes",
        "x:1x2x4x4",
        "--opt-shapes",
        "x:1x2x16x4",
        "--max-shapes",
        "x:1x2x64x4",
    ]
    heights = {case["shapes"]["x"][2] for case in command("check", model, *profile)["cases"]}
    assert len(heights) > 3
    assert all(height % 4 == 0 for height in heights)


def test_given_inputs_are_swept_only_on_request(command):
    flags = [image_network(), "--inputs", {"x": noise(2, 3, 12, 12)}]
    assert command("check", *flags)["shapes_checked"] == 1
    assert command("check", *flags, "--sweep")["shapes_checked"] > 2


def picking():
    net = Net(x=[1, 4], table=[4, 3])
    net.add("TopK", "best", net.add("Exp", "scores", "x"), [2], more_outputs=["at"])
    return net.model("at", net.add("Gather", "rows", "table", "at"))


@pytest.mark.parametrize(
    ("picked", "rows", "status"),
    [
        ([3, 1], [3, 1], 0),
        ([3, 2], [3, 2], 0),
        ([3, 2], [3, 1], 1),
        ([3, 0], [3, 0], 1),
        ([3, 3], [3, 3], 1),
        ([1, 3], [1, 3], 1),
        ([3, 9], [3, 1], 1),
    ],
)
def test_only_near_equal_scores_may_change_places(command, picked, rows, status):
    feed = {"x": np.float32([[0.4, 0.5, 0.4999999, 0.9]]), "table": noise(4, 3)}
    saved = {"at": np.int64([picked]), "rows": feed["table"][[rows]]}
    report = command("check", picking(), "--inputs", feed, "--against", saved, status=status)
    if status == 0:
        assert report["cases"][0]["ties"] == (
            [] if picked == [3, 1] else [{"node": "best", "count": 1}]
        )


def test_choices_inside_an_fp16_engine_are_followed(command, device):
    """Rounding reorders the scores, and so changes float outputs by far more than the floor."""
    net = Net(x=[64, 32], table=[512, 3])
    scores = net.add("MatMul", "scores", "x", net.normal(32, 512))
    net.add("TopK", "best", scores, [100], more_outputs=["at"])
    model = net.model(net.add("Gather", "rows", "table", "at"))
    report = command(
        "check", model, "--device", device, "--precision", "fp16", "--tolerance", "2e-3"
    )
    assert report["cases"][0]["ties"][0]["node"] == "best"
    assert report["outputs"]["rows"]["error"] < 1e-3


def test_a_threshold_may_flip_only_at_its_edge(command):
    net = Net(x=[3])
    model = net.model(net.add("Greater", "y", net.add("Exp", "e", "x"), 2.0))
    feed = {"x": np.float32([0.1, np.log(2), 0.9])}
    for y, status in ([0, 0, 1], 0), ([0, 1, 1], 0), ([1, 1, 1], 1), ([0, 1, 0], 1):
        command("check", model, "--inputs", feed, "--against", {"y": np.bool_(y)}, status=status)


def test_the_text_report_shows_the_figures(command):
    feed = {"x": noise(1, 7, 32)}
    saved = {"y": all_tensors(transformer(), feed)["y"]}
    text = command.text("check", transformer(), "--inputs", feed, "--against", saved).stdout
    for words in "L2 error", "cosine", "worst element", "worst channel", "share past it", "Passed.":
        assert words in text


@pytest.mark.parametrize(
    ("rival", "picked", "status"), [(0.49999, [3, 1], 0), (0.3, [3, 1], 1), (0.49999, [0, 1], 1)]
)
def test_a_ranking_inside_an_if_may_change_only_where_rounding_can_change_it(
    command, rival, picked, status
):
    net = Net(x=[4])
    top = [helper.make_node("TopK", ["x", net.constant([2])], ["best", "inner"])]
    branch = helper.make_graph(top, "rank", [], [helper.make_empty_tensor_value_info("inner")])
    model = net.model(net.add("If", "at", np.array(True), then_branch=branch, else_branch=branch))
    # Rounded to a tie, the lower index wins; exactly, the higher one does.
    feed = {"x": np.float32([0.1, rival, 0.5, 0.9])}
    saved = {"at": np.int64(picked)}
    command(
        "check", model, "--inputs", feed, "--against", saved, "--precision", "fp16", status=status
    )
