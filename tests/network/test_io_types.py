import numpy as np
import onnx
import pytest

import plumb
import small_models
from small_models import WEIGHTS, X, dense, dense_answer


def model_of(proto):
    return plumb.Model.parse(proto.SerializeToString())


def test_an_input_and_an_output_take_other_types(any_plan):
    model = model_of(dense()).with_types({"x": "fp16", "y": np.float16})
    onnx.checker.check_model(model.serialize(), full_check=True)
    engine = plumb.build(model, device=any_plan)
    assert [info.dtype for info in (*engine.inputs, *engine.outputs)] == ["fp16", "fp16"]
    got = engine.run({"x": X.astype(np.float16)})["y"]
    np.testing.assert_array_equal(got, dense_answer(X).astype(np.float16), strict=True)
    assert plumb.check(engine)


def test_the_readers_of_a_narrowed_output_still_get_its_wide_value():
    model = model_of(small_models.lookup()).with_types({"ids": "int32", "rows": "bool"})
    inputs = {"ids": np.int32([2, 0]), "scale": np.ones((2, 2), np.float32)}
    got = plumb.build(model, device="cpu").run(inputs)
    np.testing.assert_array_equal(got["scaled"], WEIGHTS[[2, 0]])
    assert got["rows"].dtype == bool


def test_a_branch_that_reads_an_input_gets_the_declared_type():
    proto = small_models.parse(
        """g (bool c, float[3] x) => (float[3] y) {
            y = If(c) <
                then_branch = a () => (float[3] r) { r = Mul(x, half) },
                else_branch = b () => (float[3] r) { r = Neg(x) }
            >
        }""",
        half=np.float32(0.5),
    )
    engine = plumb.build(model_of(proto).with_types({"x": "uint8"}), device="cpu")
    for condition, expected in [(True, [0.5, 1, 127.5]), (False, [-1, -2, -255])]:
        got = engine.run({"c": np.bool_(condition), "x": np.uint8([1, 2, 255])})["y"]
        np.testing.assert_array_equal(got, expected)


def test_an_inner_tensor_is_refused():
    with pytest.raises(plumb.UsageError, match="no input or output 'biased'; it has x, y"):
        model_of(dense()).with_types({"biased": "fp16"})
