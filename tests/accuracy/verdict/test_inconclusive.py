"""A check that shows nothing is no pass, and says what to do."""

import numpy as np
import pytest

import plumb
from small_models import parse


def normal(*shape, scale=1.0):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(np.float32)


def detector(ending="y = Identity(found)", **constants):
    """Seeded scores are all far under the threshold."""
    return parse(
        f"""f (float[1, 50, 4] boxes, float[1, 2, 50] logits) => (y) {{
            shifted = Add(logits, bias) scores = Sigmoid(shifted)
            found = NonMaxSuppression(boxes, scores, most, overlap, least)
            {ending}
        }}""",
        bias=np.float32(-30),
        most=np.int64([10]),
        overlap=np.float32([0.5]),
        least=np.float32([0.25]),
        **constants,
    )


def cancelling(size):
    """The difference of two products that are `size` times as large as it is."""
    w = normal(32, 32, scale=size)
    return parse(
        "f (float[64, 32] x) => (y) { a = MatMul(x, u) b = MatMul(x, w) y = Sub(a, b) }",
        u=w + normal(32, 32, 1)[..., 0],
        w=w,
    )


@pytest.mark.parametrize("limit", [[], ["--tolerance", "1e-3"]])
def test_an_empty_output_from_seeded_data_is_inconclusive(command, limit):
    report = command("check", detector(), *limit, status=1)
    assert (report["verdict"], report["passed"]) == ("inconclusive", False)
    assert report["outputs"]["y"]["inconclusive"] == "empty_output"
    assert "--inputs" in command.text("check", detector(), status=1).stdout.splitlines()[-1]
    assert command("explain", detector(), status=1)["verdict"] == "inconclusive"


def test_an_output_of_nothing_but_padding_is_inconclusive():
    ending = "padded = Concat<axis = 0>(found, padding) y = Slice(padded, zero, most)"
    model = detector(ending, padding=np.full((10, 3), -1), zero=np.int64([0]))
    assert plumb.check(model).outputs["y"].inconclusive == "empty_output"


def test_an_empty_output_is_the_right_answer_to_given_inputs():
    feed = {"boxes": normal(1, 50, 4), "logits": normal(1, 2, 50)}
    assert plumb.check(detector(), feed).verdict == "passed"


def test_a_corner_with_an_empty_output_does_not_spoil_a_sweep():
    text = "f (float[N] x) => (y) { y = Slice(x, one, end) }"
    model = parse(text, one=np.int64([1]), end=np.int64([99]))
    report = plumb.check(model, min_shapes="x:1", opt_shapes="x:4", max_shapes="x:8")
    assert report.verdict == "passed"
    assert [case.shapes["x"] for case in report.cases if case.verdict == "inconclusive"] == [[1]]


def test_a_reference_of_nans_is_inconclusive():
    text = "f (float[8, 16] x) => (y) { l = Log(x) y = MatMul(l, w) }"
    report = plumb.check(parse(text, w=normal(16, 4)), {"x": -np.abs(normal(8, 16))})
    assert (report.verdict, report.outputs["y"].inconclusive) == ("inconclusive", "high_floor")


def test_a_floor_that_any_result_would_meet_is_inconclusive():
    model, feed = cancelling(2000), {"x": normal(64, 32)}
    near = {"y": plumb.run(model, feed)["y"] * 1.03}
    report = plumb.check(model, feed, against=near, precision="fp16")
    assert (report.verdict, report.outputs["y"].inconclusive) == ("inconclusive", "high_floor")
    assert "--tolerance" in report.outputs["y"].verdict
    assert plumb.check(model, feed, against=near, precision="fp16", tolerance=0.05).passed


def test_a_result_within_a_few_roundings_needs_no_floor():
    model, feed = cancelling(2000), {"x": normal(64, 32)}
    assert plumb.check(model, feed, against=plumb.run(model, feed), precision="fp16").passed


def test_a_build_to_a_tolerance_warns_that_it_measured_nothing(caplog):
    plumb.build(detector(), precision="fp16", tolerance=1e-3)
    assert "nothing was compared" in caplog.text


def test_a_large_error_that_the_precision_explains_is_inconclusive(device):
    options = {"precision": "fp16", "device": device}
    report = plumb.check(cancelling(400), **options)
    assert (report.verdict, report.outputs["y"].inconclusive) == ("inconclusive", "large_error")
    assert not report
    assert plumb.check(cancelling(400), tolerance=0.5, **options).verdict == "passed"
    assert plumb.check(cancelling(400), tolerance=0.01, **options).verdict == "failed"


def test_explain_cures_a_large_error_and_reduce_cuts_it_out(device):
    options = {"precision": "fp16", "device": device}
    report = plumb.explain(cancelling(400), **options)
    assert (report.verdict, report.cause) == ("inconclusive", "cancellation")
    assert plumb.check(cancelling(400), **options | report.cure.keywords).verdict == "passed"
    assert plumb.reduce(cancelling(400), **options).failed


def test_scores_that_the_precision_ruins_beside_boxes_do_not_pass():
    w = normal(32, 32, scale=3000)
    model = parse(
        """f (float[64, 32] x) => (y) {
            a = MatMul(x, u) b = MatMul(x, w) d = Sub(a, b) scores = Mul(d, small)
            boxes = MatMul(x, large) y = Concat<axis = 1>(boxes, scores)
        }""",
        u=w + normal(32, 32, 1)[..., 0],
        w=w,
        small=np.float32(0.01),
        large=normal(32, 4, scale=100),
    )
    assert plumb.check(model, precision="fp16").verdict == "inconclusive"
    assert plumb.check(model, precision="fp16", tolerance=1e-2).verdict == "failed"


def test_labels_that_the_precision_picks_do_not_pass():
    w = normal(32, 32, scale=2000)
    model = parse(
        """f (float[64, 32] x) => (y) {
            a = MatMul(x, u) b = MatMul(x, w) d = Sub(a, b) y = ArgMax<axis = 1>(d)
        }""",
        u=w + normal(32, 32, 1)[..., 0],
        w=w,
    )
    assert plumb.check(model, precision="fp16").verdict == "inconclusive"


def test_of_several_runs_the_worst_verdict_counts(command):
    model, feed = cancelling(2000), {"x": normal(64, 32)}
    right = plumb.run(model, feed)
    flags = [model, "--inputs", feed, "--precision", "fp16", "--against", right]
    flags += ["--against", {"y": right["y"] * 1.03}]
    assert command("check", *flags, status=1)["verdict"] == "inconclusive"
    wrong = {"y": right["y"] * np.nan}
    assert command("check", *flags, "--against", wrong, status=1)["verdict"] == "failed"


def test_a_saved_empty_output_from_seeded_data_is_inconclusive(command):
    saved = {"y": np.zeros((0, 3), np.int64)}
    for name in ("check", "explain"):
        assert command(name, detector(), "--against", saved, status=1)["verdict"] == "inconclusive"
    assert plumb.check(detector(), against=saved).verdict == "inconclusive"
    feed = {"boxes": normal(1, 50, 4), "logits": normal(1, 2, 50)}
    assert plumb.check(detector(), feed, against=saved).verdict == "passed"
