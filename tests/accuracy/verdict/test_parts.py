"""Each part of an output is held to its own floor, so that large values hide nothing."""

import numpy as np
import pytest

import plumb
from small_models import parse


def normal(*shape, scale=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, scale, shape).astype(np.float32)


def detector(anchors, classes, ending="y = Identity(rows)", **constants):
    """Rows of four coordinates up to 640 and small scores, then `ending`."""
    model = parse(
        f"""f (float[{anchors}, 32] x) => (y) {{
            p = MatMul(x, wb) unit = Sigmoid(p) boxes = Mul(unit, side)
            q = MatMul(x, ws) logits = Add(q, bias) scores = Sigmoid(logits)
            rows = Concat<axis = 1>(boxes, scores)
            {ending}
        }}""",
        wb=normal(32, 4, scale=0.25),
        ws=normal(32, classes, scale=0.35),
        side=np.float32(640),
        bias=np.float32(-8),
        **constants,
    )
    return model, {"x": normal(anchors, 32)}


def verdicts(model, feed, results, **options):
    saved = [{"y": result} for result in results]
    report = plumb.check(model, [feed] * len(saved), against=saved, **options)
    return [case.verdict for case in report.cases]


LAYOUTS = {
    "rows": ("y = Identity(rows)", lambda rows: rows),
    "channels": ("y = Transpose(rows)", lambda rows: rows.T),
    "interleaved": ("y = Reshape(rows, flat)", lambda rows: rows.ravel()),
    "one_after_another": ("t = Transpose(rows) y = Reshape(t, flat)", lambda rows: rows.T.ravel()),
}


@pytest.mark.parametrize("limit", [{}, {"tolerance": 2e-3}], ids=["floor", "tolerance"])
@pytest.mark.parametrize(("anchors", "classes"), [(840, 80), (300, 1), (3, 2)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_do_not_hide_ruined_scores(layout, anchors, classes, limit):
    ending, arrange = LAYOUTS[layout]
    model, feed = detector(anchors, classes, ending, flat=np.int64([-1]))
    right = plumb.run(detector(anchors, classes)[0], feed, precision="fp16")["y"]
    zeroed, one_zeroed, shuffled = right.copy(), right.copy(), right.copy()
    zeroed[:, 4:] = 0
    one_zeroed[:, -1] = 0
    shuffled[:, 4:] = np.roll(right[:, 4:], 1, axis=0)
    # Of a short flat tensor, a tolerance cannot tell a few wrong scores from noise that it allows.
    too_few = limit and anchors == 3 and layout == "one_after_another"
    wrong = [zeroed, one_zeroed] if too_few else [zeroed, one_zeroed, shuffled]
    found = verdicts(model, feed, map(arrange, [right, *wrong]), precision="fp16", **limit)
    assert found == ["passed"] + ["failed"] * len(wrong)


def test_the_part_that_failed_is_named(command):
    model, feed = detector(100, 5)
    wrong = plumb.run(model, feed, precision="fp16")["y"]
    wrong[:, 6] *= 0.5
    flags = [model, "--inputs", feed, "--against", {"y": wrong}, "--precision", "fp16"]
    part = command("check", *flags, status=1)["outputs"]["y"]["failed_part"]
    assert (part["axis"], part["index"], part["count"]) == (1, 6, 1)
    assert part["error"] == pytest.approx(0.5, abs=0.01)
    assert "index 6 of axis 1" in command.text("check", *flags, status=1).stdout


def test_one_wrong_score_is_found():
    model, feed = detector(840, 80)
    wrong = plumb.run(model, feed, precision="fp16")["y"]
    wrong[17, 40] *= 1.5
    assert verdicts(model, feed, [wrong], precision="fp16") == ["failed"]


def test_a_loud_sample_does_not_hide_a_quiet_one():
    model = parse("f (float[3, 64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 48))
    feed = {"x": normal(3, 64) * np.float32([[1e3], [1], [0.1]])}
    right = plumb.run(model, feed, precision="fp16")["y"]
    found = verdicts(model, feed, [right, right[[0, 1, 1]] / [[1], [1], [10]]], precision="fp16")
    assert found == ["passed", "failed"]


def test_a_class_number_beside_boxes_must_be_right():
    ending = """best = ArgMax<axis = 1>(scores) label = Cast<to = 1>(best)
                y = Concat<axis = 1>(boxes, label)"""
    model, feed = detector(20, 80, ending)
    right = plumb.run(model, feed)["y"]
    wrong = right.copy()
    wrong[wrong[:, 4].argmax(), 4] -= 1
    assert verdicts(model, feed, [right], precision="fp16") == ["passed"]
    assert verdicts(model, feed, [wrong], precision="fp16") != ["passed"]


@pytest.mark.parametrize("shape", [(1, 1000), (8, 16, 12), (10,), (4, 3)])
def test_a_tolerance_still_allows_noise_of_its_size(shape):
    model = parse(f"f (float{list(shape)} x) => (y) {{ y = Add(x, x) }}")
    x = normal(*shape)
    noise = np.random.default_rng(1).uniform(-1, 1, (20, *shape)) * np.abs(2 * x).max() * 1e-2
    assert set(verdicts(model, {"x": x}, 2 * x + noise, tolerance=1e-2)) == {"passed"}


def test_a_tolerance_allows_the_tail_of_a_softmax_to_underflow():
    model = parse("f (float[4, 1000] x) => (y) { y = Softmax(x) }")
    feed = {"x": normal(4, 1000, scale=8)}
    halves = plumb.run(model, feed)["y"].astype(np.float16)
    assert (halves == 0).mean() > 0.5
    assert verdicts(model, feed, [halves], tolerance=1e-3) == ["passed"]


ENDINGS = ["Relu(h)", "LeakyRelu(h)", "Softmax(h)", "Sigmoid(h)", "HardSwish(h)", "Exp(h)"]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_thousands_of_small_and_nearly_dead_parts_raise_no_alarm(ending, precision, device):
    model = parse(
        f"""f (float[N, 32] x) => (y) {{
            a = MatMul(x, u) b = Tanh(a) c = MatMul(b, w) h = Add(c, bias) y = {ending}
        }}""",
        u=normal(32, 32, scale=0.2),
        w=normal(32, 600, scale=0.2) * np.exp(normal(600, scale=0.4)),
        bias=normal(600) - 1,
    )
    feeds = [{"x": normal(rows, 32, seed=seed)} for rows in (1, 3, 9, 40) for seed in range(2)]
    report = plumb.check(model, feeds, precision=precision, device=device)
    assert report.verdict == "passed", report


def test_explain_names_the_node_that_ruined_a_part():
    model, feed = detector(100, 5)
    saved = plumb.run(model, feed, precision="fp16", taps=["boxes", "scores"])
    saved["y"][:, 4:] = 0
    assert plumb.explain(model, feed, against=saved, precision="fp16").first_fault == "to_rows"
