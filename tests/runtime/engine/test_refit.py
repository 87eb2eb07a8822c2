import numpy as np
import pytest

import plumb
import small_models
from small_models import BIAS, WEIGHTS, X, dense, dense_answer


def test_a_refit_gives_a_new_engine_and_leaves_the_old_one(any_plan):
    engine = plumb.build(dense(), device=any_plan, max_shapes={"x": (4, 3)})
    weights = -2 * WEIGHTS
    refitted = engine.with_weights({"w": weights})
    expected = np.maximum(X @ weights + BIAS, 0)
    weights[:] = 0
    for each in (refitted, plumb.load(refitted.serialize())):
        np.testing.assert_array_equal(each.run({"x": X})["y"], expected)
        assert each.options == engine.options
    np.testing.assert_array_equal(engine.run({"x": X})["y"], dense_answer(X))
    np.testing.assert_array_equal(refitted.model.read_weight("w"), -2 * WEIGHTS)


def test_weights_that_a_rewrite_had_removed_come_back(any_plan):
    model = small_models.parse(
        """g (float[2, 3] x) => (float[2, 3] y) {
            gain = Constant<value = float[1] {1}>()
            scaled = Mul(x, gain)
            y = Add(scaled, shift)
        }""",
        shift=np.zeros(3, np.float32),
    )
    engine = plumb.build(model, device=any_plan)
    refitted = engine.with_weights({"gain": np.float32([3]), "shift": np.float32([1, 2, 3])})
    np.testing.assert_array_equal(refitted.run({"x": X})["y"], 3 * X + [1, 2, 3])


def test_a_weight_inside_a_branch_is_replaced_unless_its_name_is_ambiguous():
    model = small_models.parse(
        """g (bool c) => (float[1] y) {
            y = If(c) <
                then_branch = a () => (float[1] r) <float[1] own = {1}, float[1] both = {10}> {
                    r = Add(own, both)
                },
                else_branch = b () => (float[1] r) <float[1] both = {20}> { r = Neg(both) }
            >
        }"""
    )
    engine = plumb.build(model, device="cpu")
    assert list(engine.model.weights) == ["own"]
    assert engine.with_weights({"own": np.float32([5])}).run({"c": np.True_})["y"] == [15]
    with pytest.raises(plumb.InputError, match="2 subgraphs each have a weight named 'both'"):
        engine.with_weights({"both": np.float32([5])})


def test_floats_of_another_width_are_converted():
    refitted = plumb.build(dense(), device="cpu").with_weights({"b": np.float64([1, 2])})
    np.testing.assert_array_equal(refitted.model.read_weight("b"), np.float32([1, 2]), strict=True)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"x": X}, "no weight 'x'"),
        ({"w": WEIGHTS.T}, "'w' is 2x3 but the model's is 3x2"),
        ({"b": np.int32([1, 2])}, "'b' is int32 but the model's is fp32"),
        ({"b": np.float64([1e300, 0])}, "do not fit the model's fp32"),
    ],
)
def test_a_wrong_name_shape_or_type_is_refused(weights, message):
    with pytest.raises(plumb.InputError, match=message):
        plumb.build(dense(), device="cpu").with_weights(weights)


@pytest.mark.gpu
def test_a_refit_compiles_and_times_nothing(tmp_path, monkeypatch):
    """Whatever is compiled or timed goes into the cache folder, which here starts empty."""
    saved = plumb.build(dense(), device="cuda", precision="fp16").serialize()
    monkeypatch.setenv("PLUMB_CACHE_DIR", str(tmp_path))
    engine = plumb.load(saved)
    refitted = engine.with_weights({"w": 2 * WEIGHTS, "b": 2 * BIAS})
    assert not list(tmp_path.iterdir())
    assert refitted.inspect().kernels == engine.inspect().kernels
    np.testing.assert_array_equal(refitted.run({"x": X})["y"], 2 * dense_answer(X))
