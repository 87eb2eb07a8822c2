"""Operators whose meaning hangs on sizes, at sizes on both sides of each decision."""

import itertools

import numpy as np
import pytest
from import_graphs import assert_matches_reference, normal, parse

import plumb

END = 2**63 - 1


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_agrees_with_python_at_every_length(step):
    for start, end in itertools.product(
        [0, 3, -2, 100, -100], [4, -1, 70, 2**31 - 1, -(2**31), END, -END]
    ):
        model = parse(
            f"(float[n] x) => (float[m] y) <int64[1] a = {{{start}}}, int64[1] b = {{{end}}},"
            f" int64[1] axes = {{0}}, int64[1] s = {{{step}}}> {{ y = Slice(x, a, b, axes, s) }}"
        )
        engine = plumb.build(model, device="cpu")
        for length in (9, 0, 1, 3, 120):
            x = normal(length)
            # Unlike Python, ONNX moves a backward slice's start up to the first element.
            first = max(start, -length) if step < 0 else start
            np.testing.assert_array_equal(engine.run({"x": x})["y"], x[first:end:step])


def test_slice_bounds_may_be_inputs_or_come_from_the_data(any_plan):
    model = parse("""(float[n] x, int64[1] start, float[1] end) => (float[m] y) {
        stop = Cast<to = 7>(end)
        y = Slice(x, start, stop)
    }""")
    engine, x = plumb.build(model, device=any_plan), normal(10)
    for start, end in [(2, 7), (-4, -1), (6, 3), (0, 1000), (-50, 2)]:
        got = engine.run({"x": x, "start": np.array([start]), "end": np.float32([end])})
        np.testing.assert_array_equal(got["y"], x[start:end])


def test_either_operand_may_turn_out_to_be_one_long(any_plan):
    model = parse("(float[a, b] x, float[c, d] z) => (float[e, f] y) { y = Sub(x, z) }")
    engine = plumb.build(model, device=any_plan)
    for left, right in [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 1), (1, 1)), ((0, 4), (1, 4))]:
        x, z = normal(*left), 2 * normal(*right)
        np.testing.assert_array_equal(engine.run({"x": x, "z": z})["y"], x - z)


def test_sizes_from_the_data_broadcast_or_fail_at_run_time(any_plan):
    model = parse("""(float[n] x, bool[n] p, bool[n] q) => (float[m] y) {
        a = Compress(x, p)
        b = Compress(x, q)
        y = Sub(a, b)
    }""")
    engine, x = plumb.build(model, device=any_plan), normal(4)
    masks = {k: np.arange(4) >= 4 - k for k in range(5)}
    for p, q in [(3, 3), (1, 4), (2, 1), (0, 1), (0, 0)]:
        got = engine.run({"x": x, "p": masks[p], "q": masks[q]})
        np.testing.assert_array_equal(got["y"], x[masks[p]] - x[masks[q]])
    with pytest.raises(plumb.InputError, match="Sub.*broadcast"):
        engine.run({"x": x, "p": masks[2], "q": masks[3]})


@pytest.mark.parametrize(("declared", "dtype"), [("int64", np.int64), ("float", np.float32)])
def test_reshape_takes_0_and_minus_1_from_an_input_or_from_the_data(declared, dtype):
    model = parse(f"""(float[a, b] x, {declared}[2] given) => (float[c, d] y) {{
        shape = Cast<to = 7>(given)
        y = Reshape(x, shape)
    }}""")
    engine, x = plumb.build(model, device="cpu"), normal(4, 6)
    for given, meant in [((8, 3), (8, 3)), ((0, -1), (4, 6)), ((-1, 2), (12, 2)), ((4, 0), (4, 6))]:
        got = engine.run({"x": x, "given": np.array(given, dtype)})
        np.testing.assert_array_equal(got["y"], x.reshape(meant))
    with pytest.raises(plumb.InputError, match="Reshape"):
        engine.run({"x": x, "given": np.array([5, -1], dtype)})


def test_squeeze_without_axes_drops_whichever_are_one_long():
    engine = plumb.build(parse("(float[a, b] x) => (float[] y) { y = Squeeze(x) }"), device="cpu")
    for shape in [(2, 3), (1, 3), (2, 1), (1, 1)]:
        assert engine.run({"x": normal(*shape)})["y"].shape == np.empty(shape).squeeze().shape


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge", "constant"])
def test_padding_may_be_wider_than_the_axis(mode, any_plan):
    model = parse(
        f'(float[n] x) => (float[m] y) <int64[2] p = {{5, 2}}> {{ y = Pad<mode = "{mode}">(x, p) }}'
    )
    engine = plumb.build(model, device=any_plan)
    for x in map(normal, (9, 5, 3, 1)):
        np.testing.assert_array_equal(engine.run({"x": x})["y"], np.pad(x, (5, 2), mode))


