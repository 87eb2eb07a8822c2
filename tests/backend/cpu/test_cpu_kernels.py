"""Generated kernels on the CPU, at sizes that take each schedule, against NumPy in float64."""

import numpy as np
import onnx.parser
import pytest

import plumb

TYPE_NAMES = {"float32": "float", "float64": "double"}


def run(body, outputs, **inputs):
    """Run ONNX text on one thread and on three, which must give the same bits."""
    declared = ", ".join(
        f"{TYPE_NAMES.get(x.dtype.name, x.dtype.name)}{list(x.shape) or ''} {name}"
        for name, x in inputs.items()
    )
    header = '<ir_version: 10, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} g ({declared}) => ({outputs}) {{ {body} }}")
    one, three = (plumb.build(model, device="cpu", threads=n).run(inputs) for n in (1, 3))
    assert all(one[name].tobytes() == three[name].tobytes() for name in one)
    return one["y"]


def result(exact, type_name="float"):
    return f"{type_name}[{','.join('?' * exact.ndim)}] y"


def normal(shape, mean=0.0):
    return (np.random.default_rng(0).standard_normal(shape) + mean).astype(np.float32)


def error(got, exact):
    assert got.shape == exact.shape
    return np.abs(got - exact).max() / np.abs(exact).max()


REDUCTIONS = [
    ((37, 100), [1]),
    ((3, 9001), [1]),
    ((1, 300_001), [1]),
    ((5000, 3), [1]),
    ((2, 49, 333), [1]),
    ((1, 20_000, 24), [1]),
    ((2, 700, 6, 10), [1, 3]),
    ((3, 50, 5, 70), [0, 2]),
    ((4, 300, 3), [0, 2]),
]


@pytest.mark.parametrize(("shape", "axes"), REDUCTIONS)
@pytest.mark.parametrize("kind", ["Mean", "Max"])
def test_reductions_are_accurate_in_every_schedule(kind, shape, axes):
    x = normal(shape, mean=3)
    exact = getattr(np, kind.lower())(x.astype(np.float64), tuple(axes), keepdims=True)
    assert error(run(f"y = Reduce{kind} <axes={axes}> (x)", result(exact), x=x), exact) < 3e-7


@pytest.mark.parametrize(("shape", "axes"), REDUCTIONS)
def test_integer_reductions_are_exact(shape, axes):
    x = np.random.default_rng(0).integers(-(2**62), 2**62, shape)
    exact = x.min(tuple(axes), keepdims=True)
    got = run(f"y = ReduceMin <axes={axes}> (x)", result(exact, "int64"), x=x)
    np.testing.assert_array_equal(got, exact)


@pytest.mark.parametrize("shape", [shape for shape, axes in REDUCTIONS if axes == [1]])
def test_argmax_gives_the_first_of_equal_values(shape):
    x = np.round(normal(shape))
    exact = x.argmax(1, keepdims=True)
    np.testing.assert_array_equal(
        run("y = ArgMax <axis=1> (x)", result(exact, "int64"), x=x), exact
    )


@pytest.mark.parametrize("shape", [shape for shape, axes in REDUCTIONS if axes == [1]])
def test_softmax_makes_several_passes_over_any_row(shape):
    x = normal(shape, mean=100)
    exact = np.exp(x.astype(np.float64) - 100)
    exact /= exact.sum(1, keepdims=True)
    assert error(run("y = Softmax <axis=1> (x)", result(exact), x=x), exact) < 1e-6


@pytest.mark.parametrize("length", [5, 768, 200_003])
def test_variance_survives_a_large_mean(length):
    x = normal((2, length), mean=1000)
    wide = x.astype(np.float64)
    exact = 1 / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    got = run("n, m, y = LayerNormalization (x, g)", result(exact), x=x, g=normal(length))
    assert error(got, exact) < 1e-6


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
@pytest.mark.parametrize("shape", [(2, 131, 70), (1, 3, 5001), (1, 5001, 3)])
def test_transposes_move_every_element(shape, dtype):
    x = (normal(shape) * 50).astype(np.int64).astype(dtype)
    exact = x.transpose(0, 2, 1)
    got = run("y = Transpose <perm=[0,2,1]> (x)", result(exact, TYPE_NAMES.get(dtype, dtype)), x=x)
    np.testing.assert_array_equal(got, exact)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_masked_and_irregular_loads(mode):
    x = normal((3, 70, 90))
    exact = np.pad(x, ((1, 0), (2, 5), (7, 3)), mode)
    body = f'p = Constant <value_ints=[1,2,7,0,5,3]> () y = Pad <mode="{mode}"> (x, p)'
    np.testing.assert_array_equal(run(body, result(exact), x=x), exact)


