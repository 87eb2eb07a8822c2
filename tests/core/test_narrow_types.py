"""Float8, float4, int4 and int2, against ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import plumb
from quantized_models import f32, model_of, node

MINIFLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
SUB_BYTES = ["int4", "uint4", "int2", "uint2"]


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


def type_of(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    return dtype, helper.np_dtype_to_tensor_dtype(dtype)


def every_value(name):
    dtype, _ = type_of(name)
    bits = (ml_dtypes.iinfo if name in SUB_BYTES else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def cast(x, to, target, **attributes):
    model = model_of([node("Cast", "x", to=to, **attributes)], {"x": x}, opset=25)
    return plumb.build(model, device=target).run({"x": x})["y"]


@pytest.mark.parametrize("name", [*MINIFLOATS, "float8_e8m0fnu", *SUB_BYTES])
def test_every_code_has_its_value(name, target):
    codes = every_value(name)
    nodes = [node("Gather", "codes i", "picked"), node("Cast", "picked", to=onnx.TensorProto.FLOAT)]
    feed = {"i": np.arange(len(codes))}
    engine = plumb.build(model_of(nodes, feed, {"codes": codes}, opset=25), device=target)
    np.testing.assert_array_equal(engine.run(feed)["y"], codes.astype(np.float32))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", MINIFLOATS)
def test_values_at_and_beside_every_tie_round_to_nearest_even(name, saturate, target):
    dtype, code = type_of(name)
    values = np.unique(every_value(name).astype(np.float32))
    values = values[np.isfinite(values)]
    past_the_end = 2 * values[-1] - values[-2]
    values = f32([-past_the_end, *values, past_the_end])
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    x = f32([*x, 1e30, -np.inf, 1e-40, *([np.nan] if name.startswith("float8") else [])])
    expected = (x.clip(values[1], values[-2]) if saturate else x).astype(dtype)
    np.testing.assert_array_equal(cast(x, code, target, saturate=saturate), f32(expected))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("up", [1, 2, 2, 2, 0.25]), ("nearest", [1, 1, 2, 2, 0.125]), ("down", [1, 1, 1, 1, 0.125])],
)
def test_a_cast_to_an_exponent_obeys_its_rounding_mode(mode, expected, target):
    x = f32([1, 1.49, 1.5, 1.99, 0.13])
    got = cast(x, onnx.TensorProto.FLOAT8E8M0, target, round_mode=mode)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("name", SUB_BYTES)
def test_a_cast_to_a_sub_byte_integer_wraps(name, target):
    dtype, code = type_of(name)
    x = np.arange(-20, 21, dtype=np.int32)
    np.testing.assert_array_equal(cast(x, code, target), x.astype(dtype).astype(np.int32))


@pytest.mark.parametrize("count", [7, 4097])
@pytest.mark.parametrize("name", ["int4", "uint2", "float4_e2m1fn", "float8_e5m2"])
def test_weights_are_packed_again_in_onnx_and_engine_files(name, count, tmp_path):
    codes = np.resize(every_value(name)[:15], count)
    nodes = [node("Cast", "w", "wide", to=onnx.TensorProto.FLOAT), node("Add", "wide x")]
    feed = {"x": f32(0)}
    model = model_of(nodes, feed, {"w": codes}, opset=25)
    engine = plumb.build(model, device="cpu")
    written = onnx.load_from_string(engine.model.serialize())
    assert written.graph.initializer[0].raw_data == model.graph.initializer[0].raw_data
    engine.save(tmp_path / "engine.plumb")
    np.testing.assert_array_equal(plumb.load(tmp_path / "engine.plumb").run(feed)["y"], f32(codes))


def test_a_packed_tensor_of_the_wrong_length_is_refused():
    model = model_of([node("Identity", "w")], {}, {"w": every_value("int4")})
    model.graph.initializer[0].raw_data += b"\0"
    with pytest.raises(plumb.ModelError, match="'w' is int4 16, which takes 8 bytes, but it has 9"):
        plumb.build(model)


def test_an_input_that_does_not_fit_four_bits_is_refused():
    codes = every_value("int4")
    engine = plumb.build(model_of([node("Identity", "x")], {"x": codes}), device="cpu")
    np.testing.assert_array_equal(engine.run({"x": codes})["y"], codes.astype(np.int8))
    with pytest.raises(plumb.InputError, match="do not fit the int4"):
        engine.run({"x": np.full(16, 8, np.int8)})


def test_arithmetic_on_float8_is_refused_by_name():
    model = model_of([node("Add", "x x")], {"x": every_value("float8_e4m3fn")})
    with pytest.raises(plumb.ModelError, match=r"to_y.*float8_e4m3fn.*dequantised"):
        plumb.build(model, device="cpu")


def test_tensor_files_carry_packed_types(cli, tmp_path):
    codes = every_value("int4")[3:14]
    onnx.save(model_of([node("Identity", "x")], {"x": codes}, open_sizes=True), tmp_path / "m.onnx")
    proto = numpy_helper.from_array(codes, "x")
    onnx.save_tensor(proto, tmp_path / "x.pb")
    for output in ("y.bin", "y.npy"):
        cli("run", "m.onnx", "--inputs", "x.pb", "--save-outputs", output, cwd=tmp_path)
    assert (tmp_path / "y.bin").read_bytes() == proto.raw_data
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), codes.astype(np.int8))
    again = ["--inputs", "x:y.bin", "--shapes", "x:11", "--save-outputs", "z.npy"]
    cli("run", "m.onnx", *again, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), codes.astype(np.int8))
