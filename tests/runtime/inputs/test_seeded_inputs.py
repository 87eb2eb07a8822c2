"""Inputs that Plumb invents must be valid, and must show what a model does."""

import numpy as np
import pytest

import plumb
from small_models import WEIGHTS, parse, saved

TARGETS = pytest.mark.parametrize("target", ["cpu", "reference"])


def seeded(model, shapes=None, target="cpu"):
    engine = plumb.build(model, device=target)
    inputs = engine.sample_inputs(shapes)
    engine.run(inputs)
    return inputs


def pooling(name, masked=True):
    kept = (
        f"weights = Cast <to = 1> ({name}) kept = Mul(x, weights)"
        if masked
        else "kept = Identity(x)"
    )
    return parse(
        f"""pool (float[B, T] x, int64[B, T] {name}) => (float[B, 1] y) {{
            {kept}
            y = ReduceSum(kept, one)
        }}""",
        one=np.array([1]),
    )


@pytest.mark.parametrize("name", ["attention_mask", "input_1"])
def test_a_mask_ends_in_padding_whatever_it_is_called(name):
    assert seeded(pooling(name), "x:3x8")[name].tolist() == [
        [1, 1, 1, 1, 1, 1, 0, 0],
        [1, 1, 1, 1, 1, 1, 1, 1],
        [1, 1, 1, 1, 0, 0, 0, 0],
    ]
    assert seeded(pooling(name), "x:1x1")[name].tolist() == [[1]]


@pytest.mark.parametrize("name", ["attention_mask", "input_1"])
def test_check_sees_that_a_converter_dropped_the_mask(name):
    converted = pooling(name, masked=False)
    assert not plumb.check(converted, reference_model=pooling(name), shapes="x:1x8", device="cpu")


@pytest.mark.parametrize(
    ("kind", "masking", "expected"),
    [
        ("bool", "masked = Where(mask, low, x)", [0, 0, 0, 1]),
        ("bool", "masked = Where(mask, x, low)", [1, 1, 1, 0]),
        ("bool", "keep = Not(mask) masked = Where(keep, x, low)", [0, 0, 0, 1]),
        ("float", "masked = Add(x, mask)", [0, 0, 0, -1e4]),
        ("float", "out = Sub(one, mask) fill = Mul(out, low) masked = Add(x, fill)", [1, 1, 1, 0]),
    ],
)
def test_a_mask_hides_the_last_keys_in_each_convention(kind, masking, expected):
    model = parse(
        f"f (float[4] x, {kind}[4] mask) => (float[4] y) {{ {masking} y = Softmax(masked) }}",
        low=np.float32(-1e9),
        one=np.float32(1),
    )
    assert seeded(model)["mask"].tolist() == expected


def test_lengths_lie_inside_the_sequence_and_one_fills_it():
    model = parse(
        """f (float[B, T] x, int64[B, 1] audio_len) => (float[B, T] y) {
            shape = Shape(x)
            end = Gather(shape, one)
            slots = Range(zero, end, one)
            real = Less(slots, audio_len)
            y = Where(real, x, nothing)
        }""",
        zero=np.int64(0),
        one=np.int64(1),
        nothing=np.float32(0),
    )
    assert seeded(model, "x:3x40")["audio_len"].ravel().tolist() == [30, 40, 20]


def decoder():
    """It slices its mask, so nothing in the graph says how long that should be."""
    return parse(
        """decoder (int64[B, new] ids, int64[B, total] mask, int64[B, new] position_ids,
                    float[B, past, 2] cache) => (float[B, ?, 2] keys, float[B, ?] seen) {
            words = Gather(table, ids)
            places = Gather(positions, position_ids)
            fresh = Add(words, places)
            keys = Concat <axis = 1> (cache, fresh)
            seen = Cast <to = 1> (mask)
        }""",
        table=WEIGHTS,
        positions=np.zeros((1024, 2), np.float32),
    )


@TARGETS
def test_a_decoders_mask_and_positions_agree_with_its_cache(target):
    inputs = seeded(decoder(), "ids:2x3,cache:2x5x2", target)
    assert inputs["mask"].shape == (2, 8)
    assert inputs["position_ids"].tolist() == [[5, 6, 7]] * 2
    assert seeded(decoder(), "ids:1x3,mask:1x10", target)["cache"].shape == (1, 7, 2)


def test_the_sweep_keeps_a_mask_as_long_as_the_cache_and_the_new_tokens():
    cases = plumb.check(decoder(), device="cpu").cases
    assert len(cases) > 5
    assert any(case["shapes"]["cache"][1] == 0 for case in cases)
    for shapes in (case["shapes"] for case in cases):
        assert shapes["mask"][1] == shapes["cache"][1] + shapes["ids"][1]


def by_rate(wideband):
    return parse(
        f"""vad (float[1, 4] x, int64 sr) => (float[1, 4] y) {{
            is_wide = Equal(sr, wide)
            y = If(is_wide) <
                then_branch = a () => (float[1, 4] p) {{ p = Relu(x) }},
                else_branch = b () => (float[1, 4] q) {{ q = {wideband}(x) }}
            >
        }}""",
        wide=np.int64(16000),
    )


def test_check_takes_each_branch_of_a_switch():
    assert seeded(by_rate("Abs"))["sr"] == 16000
    report = plumb.check(by_rate("Neg"), reference_model=by_rate("Abs"), device="cpu")
    assert [case["passed"] for case in report.cases] == [True, False]


@TARGETS
def test_indices_that_a_branch_looks_up_are_in_range_and_varied(target):
    model = parse(
        """f (int64[200] ids, bool[1] flag) => (float[200, 2] y) {
            y = If(flag) <
                then_branch = a () => (float[200, 2] p) { p = Gather(table, ids) },
                else_branch = b () => (float[200, 2] q) { r = Gather(table, ids) q = Neg(r) }
            >
        }""",
        table=WEIGHTS,
    )
    assert set(seeded(model, target=target)["ids"]) == {0, 1, 2}


def test_what_a_root_is_taken_of_is_positive():
    assert seeded(parse("f (float[99] x) => (float[99] y) { y = Sqrt(x) }"))["x"].min() > 0


@TARGETS
def test_values_that_the_model_refuses_are_replaced_and_the_rest_stay_varied(target):
    model = parse(
        """f (int64[50] ids, float[50, 2] x) => (float[50, 2] y) {
            far = Mul(ids, many)
            rows = Gather(table, far)
            y = Add(rows, x)
        }""",
        many=np.int64(100),
        table=WEIGHTS,
    )
    inputs = seeded(model, target=target)
    assert not inputs["ids"].any()
    assert inputs["x"].min() < 0 < inputs["x"].max()


@TARGETS
def test_sizes_that_only_the_data_shows_to_be_wrong_are_replaced(target):
    model = parse(
        """f (float[1, N] audio, int64[1] step) => (float[1, 1] y) {
            at = Add(step, far)
            y = Gather <axis = 1> (audio, at)
        }""",
        far=np.int64(300),
    )
    assert seeded(model, target=target)["audio"].shape == (1, 512)


@pytest.mark.parametrize("command", ["run", "check", "bench"])
def test_an_error_says_that_the_inputs_were_invented_and_names_the_flag(cli, tmp_path, command):
    model = parse(
        "f (int64[4] year) => (float[4, 2] y) { row = Sub(year, first) y = Gather(table, row) }",
        first=np.int64(2000),
        table=WEIGHTS,
    )
    message = cli(command, saved(model, tmp_path / "f.onnx"), "--device", "cpu", status=2).stderr
    for part in "invented", "--inputs", "'year'", "out of range":
        assert part in message