@pytest.mark.parametrize("axis", [0, 1])
def test_indirect_loads_wrap_and_report_faults(axis):
    x = normal((90, 90))
    i = np.random.default_rng(0).integers(-90, 90, 200)
    body = f"y = Gather <axis={axis}> (x, i)"
    np.testing.assert_array_equal(run(body, result(x), x=x, i=i), x.take(i, axis))
    i[177] = 90
    with pytest.raises(plumb.InputError):
        run(body, result(x), x=x, i=i)


def test_long_scans_do_not_drift():
    x = normal((2, 100_000, 3), mean=1)
    exact = x.astype(np.float64).cumsum(1)
    got = run("a = Constant <value_int=1> () y = CumSum (x, a)", result(exact), x=x)
    assert error(got, exact) < 1e-7


@pytest.mark.parametrize("k", [1, 7, 3000])
def test_top_k_is_stable_and_nan_is_largest(k):
    x = np.round(normal((3, 3000)) * 3)
    x[1, 17] = np.nan
    exact = np.argsort(-np.nan_to_num(x, nan=np.inf), kind="stable")[:, :k]
    got = run(f"k = Constant <value_ints=[{k}]> () v, y = TopK (x, k)", result(exact, "int64"), x=x)
    np.testing.assert_array_equal(got, exact)


RAMPS = {
    "y = Relu (s)": lambda s: np.maximum(s, 0),
    "y = Clip (s, zero, six)": lambda s: np.clip(s, 0, 6),
    "y = Clip (s, six, zero)": lambda s: np.minimum(np.maximum(s, 6), 0),
    "m = Min (s, zero) y = Max (m, six)": lambda s: np.maximum(np.minimum(s, 0), 6),
    "y = HardSwish (s)": lambda s: s * np.clip(s / 6 + 0.5, 0, 1),
    "h = HardSigmoid (s) y = Add (s, h)": lambda s: s + np.clip(s * 0.2 + 0.5, 0, 1),
    "h = Relu (s) g = Mul (s, h) y = Sub (g, h)": lambda s: (s - 1) * np.maximum(s, 0),
}