WINDOWS = [
    'Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, w)',
    'Conv<auto_pad = "SAME_LOWER", strides = [2, 1], dilations = [1, 2]>(x, w)',
    'ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)',
    "ConvTranspose<strides = [2, 3], pads = [1, 0, 1, 2], output_padding = [1, 2],"
    " group = 2>(x, w)",
    "MaxPool<kernel_shape = [3, 2], strides = [2, 3], pads = [1, 1, 1, 1], ceil_mode = 1>(x)",
    'MaxPool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_LOWER">(x)',
    'AveragePool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER">(x)',
    "AveragePool<kernel_shape = [3, 3], strides = [2, 3], pads = [1, 1, 1, 1], ceil_mode = 1,"
    " count_include_pad = 1>(x)",
    "LpPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1, p = 3>(x)",
    "GlobalLpPool<p = 3>(x)",
    "LRN<size = 2, alpha = 0.3>(x)",
]
IMAGES = [(2, 2, 8, 9), (1, 2, 3, 4), (1, 2, 10, 5), (3, 2, 7, 15)]


@pytest.mark.parametrize("node", WINDOWS)
def test_windows_are_placed_for_each_image_size(node, any_plan):
    model = parse(f"(float[n, 2, h, v] x, float[2, 2, 3, 3] w) => (float[] y) {{ y = {node} }}")
    feeds = [{"x": normal(*shape), "w": normal(2, 2, 3, 3)} for shape in IMAGES]
    assert_matches_reference(model, feeds, any_plan)


@pytest.mark.parametrize(
    "mode",
    [
        'mode = "nearest"',
        'mode = "nearest", nearest_mode = "floor"',
        'mode = "nearest", nearest_mode = "round_prefer_ceil"',
        'mode = "nearest", nearest_mode = "ceil"',
        'mode = "linear"',
        'mode = "cubic"',
        'mode = "linear", antialias = 1',
        'mode = "cubic", exclude_outside = 1',
    ],
)
def test_resize_follows_the_image_size(mode, any_plan):
    conventions = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    ]
    targets = ["twice", "uneven", ", sizes"]
    nodes = [
        f"y{k} = Resize<{mode}, axes = [2, 3],"
        f' coordinate_transformation_mode = "{name}">(x, , {to})'
        for k, (name, to) in enumerate(itertools.product(conventions, targets))
    ]
    model = parse(
        f"(float[n, 2, h, w] x) => ({', '.join(f'float[] y{k}' for k in range(len(nodes)))})"
        " <float[2] twice = {2, 3}, float[2] uneven = {0.6, 1.7}, int64[2] sizes = {6, 7}>"
        f" {{ {' '.join(nodes)} }}"
    )
    assert_matches_reference(model, [{"x": normal(*shape)} for shape in IMAGES], any_plan)


def test_resize_scales_may_be_computed_from_sizes(any_plan):
    model = parse("""(float[h, w] x) => (float[] y) <float[2] wanted = {12, 6}> {
        sizes = Shape(x)
        real = Cast<to = 1>(sizes)
        scales = Div(wanted, real)
        y = Resize<mode = "linear">(x, , scales)
    }""")
    assert_matches_reference(
        model, [{"x": normal(*s)} for s in [(8, 9), (5, 3), (24, 7)]], any_plan
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("ab,ab,b->", [(2, 3), (2, 1), (3,)]),
        ("Ba,aA", [(2, 3), (3, 4)]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes):
    feed = {f"x{k}": normal(*shape) for k, shape in enumerate(shapes)}
    inputs = ", ".join(f"float[{', '.join('?' * x.ndim)}] {name}" for name, x in feed.items())
    model = parse(
        f'({inputs}) => (float[] y) {{ y = Einsum<equation = "{equation}">({", ".join(feed)}) }}'
    )
    got = plumb.build(model, device="cpu").run(feed)["y"]
    np.testing.assert_allclose(got, np.einsum(equation, *feed.values()), atol=1e-5)


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("Softmax(x)", 11),
        ("LogSoftmax<axis = 0>(x)", 7),
        ("Hardmax(x)", 11),
        ("Clip<min = -0.5>(x)", 7),
        ("Slice<starts = [1], ends = [-1], axes = [2]>(x)", 9),
        ("Pad<pads = [0, 1, -1, 0, 0, 2], value = 3.0>(x)", 10),
        ("ReduceSum<axes = [1], keepdims = 0>(x)", 11),
        ("Unsqueeze<axes = [-1, 0]>(x)", 11),
        ('Upsample<scales = [1.0, 1.5, 2.0], mode = "linear">(x)', 7),
        ("Upsample<scales = [1.0, 1.5, 2.0]>(x)", 8),
    ],
)
def test_old_opsets_keep_their_own_meaning(node, opset):
    model = parse(f"(float[a, b, c] x) => (float[] y) {{ y = {node} }}", opset)
    assert_matches_reference(model, [{"x": normal(2, 3, 4)}, {"x": normal(1, 5, 7)}])


