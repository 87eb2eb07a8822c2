"""A tie is a difference that the rounding which the contract allows can produce at that place."""

import numpy as np
import pytest

import plumb
from small_models import parse


def normal(*shape, scale=1.0):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(np.float32)


def verdict(model, feed, y, **options):
    return plumb.check(model, feed, against={"y": y}, **options).verdict


@pytest.mark.parametrize("lost", [slice(None), slice(1)], ids=["every_match", "one_match"])
@pytest.mark.parametrize("comparison", ["Equal", "GreaterOrEqual"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_maximum_must_equal_itself(precision, comparison, lost):
    model = parse(
        f"""f (float[4, 32] x) => (bool[4, 50] y) {{
            s = MatMul(x, w) top = ReduceMax<axes = [1]>(s) y = {comparison}(s, top)
        }}""",
        w=(w := normal(32, 50)),
    )
    feed = {"x": normal(4, 32)}
    scores = feed["x"] @ w
    matches = scores == scores.max(1, keepdims=True)
    assert verdict(model, feed, matches, precision=precision) == "passed"
    matches[lost] = False
    assert verdict(model, feed, matches, precision=precision) == "failed"


def test_a_match_may_pass_to_a_close_rival_but_not_vanish():
    model = parse(
        """f (float[1, 3] x) => (bool[1, 3] y) {
            s = Exp(x) top = ReduceMax<axes = [1]>(s) y = Equal(s, top)
        }"""
    )
    feed = {"x": np.float32([[0.5, 0.49999994, 0.1]])}
    found = [verdict(model, feed, np.bool_([y])) for y in ([0, 1, 0], [0, 0, 0], [0, 0, 1])]
    assert found == ["passed", "failed", "failed"]


def test_the_peaks_of_a_heat_map_may_move_but_not_vanish(device):
    model = parse(
        """f (float[1, 8, 48, 48] x) => (bool[1, 4, 48, 48] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, w) heat = Sigmoid(c)
            top = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(heat) y = Equal(heat, top)
        }""",
        w=normal(4, 8, 3, 3, scale=0.1),
    )
    feed = {"x": normal(1, 8, 48, 48)}
    peaks = plumb.run(model, feed, precision="fp16", device=device)["y"]
    assert verdict(model, feed, peaks, precision="fp16") == "passed"
    peaks[:, :, :8] = False
    assert verdict(model, feed, peaks, precision="fp16") == "failed"


@pytest.mark.parametrize("kind", ["int64", "float"])
def test_labels_that_a_half_merges_are_wrong(kind):
    model = parse(
        f"""f (int64[4096] ids, float[4096] mask) => ({kind}[4096] y) {{
            real = Cast<to = 1>(ids) labels = Mul(real, mask)
            y = Cast<to = {7 if kind == "int64" else 1}>(labels)
        }}"""
    )
    feed = {"ids": np.arange(4096), "mask": np.float32(normal(4096) > 0)}
    labels = feed["ids"] * feed["mask"]
    as_output = np.int64 if kind == "int64" else np.float32
    assert verdict(model, feed, as_output(labels), precision="fp16") == "passed"
    assert verdict(model, feed, as_output(np.float16(labels)), precision="fp16") == "failed"


def test_a_quotient_that_is_exactly_whole_may_not_fall_short():
    model = parse(
        "f (float[596] x) => (int64[596] y) { m = Mul(x, k) d = Div(m, page) y = Cast<to = 7>(d) }",
        k=np.float32(1000),
        page=np.float32(595),
    )
    feed = {"x": np.arange(596, dtype=np.float32)}
    rows = np.arange(596) * 1000 // 595
    assert verdict(model, feed, rows) == "passed"
    rows[119] -= 1
    assert verdict(model, feed, rows) == "failed"


def test_a_count_may_not_be_one_short():
    model = parse(
        "f (float[4, 900] x) => (y) { n = ReduceSum(x, last) y = Cast<to = 7>(n) }",
        last=np.int64([1]),
    )
    assert verdict(model, {"x": np.ones((4, 900), np.float32)}, np.full((4, 1), 899)) == "failed"


def test_the_zeros_of_a_rectifier_do_not_all_cross_zero():
    model = parse(
        "f (float[64, 32] x) => (y) { m = MatMul(x, w) r = Relu(m) y = Greater(r, zero) }",
        w=normal(32, 200),
        zero=np.float32(0),
    )
    feed = {"x": normal(64, 32)}
    right = plumb.run(model, feed, precision="fp16")["y"]
    assert verdict(model, feed, right, precision="fp16") == "passed"
    assert verdict(model, feed, np.ones_like(right), precision="fp16") == "failed"


def test_a_threshold_on_an_input_is_not_rounded_in_fp16():
    model = parse("f (float[9000] x) => (y) { y = Greater(x, edge) }", edge=np.float32(0.3))
    x = np.linspace(0.29, 0.31, 9000, dtype=np.float32)
    assert verdict(model, {"x": x}, np.float16(x) > np.float16(0.3), precision="fp16") == "failed"


def test_large_values_do_not_make_ties_of_small_ones():
    w = normal(32, 6) * np.float32([1e3, 1e3, 1e-2, 1e-2, 1e-2, 1e-2])
    model = parse(
        "f (float[64, 32] x) => (y) { m = MatMul(x, w) y = Greater(m, edge) }",
        w=w,
        edge=np.float32(0.01),
    )
    feed = {"x": normal(64, 32)}
    right = plumb.run(model, feed, precision="fp16")["y"]
    assert verdict(model, feed, right, precision="fp16") == "passed"
    right[:, 2:] = False
    assert verdict(model, feed, right, precision="fp16") == "failed"


def test_coordinates_rounded_to_halves_are_wrong():
    model = parse(
        """f (float[1, 1, 2, 512] image, float[1, 2, 300, 2] at) => (y) {
            grid = Mul(at, k) y = GridSample(image, grid)
        }""",
        k=np.float32(0.3),
    )
    feed = {"image": normal(1, 1, 2, 512), "at": normal(1, 2, 300, 2)}
    narrow = {**feed, "at": np.float32(np.float16(feed["at"]))}
    assert verdict(model, feed, plumb.run(model, feed)["y"], precision="fp16") == "passed"
    assert verdict(model, feed, plumb.run(model, narrow)["y"], precision="fp16") == "failed"


def test_an_unseen_choice_that_rounding_can_change_is_inconclusive():
    model = parse(
        """f (float[1, 4] x) => (y) {
            s = Exp(x) best = ArgMax<axis = 1, keepdims = 0>(s) y = Gather(table, best)
        }""",
        table=(table := normal(4, 8)),
    )
    close, clear = ({"x": np.float32([[0.1, rival, 0.5, 0.2]])} for rival in (0.49999, 0.3))
    assert verdict(model, close, table[[2]], precision="fp16") == "passed"
    assert verdict(model, clear, table[[1]], precision="fp16") == "failed"
    report = plumb.check(model, close, against={"y": table[[1]]}, precision="fp16")
    assert (report.verdict, "save 'best'" in str(report)) == ("inconclusive", True)
    shown = {"y": table[[1]], "best": np.int64([1])}
    assert plumb.check(model, close, against=shown, precision="fp16").verdict == "passed"


@pytest.mark.parametrize("ending", ["Mod<fmod = 1>(m, period)", "ThresholdedRelu<alpha = 1.5>(m)"])
def test_a_value_may_change_branch_only_at_the_jump(ending, device):
    text = f"f (float[64, 32] x) => (y) {{ m = MatMul(x, w) y = {ending} }}"
    model = parse(text, w=normal(32, 300, scale=0.2), period=np.float32(1.5))
    feed = {"x": normal(64, 32)}
    report = plumb.check(model, feed, precision="bf16", device=device)
    assert (report.verdict, len(report.cases[0].ties)) == ("passed", 1)
    wrong = plumb.run(model, feed, precision="bf16")["y"]
    wrong.flat[np.abs(wrong - 0.2).argmin()] += 1.2
    assert verdict(model, feed, wrong, precision="bf16") == "failed"


def test_arithmetic_on_inputs_that_was_rounded_to_halves_is_wrong():
    model = parse(
        """f (float[64, 3] points, float[3, 2] pose, float[2] origin) => (y) {
            moved = MatMul(points, pose) y = Sub(moved, origin)
        }"""
    )
    feed = {"points": normal(64, 3) + 60, "pose": np.abs(normal(3, 2))}
    feed["origin"] = 60 * feed["pose"].sum(0)
    assert plumb.check(model, feed, precision="fp16").verdict == "passed"
    assert plumb.check(model, feed, precision="fp16", disable="keep-wide").verdict == "failed"


@pytest.mark.parametrize("divisor", ["Identity(periods)", "Add(spread, periods)"])
def test_each_remainder_wraps_at_its_own_divisor(divisor):
    model = parse(
        f"""f (float[64, 32] x) => (y) {{
            m = MatMul(x, w) n = MatMul(x, u) spread = Abs(n) d = {divisor} y = Mod<fmod = 1>(m, d)
        }}""",
        w=normal(32, 100, scale=0.4),
        u=normal(32, 100, 1, scale=0.05)[..., 0],
        periods=np.float32([1.5, 100, 7, 0.9] * 25),
    )
    feed = {"x": normal(64, 32)}
    report = plumb.check(model, feed, precision="bf16", device="cpu")
    assert (report.verdict, len(report.cases[0].ties)) == ("passed", 1)
    wrong = plumb.run(model, feed, precision="bf16", taps=["d"])
    row = np.abs(wrong["y"][:, 0] - 0.7).argmin()
    wrong["y"][row, 0] -= np.broadcast_to(wrong["d"], (64, 100))[row, 0]
    assert verdict(model, feed, wrong["y"], precision="bf16") == "failed"


def test_ids_beside_boxes_may_not_be_rounded(device):
    model = parse(
        """f (float[64, 32] x, int64[64, 1] ids, int64[9] kept) => (y) {
            boxes = MatMul(x, w) real = Cast<to = 1>(ids)
            table = Concat<axis = 1>(boxes, real) y = Gather(table, kept)
        }""",
        w=normal(32, 4, scale=100),
    )
    feed = {"x": normal(64, 32), "ids": 2049 + np.arange(64)[:, None], "kept": 2 * np.arange(9)}
    y = plumb.run(model, feed, precision="fp16", device=device)["y"]
    y[:, :4] = np.float16(y[:, :4])
    assert verdict(model, feed, y, precision="fp16") == "passed"
    assert verdict(model, feed, np.float32(np.float16(y)), precision="fp16") == "failed"


@pytest.mark.parametrize(
    "ending",
    [
        "r = Relu(m) y = Cast<to = 9>(r)",
        "y = CastLike(m, count)",
        "y = Shrink<lambd = 3.0>(m)",
        "a = Abs(m) y = OneHot(a, count, levels)",
    ],
    ids=["truth", "whole", "shrink", "one_hot"],
)
def test_rarer_jumps_after_a_layer_have_ties_too(ending):
    text = f"f (float[100, 32] x) => (y) {{ m = MatMul(x, w) {ending} }}"
    constants = {"count": np.array(24), "levels": np.float32([0, 1])}
    model, feed = parse(text, w=normal(32, 60, scale=0.7), **constants), {"x": normal(100, 32)}
    report = plumb.check(model, feed, precision="bf16", device="cpu")
    assert (report.verdict, len(report.cases[0].ties)) == ("passed", 1)
    wrong = plumb.run(model, feed, precision="bf16", device="cpu")["y"]
    wrong[0] = 0
    assert verdict(model, feed, wrong, precision="bf16") != "passed"