@pytest.mark.parametrize("columns", [32, 35])
@pytest.mark.parametrize("ramp", RAMPS)
def test_epilogues_done_in_registers_mean_what_they_say(ramp, columns):
    a, b, bias = normal((13, 20)), normal((20, columns)), normal(columns)
    a[5, 0] = np.nan
    exact = RAMPS[ramp](a.astype(np.float64) @ b + bias)
    body = f"""zero = Constant <value_float=0.0> () six = Constant <value_float=6.0> ()
               p = MatMul (a, b) s = Add (p, c) {ramp}"""
    got = run(body, result(exact), a=a, b=b, c=bias)
    np.testing.assert_allclose(got, exact, rtol=1e-5, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("shape", [(1, 3, 61, 150), (1, 40, 30, 33)])
def test_windows_and_seams_cut_tiles_without_losing_points(shape):
    x = normal(shape, mean=-5)
    joined = np.concatenate([x, -x, x], 3)
    padded = np.pad(joined, ((0, 0), (0, 0), (2, 1), (2, 2)), constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (4, 5), (2, 3))
    exact = windows[:, :, :, ::2].max((4, 5))
    body = """n = Neg (x) j = Concat <axis=3> (x, n, x)
              y = MaxPool <kernel_shape=[4,5], pads=[2,2,1,2], strides=[1,2]> (j)"""
    np.testing.assert_array_equal(run(body, result(exact), x=x), exact)


@pytest.mark.parametrize("shape", [(1, 2, 5, 40), (2, 3, 37, 300), (1, 1, 3, 9)])
@pytest.mark.parametrize("scale", [0.3, 0.5, 1.7, 2.0])
def test_columns_that_lie_close_together_are_gathered(shape, scale):
    x = normal(shape)
    rows, cols = (
        (np.arange(int(np.float32(n) * np.float32(s))) / np.float32(s)).astype(np.float32)
        for n, s in ((shape[2], 2), (shape[3], scale))
    )
    exact = x[:, :, rows.astype(int)][..., cols.astype(int)]
    body = f"""scales = Constant <value_floats=[1.0, 1.0, 2.0, {scale}]> ()
    y = Resize <coordinate_transformation_mode="asymmetric", nearest_mode="floor"> (x, , scales)"""
    np.testing.assert_array_equal(run(body, result(exact), x=x), exact)


@pytest.mark.parametrize("shape", [(17, 18710), (16, 4097), (40, 16), (33, 7)])
def test_softmax_keeps_a_long_row_and_folds_a_short_one(shape):
    x = normal(shape) * 3
    exact = np.exp(x.astype(np.float64))
    exact /= exact.sum(1, keepdims=True)
    assert error(run("y = Softmax <axis=1> (x)", result(exact), x=x), exact) < 1e-6


@pytest.mark.parametrize("shape", [(3, 50, 24), (2, 7, 333), (5, 400, 3)])
def test_arithmetic_in_one_pass_rounds_at_every_step(shape):
    x, row, column = normal(shape), normal(shape[2], mean=1), normal((shape[1], 1), mean=2)
    exact = (row - ((x - column) * row * x + column) * x - row + x) * column
    body = """a = Sub (x, c) b = Mul (r, a) d = Mul (b, x) e = Add (c, d) f = Mul (e, x)
              g = Sub (r, f) h = Sub (g, r) i = Add (h, x) y = Mul (i, c)"""
    np.testing.assert_array_equal(run(body, result(exact), x=x, r=row, c=column), exact)


@pytest.mark.parametrize(("height", "width", "channels"), [(6, 102, 24), (12, 18, 5), (6, 6, 700)])
def test_indices_kept_between_tiles_follow_the_tile(height, width, channels):
    """A pyramid's levels, each gated, enlarged and joined along the channels."""
    gate = normal((2, 1, 1, channels), mean=1)
    levels = {f"x{k}": normal((2, height // k, width // k, channels), mean=k) for k in (1, 2, 3)}
    exact = np.concatenate(
        [(x * gate + x).repeat(k, 1).repeat(k, 2) for k, x in enumerate(levels.values(), 1)], 3
    )
    body = "".join(
        f"""s{k} = Constant <value_floats=[1.0, {k}.0, {k}.0, 1.0]> ()
        m{k} = Mul (x{k}, g) a{k} = Add (m{k}, x{k}) u{k} = Resize (a{k}, , s{k}) """
        for k in (1, 2, 3)
    )
    got = run(f"{body} y = Concat <axis=3> (u1, u2, u3)", result(exact), g=gate, **levels)
    np.testing.assert_array_equal(got, exact)


@pytest.mark.parametrize("declared", ["N", "1003", "70001"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6, 1])
def test_true_positions_are_listed_in_one_pass(declared, share):
    mask = np.random.default_rng(0).random(1003 if declared == "N" else int(declared)) < share
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 17]>
        g (bool[{declared}] x) => (int64[1,?] y) {{ y = NonZero (x) }}"""
    )
    engine = plumb.build(model, device="cpu")
    assert "top_k" in [kernel.kind for kernel in plumb.inspect(engine).kernels]
    np.testing.assert_array_equal(engine.run({"x": mask})["y"], np.nonzero(mask))


def test_results_that_are_computed_in_place_belong_to_the_caller():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 17]>
        g (float[N] x) => (float[N] y, float[N] z, float[N] x) { y = Neg (x) z = Identity (y) }"""
    )
    engine = plumb.build(model, device="cpu")
    inputs = [normal(length, mean=k) for k, length in enumerate((500, 500, 0, 900, 3))]
    results = [engine.run({"x": x}) for x in inputs]
    for x, given in zip(inputs, results, strict=True):
        np.testing.assert_array_equal([given["y"], given["z"], given["x"]], [-x, -x, x])
        assert not np.shares_memory(given["y"], given["z"])
        assert not np.shares_memory(given["x"], x)
