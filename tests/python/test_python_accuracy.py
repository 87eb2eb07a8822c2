import numpy as np
import pytest

import overflow_models
import plumb
from small_models import BIAS, WEIGHTS, X, dense, dense_answer, parse, saved

THIRDS = {"x": X / 3}


def overflowing():
    """In fp16, the first product of LARGE passes 65,504, though the result does not."""
    return parse(
        """g (float[4, 16] x) => (float[4, 16] y) {
            turned = Neg(x)
            large = MatMul(turned, up)
            y = MatMul(large, down)
        }""",
        up=overflow_models.UP,
        down=overflow_models.DOWN,
    )


LARGE = {"x": overflow_models.LARGE}


def test_check_measures_the_error_that_numpy_does():
    engine = plumb.build(dense(), precision="bf16")
    exact = dense_answer(THIRDS["x"].astype(np.float64))
    error = np.abs(engine.run(THIRDS)["y"] - exact).max() / np.abs(exact).max()
    result = plumb.check(engine, THIRDS)
    assert result and result.outputs["y"].error == pytest.approx(error)
    assert plumb.check(engine, THIRDS, tolerance=1.01 * error)
    assert not plumb.check(engine, THIRDS, tolerance={"y": 0.99 * error})


def test_an_infinite_error_is_infinite():
    result = plumb.check(overflowing(), LARGE, precision="fp16", overflow="off")
    assert result.outputs["y"].error == np.inf


def test_explain_names_the_node():
    result = plumb.explain(overflowing(), LARGE, precision="fp16")
    assert result.first_fault == "to_large"
    assert "to_large" in repr(result) and "to_large" in result._repr_html_()
    assert plumb.explain(overflowing(), LARGE).first_fault is None


def test_another_runtimes_tensors_are_judged_from_arrays_or_files(tmp_path):
    right = {"product": X @ WEIGHTS, "biased": X @ WEIGHTS + BIAS, "y": dense_answer(X)}
    wrong = right | {"biased": right["product"], "y": np.maximum(right["product"], 0)}
    np.savez(tmp_path / "wrong.npz", **wrong)
    assert plumb.check(dense(), {"x": X}, against=right)
    assert (
        plumb.explain(dense(), {"x": X}, against=tmp_path / "wrong.npz").first_fault == "to_biased"
    )


def test_what_reduce_gives_is_smaller_and_still_fails():
    result = plumb.reduce(overflowing(), LARGE, precision="fp16")
    assert result.failed and len(plumb.Network(result.model).nodes) < 3
    assert not plumb.check(result.model, result.inputs, **vars(result.options))


def test_a_build_meets_a_tolerance_or_raises():
    engine = plumb.build(overflowing(), precision="fp16", tolerance=1e-2, inputs=LARGE)
    assert plumb.check(engine, LARGE, tolerance=1e-2)
    assert "to_large" in str(engine.tolerance_search)
    with pytest.raises(plumb.AccuracyError):
        plumb.build(dense(), precision="fp16", tolerance=1e-12, inputs=THIRDS)


def test_the_command_saves_only_an_engine_that_meets_the_tolerance(cli, tmp_path):
    np.savez(tmp_path / "in.npz", **LARGE)
    model, engine = saved(overflowing(), tmp_path / "m.onnx"), tmp_path / "e.plumb"
    line = ["build", model, "-o", engine, "--precision=fp16", "--inputs", tmp_path / "in.npz"]
    cli(*line, "--tolerance=1e-12", status=1)
    assert not engine.exists()
    cli(*line, "--tolerance=1e-2")
    assert plumb.check(engine, LARGE, tolerance=1e-2)
