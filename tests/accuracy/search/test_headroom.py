"""Builds in fp16 that are given inputs but no tolerance."""

import numpy as np
import pytest

import plumb
from overflow_models import LARGE, SMALL, UP, error, products_in_fp32, residual_stream, up_and_down
from small_models import parse, saved

STRICT = {"precision": "fp16", "overflow": "error"}


def reaching(peak):
    """An input for which the inner tensor of up_and_down() reaches `peak`."""
    return {"x": SMALL * np.float32(peak / np.abs(SMALL @ UP).max())}


def test_what_overflows_on_any_input_is_widened(device):
    inputs = [{"x": SMALL}, {"x": LARGE}]
    engine = plumb.build(up_and_down(), inputs=inputs, device=device, **STRICT)
    assert error(engine, {"x": LARGE}) < 2e-3
    assert products_in_fp32(engine) == 1


@pytest.mark.parametrize(("peak", "is_widened"), [(16000, False), (17000, True)])
def test_what_comes_within_a_factor_of_four_is_widened(peak, is_widened, device):
    engine = plumb.build(up_and_down(), inputs=reaching(peak), device=device, **STRICT)
    assert bool(engine.options.node_precisions) == is_widened


def test_a_residual_stream_is_widened_and_its_products_are_not():
    inputs = {"stream0": SMALL}
    engine = plumb.build(residual_stream(12, grows_at=5), inputs=inputs, device="cpu", **STRICT)
    assert error(engine, inputs) < 5e-3
    assert products_in_fp32(engine) == 0


def test_an_output_that_is_declared_too_narrow_is_reported_by_the_build():
    model = parse(
        "f (float16[N, 16] x) => (float16[] y) { y = MatMul(x, up) }", up=UP.astype(np.float16)
    )
    with pytest.raises(plumb.InputError, match="declares"):
        plumb.build(model, inputs={"x": LARGE.astype(np.float16)}, device="cpu", **STRICT)


def test_inputs_are_refused_where_nothing_is_in_fp16():
    with pytest.raises(plumb.UsageError, match="nothing in fp16"):
        plumb.build(up_and_down(), inputs={"x": LARGE})


def test_the_engine_file_keeps_the_cure(cli, tmp_path):
    np.savez(tmp_path / "in.npz", x=LARGE)
    model, engine = saved(up_and_down(), tmp_path / "m.onnx"), tmp_path / "m.plumb"
    done = cli("build", model, "-o", engine, "--precision=fp16", "--inputs", tmp_path / "in.npz")
    assert "--node-precision 'to_y=fp32'" in done.stderr
    context = plumb.load(engine).create_context()
    assert np.isfinite(context.run({"x": LARGE})["y"]).all()
    assert context.overflow_counts.detected == 0
