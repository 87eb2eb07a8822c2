"""What the planner stores in which type."""

import numpy as np
import pytest

import plumb
from small_models import parse

RANDOM = np.random.default_rng(0)


def two_products(scale=1.0):
    return parse(
        """two (float[N, 16] x) => (float[N, 8] y) {
            first = MatMul(x, a)
            bent = Tanh(first)
            y = MatMul(bent, b)
        }""",
        a=RANDOM.normal(size=(16, 16)).astype(np.float32),
        b=(RANDOM.normal(size=(16, 8)) * scale).astype(np.float32),
    )


def product_precisions(engine):
    return [k.precision for k in engine.inspect().kernels if k.kind == "matmul"]


@pytest.mark.parametrize(
    ("precision", "expected"),
    [("declared", "fp32"), ("fp32", "fp32"), ("fp16", "fp16"), ("bf16", "bf16")],
)
def test_products_take_the_precision_asked_for(any_plan, precision, expected):
    engine = plumb.build(two_products(), device=any_plan, precision=precision)
    assert product_precisions(engine) == [expected] * 2
    assert engine.run(engine.sample_inputs())["y"].dtype == np.float32


def test_a_precision_given_by_name_is_obeyed(any_plan):
    wide = plumb.build(
        two_products(), device=any_plan, precision="fp16", node_precisions={"to_y": "fp32"}
    )
    narrow = plumb.build(two_products(), device=any_plan, node_precisions={"to_f*": "fp16"})
    assert product_precisions(wide) == product_precisions(narrow) == ["fp16", "fp32"]


def test_a_precision_for_no_node_is_refused():
    with pytest.raises(plumb.UsageError, match="absent"):
        plumb.build(two_products(), device="cpu", node_precisions={"absent": "fp32"})


def test_a_node_made_fp16_by_name_rounds_though_it_could_be_fused(any_plan):
    model = parse("f (float[64] x) => (float[64] y) { e = Sqrt(x) y = Neg(e) }")
    x = np.arange(64, dtype=np.float32)
    y = plumb.build(model, device=any_plan, node_precisions={"to_e": "fp16"}).run({"x": x})["y"]
    np.testing.assert_array_equal(y, -np.sqrt(x).astype(np.float16))


@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_weights_outside_the_range_of_fp16_keep_their_product_wide(any_plan, scale):
    model = two_products(scale)
    engine = plumb.build(model, device=any_plan, precision="fp16")
    assert product_precisions(engine) == ["fp16", "fp32"]
    inputs = engine.sample_inputs()
    exact = plumb.build(model, device="reference").run(inputs)["y"]
    assert np.abs(engine.run(inputs)["y"] - exact).max() < 5e-3 * np.abs(exact).max()


def test_squares_that_feed_a_sum_stay_wide_without_fusion(any_plan):
    model = parse(
        """length (float[2, 64] x) => (float[2, 1] y) {
            squares = Mul(x, x)
            energy = ReduceSum(squares, last)
            y = Sqrt(energy)
        }""",
        last=np.array([1]),
    )
    engine = plumb.build(model, device=any_plan, precision="fp16", fusion=False)
    y = engine.run({"x": np.full((2, 64), 1000, np.float32)})["y"]
    np.testing.assert_array_equal(y, [[8000], [8000]])


def test_scores_masked_with_the_lowest_float_are_not_stored_in_bf16(any_plan):
    model = parse(
        """masked (float[2, 4] x, bool[2, 4] keep) => (float[2, 4] y) {
            product = MatMul(x, w)
            scores = Where(keep, product, lowest)
            y = Softmax(scores)
        }""",
        w=np.eye(4, dtype=np.float32),
        lowest=np.array(np.finfo(np.float32).min),
    )
    feed = {"x": np.ones((2, 4), np.float32), "keep": np.zeros((2, 4), bool)}
    y = plumb.build(model, device=any_plan, precision="bf16").run(feed)["y"]
    np.testing.assert_array_equal(y, np.full((2, 4), 0.25))


def test_what_is_about_to_be_rounded_to_a_whole_number_stays_wide(any_plan):
    model = parse("cell (float[2] x) => (float[2] y) { size = Abs(x) y = Floor(size) }")
    engine = plumb.build(model, device=any_plan, precision="fp16", fusion=False)
    y = engine.run({"x": np.array([-99.999, 1500.7], np.float32)})["y"]
    np.testing.assert_array_equal(y, [99, 1500])


HALF_REGIONS = {
    "if": """q = If(yes) <
        then_branch = a () => (float16[8] t) { t = Mul(p, x) },
        else_branch = b () => (float16[8] e) { e = Neg(p) }>""",
    "carried": """q = Loop(trips, "", p) <
        body = a (int64 i, bool go, float16[8] h) => (bool on, float16[8] t) {
            on = Identity(go)
            t = Mul(h, x)
        }>""",
    "stacked": """s = Loop(trips, "") <
        body = a (int64 i, bool go) => (bool on, float16[8] t) {
            on = Identity(go)
            t = Mul(p, x)
        }>
        q = ReduceMax <axes = [0], keepdims = 0> (s)""",
}


def half_model_with(region):
    return parse(
        f"""half (float16[8] x, bool yes, int64 trips) => (float[8] y) {{
            p = Mul(x, x)
            {HALF_REGIONS[region]}
            y = Cast <to = 1> (q)
        }}"""
    )


@pytest.mark.parametrize(
    ("region", "trips", "power"),
    [("if", 0, 3), ("carried", 0, 2), ("carried", 1, 3), ("carried", 6, 8), ("stacked", 6, 3)],
)
def test_an_fp32_build_does_not_round_halves_at_a_region(any_plan, region, trips, power):
    x = np.linspace(1.1, 1.9, 8, dtype=np.float16)
    engine = plumb.build(half_model_with(region), device=any_plan, precision="fp32")
    y = engine.run({"x": x, "yes": np.array(True), "trips": np.array(trips)})["y"]
    np.testing.assert_allclose(y, x.astype(np.float64) ** power, rtol=1e-6)


@pytest.mark.parametrize("region", HALF_REGIONS)
def test_a_bf16_build_keeps_its_range_at_a_region(any_plan, region):
    engine = plumb.build(half_model_with(region), device=any_plan, precision="bf16")
    x = np.full(8, 512, np.float16)
    y = engine.run({"x": x, "yes": np.array(True), "trips": np.array(1)})["y"]
    np.testing.assert_array_equal(y, np.full(8, 512.0**3))