def test_selections_may_be_empty(any_plan):
    model = parse("""(int64[n, 2] x)
        => (int64[] at, int64[] rows, int64[] a, int64[] b, int64[] c) {
        at = NonZero(x)
        rows, a, b, c = Unique<axis = 0, sorted = 0>(x)
    }""")
    rng = np.random.default_rng(0)
    feeds = [
        {"x": rng.integers(0, top, (rows, 2))} for rows, top in [(40, 3), (5, 1), (0, 2), (1, 9)]
    ]
    assert_matches_reference(model, feeds, any_plan)


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_takes_any_number_of_regions(mode, ratio, any_plan):
    model = parse(f"""(float[2, 3, h, w] x, float[r, 4] rois, int64[r] at) => (float[] y) {{
        y = RoiAlign<output_height = 2, output_width = 3,
                     sampling_ratio = {ratio}, mode = "{mode}">(x, rois, at)
    }}""")
    rois = np.float32([[0, 0, 9, 7], [2.5, 1.25, 3, 6], [-4, -3, 5, 20], [3, 3, 3, 3]])
    feeds = [
        {"x": normal(2, 3, 8, 10), "rois": rois[:n], "at": np.arange(n) % 2} for n in (4, 1, 0)
    ]
    assert_matches_reference(model, feeds, any_plan)


def test_max_roi_pool_matches_the_reference():
    model = parse("""(float[2, 3, 8, 10] x, float[r, 5] rois) => (float[] y) {
        y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, rois)
    }""")
    rois = np.float32([[0, 0, 0, 18, 14], [1, 5, 3, 7, 11], [1, 30, 30, 40, 40]])
    assert_matches_reference(model, [{"x": normal(2, 3, 8, 10), "rois": rois}])


def test_a_window_may_slide_over_the_square_of_a_dynamic_size():
    model = parse(
        """(float[1, 1, n, n] x) => (float[1, 1, m] y) <int64[3] flat = {1, 1, -1}> {
            row = Reshape(x, flat)
            y = MaxPool<kernel_shape = [3]>(row)
        }"""
    )
    x = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
    y = plumb.build(model, device="cpu").run({"x": x})["y"]
    np.testing.assert_array_equal(y.ravel(), np.arange(2, 9))


def padded_layers(layers, step):
    """Each layer pads to a window and takes a softmax in each; `step` makes what it pads by."""
    nodes = "".join(
        f"""size{k} = Shape <start=1, end=2> (x{k})
        window{k} = Constant <value_ints=[{3 + k % 5}]> ()
        rest{k} = Mod (size{k}, window{k})  {step.format(k=k)}
        pads{k} = Concat <axis=0> (zero, zero, zero, more{k})
        padded{k} = Pad (x{k}, pads{k})
        x{k + 1} = Softmax <axis=1> (padded{k})
        """
        for k in range(layers)
    )
    return parse(
        f"""(float[1,n] x0) => (float[1,?] x{layers}) <int64[1] zero = {{0}}> {{ {nodes} }}"""
    )


@pytest.mark.parametrize(
    "step",
    [
        "short{k} = Sub (window{k}, rest{k})  more{k} = Mod (short{k}, window{k})",
        "more{k} = Mul (rest{k}, rest{k})",
    ],
)
def test_a_size_may_use_the_last_one_twice_in_every_layer(step):
    # Written out, the last size would have more than 2**60 terms.
    assert_matches_reference(padded_layers(60, step), [{"x0": normal(1, n)} for n in (1, 50)])


def test_inputs_with_their_own_batch_names_must_agree_only_where_they_meet():
    inputs = ", ".join(f"float[b{k},2] x{k}" for k in range(6))
    model = parse(
        f"""({inputs}) => (float[?,6] y, float[?,2] z)
        {{ y = Concat <axis=1> (x0, x1, x2)  s = Add (x3, x4)  z = Concat <axis=0> (s, x5, x1) }}"""
    )
    feeds = [
        {f"x{k}": normal(rows, 2) + k for k, rows in enumerate(batches)}
        for batches in [(3, 3, 3, 2, 2, 5), (1, 1, 1, 1, 4, 2)]
    ]
    assert_matches_reference(model, feeds)
    with pytest.raises(plumb.InputError, match="concatenation"):
        plumb.build(model).run(feeds[0] | {"x2": normal(4, 2)})
