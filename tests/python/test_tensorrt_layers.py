"""Each layer against PyTorch, with an explicit batch and, where it can have one, an implicit."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from trt_helpers import EXPLICIT_BATCH, builder_on, run_by_name, run_implicit_batch

import plumb
import plumb.tensorrt as trt

GENERATOR = torch.manual_seed(0)
X, KERNEL, BIAS, MATRIX, PLANE, GAIN = (
    torch.randn(shape, generator=GENERATOR)
    for shape in [(2, 4, 6, 5), (4, 2, 3, 2), (4,), (1, 3, 5), (4, 6, 5), (5,)]
)
ONE = torch.ones(1)
A, E, M = trt.ActivationType, trt.ElementWiseOperation, trt.MatrixOperation


class Script:
    """A network whose input is X. `axis(n)` is what a script would call X's axis n."""

    def __init__(self, implicit):
        self.implicit = implicit
        self.builder = builder_on("cpu")
        self.builder.max_batch_size = len(X)
        self.network = self.builder.create_network(0 if implicit else EXPLICIT_BATCH)
        self.x = self.network.add_input("x", trt.float32, X.shape[implicit:])

    def add(self, kind, *arguments, **settings):
        layer = getattr(self.network, f"add_{kind}")(*arguments)
        for name, value in settings.items():
            setattr(layer, name, value)
        return layer.get_output(layer.num_outputs - 1)

    def constant(self, tensor):
        return self.add("constant", tensor.shape[self.implicit :], tensor.numpy())

    def dims(self, batch, *sizes):
        return sizes if self.implicit else (batch, *sizes)

    def axis(self, axis):
        return axis - self.implicit

    def mask(self, *axes):
        return sum(1 << self.axis(axis) for axis in axes)

    def order(self, *axes):
        return self.dims(0, *map(self.axis, axes))

    def run(self, output):
        self.network.mark_output(output)
        engine = self.builder.build_engine(self.network, self.builder.create_builder_config())
        if self.implicit:
            return run_implicit_batch(engine, [X.numpy()], "cpu")[0]
        return run_by_name(engine, {"x": X.numpy()}, "cpu")[0]


def activation(kind, **settings):
    return lambda s: s.add("activation", s.x, kind, **settings)


def binary(operation):
    return lambda s: s.add("elementwise", s.x, s.constant(PLANE[None]), operation)


def normalization(gain, *axes, **settings):
    return lambda s: s.add(
        "normalization", s.x, s.constant(gain), s.constant(-gain), s.mask(*axes), **settings
    )


def gather_top_rows(s):
    score = s.add("reduce", s.x, trt.ReduceOperation.MAX, s.mask(1, 3), False)
    rows = s.add("topk", score, trt.TopKOperation.MAX, 2, s.mask(1))
    return s.add("gather", s.x, rows, s.axis(2), num_elementwise_dims=int(not s.implicit))


def floor_divide_integers(s):
    whole = s.add("cast", s.add("scale", s.x, trt.ScaleMode.UNIFORM, None, 9 * ONE), trt.int32)
    return s.add("elementwise", whole, s.constant(torch.full((1, 1, 1, 1), 4).int()), E.FLOOR_DIV)


def padded_by_slice(mode):
    start, shape = (0, 0, -2, -1), (2, 4, 9, 8)
    return lambda s: s.add(
        "slice", s.x, s.dims(*start), s.dims(*shape), s.dims(1, 1, 1, 1), mode=trt.SampleMode[mode]
    )


def resize(size, **settings):
    return lambda s: s.add("resize", s.x, shape=s.dims(2, 4, *size), **settings)


LINEAR, COORDINATES = trt.InterpolationMode.LINEAR, trt.ResizeCoordinateTransformation
CHANNELS = BIAS.view(1, 4, 1, 1)
TOP_ROWS = X.amax((1, 3)).topk(2).indices
CASES = {
    "convolution": (
        lambda s: s.add(
            "convolution_nd",
            s.x,
            4,
            (3, 2),
            KERNEL,
            BIAS,
            num_groups=2,
            stride_nd=(2, 1),
            padding_nd=(1, 0),
            dilation_nd=(1, 2),
        ),
        F.conv2d(X, KERNEL, BIAS, (2, 1), (1, 0), (1, 2), 2),
    ),
    "same padding": (
        lambda s: s.add(
            "convolution",
            s.x,
            4,
            (3, 2),
            KERNEL,
            num_groups=2,
            padding_mode=trt.PaddingMode.SAME_UPPER,
        ),
        F.conv2d(F.pad(X, (0, 1, 1, 1)), KERNEL, groups=2),
    ),
    "deconvolution": (
        lambda s: s.add(
            "deconvolution_nd", s.x, 4, (3, 2), KERNEL, BIAS, num_groups=2, stride=(2, 2)
        ),
        F.conv_transpose2d(X, KERNEL, BIAS, 2, groups=2),
    ),
    "max pooling": (
        lambda s: s.add(
            "pooling_nd",
            s.x,
            trt.PoolingType.MAX,
            (2, 2),
            stride_nd=(2, 2),
            padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP,
        ),
        F.max_pool2d(X, 2, ceil_mode=True),
    ),
    "average pooling": (
        lambda s: s.add("pooling", s.x, trt.PoolingType.AVERAGE, trt.DimsHW(3, 3), padding=(1, 1)),
        F.avg_pool2d(X, 3, 1, 1, count_include_pad=False),
    ),
    "uniform scale": (
        lambda s: s.add("scale", s.x, trt.ScaleMode.UNIFORM, ONE, 3 * ONE, 2 * ONE),
        (3 * X + 1) ** 2,
    ),
    "elementwise scale": (
        lambda s: s.add("scale", s.x, trt.ScaleMode.ELEMENTWISE, PLANE),
        X + PLANE,
    ),
    "scale on an axis": (
        lambda s: s.add("scale_nd", s.x, trt.ScaleMode.CHANNEL, None, GAIN, None, s.axis(3)),
        X * GAIN,
    ),
    "leaky relu": (activation(A.LEAKY_RELU, alpha=0.25), F.leaky_relu(X, 0.25)),
    "clip": (activation(A.CLIP, alpha=0, beta=0.5), X.clamp(0, 0.5)),
    "softplus": (activation(A.SOFTPLUS, alpha=3, beta=2), 3 * F.softplus(2 * X)),
    "scaled tanh": (activation(A.SCALED_TANH, alpha=3, beta=2), 3 * torch.tanh(2 * X)),
    "selu": (activation(A.SELU, alpha=2, beta=3), 3 * F.elu(X, 2)),
    "hard sigmoid": (activation(A.HARD_SIGMOID, alpha=1 / 6, beta=0.5), F.hardsigmoid(X)),
    "erf gelu": (activation(A.GELU_ERF), F.gelu(X)),
    "tanh gelu": (activation(A.GELU_TANH), F.gelu(X, approximate="tanh")),
    "sum": (binary(E.SUM), X + PLANE),
    "min": (binary(E.MIN), X.minimum(PLANE)),
    "less": (binary(E.LESS), X < PLANE),
    "floor division": (binary(E.FLOOR_DIV), (X / PLANE).floor()),
    "integer floor division": (floor_divide_integers, (9 * X).int() // 4),
    "reciprocal": (lambda s: s.add("unary", s.x, trt.UnaryOperation.RECIP), 1 / X),
    "select": (
        lambda s: s.add("select", binary(E.GREATER)(s), s.x, s.constant(CHANNELS)),
        X.where(X > PLANE, CHANNELS),
    ),
    "matrix by transpose": (
        lambda s: s.add("matrix_multiply", s.x, M.NONE, s.constant(MATRIX[None]), M.TRANSPOSE),
        X @ MATRIX.mT,
    ),
    "matrix by vector": (
        lambda s: s.add("matrix_multiply", s.x, M.NONE, s.constant(GAIN.view(1, 1, 5)), M.VECTOR),
        X @ GAIN,
    ),
    "shuffle": (
        lambda s: s.add(
            "shuffle",
            s.x,
            first_transpose=s.order(2, 1, 3),
            reshape_dims=s.dims(0, 0, -1),
            second_transpose=s.order(2, 1),
        ),
        X.transpose(1, 2).reshape(2, 6, 20).mT,
    ),
    "concatenation": (lambda s: s.add("concatenation", [s.x, s.x]), torch.cat([X, X], 1)),
    "concatenation on an axis": (
        lambda s: s.add("concatenation", [s.x, s.x], axis=s.axis(3)),
        torch.cat([X, X], 3),
    ),
    "mean": (
        lambda s: s.add("reduce", s.x, trt.ReduceOperation.AVG, s.mask(1, 3), True),
        X.mean((1, 3), keepdim=True),
    ),
    "softmax": (lambda s: s.add("softmax", s.x), X.softmax(1)),
    "softmax on an axis": (lambda s: s.add("softmax", s.x, axes=s.mask(3)), X.softmax(3)),
    "bottom k": (
        lambda s: s.add("topk", s.x, trt.TopKOperation.MIN, 2, s.mask(2)),
        X.topk(2, 2, largest=False).indices.int(),
    ),
    "gather": (
        lambda s: s.add("gather", s.x, s.add("constant", (2,), np.int32([4, 1])), s.axis(3)),
        X[..., [4, 1]],
    ),
    "gather for each sample": (
        gather_top_rows,
        torch.stack([x[:, rows] for x, rows in zip(X, TOP_ROWS, strict=True)]),
    ),
    "slice": (
        lambda s: s.add("slice", s.x, s.dims(0, 1, 0, 4), s.dims(2, 2, 3, 5), s.dims(1, 1, 2, -1)),
        X[:, 1:3, ::2].flip(3),
    ),
    "slice with a stride of 0": (
        lambda s: s.add("slice", s.x, s.dims(0, 1, 0, 0), s.dims(2, 3, 6, 5), s.dims(1, 0, 1, 1)),
        X[:, [1, 1, 1]],
    ),
    "slice that fills": (padded_by_slice("FILL"), F.pad(X, (1, 2, 2, 1))),
    "slice that clamps": (padded_by_slice("CLAMP"), F.pad(X, (1, 2, 2, 1), "replicate")),
    "slice that reflects": (padded_by_slice("REFLECT"), F.pad(X, (1, 2, 2, 1), "reflect")),
    "slice that wraps": (padded_by_slice("WRAP"), F.pad(X, (1, 2, 2, 1), "circular")),
    "padding": (lambda s: s.add("padding_nd", s.x, (1, -1), (0, 2)), F.pad(X, (-1, 2, 1, 0))),
    "nearest resize": (resize((9, 12)), F.interpolate(X, (9, 12))),
    "resize by whole scales": (
        lambda s: s.add("resize", s.x, scales=s.dims(1, 1, 2, 3)),
        F.interpolate(X, scale_factor=(2, 3)),
    ),
    "resize by fractional scales": (
        lambda s: s.add(
            "resize",
            s.x,
            scales=s.dims(1, 1, 1.3, 1.5),
            resize_mode=LINEAR,
            coordinate_transformation=COORDINATES.HALF_PIXEL,
        ),
        F.interpolate(X, (7, 7), mode="bilinear"),
    ),
    "resize with aligned corners": (
        resize((4, 9), resize_mode=LINEAR, coordinate_transformation=COORDINATES.ALIGN_CORNERS),
        F.interpolate(X, (4, 9), mode="bilinear", align_corners=True),
    ),
    "parametric relu": (
        lambda s: s.add("parametric_relu", s.x, s.constant(CHANNELS)),
        F.prelu(X, BIAS),
    ),
    "lrn": (
        lambda s: s.add("lrn", s.x, 3, 0.5, 0.75, 2),
        F.local_response_norm(X, 3, 0.5, 0.75, 2),
    ),
    "layer norm": (
        normalization(GAIN.view(1, 1, 1, 5), 3, epsilon=0.1),
        F.layer_norm(X, (5,), GAIN, -GAIN, 0.1),
    ),
    "instance norm": (normalization(CHANNELS, 2, 3), F.instance_norm(X, weight=BIAS, bias=-BIAS)),
    "group norm": (normalization(CHANNELS, 2, 3, num_groups=2), F.group_norm(X, 2, BIAS, -BIAS)),
    "group norm with a scale for each group": (
        normalization(CHANNELS[:, :2], 2, 3, num_groups=2),
        F.group_norm(X, 2, BIAS[[0, 0, 1, 1]], -BIAS[[0, 0, 1, 1]]),
    ),
}


@pytest.mark.parametrize("implicit", [False, True], ids=["explicit", "implicit"])
@pytest.mark.parametrize("case", CASES)
def test_a_layer_computes_what_pytorch_does(case, implicit):
    define, expected = CASES[case]
    script = Script(implicit)
    output = define(script)
    assert output.shape == expected.shape[implicit:]
    torch.testing.assert_close(torch.from_numpy(script.run(output)), expected)


def whole(s, *values):
    return s.constant(torch.tensor(values, dtype=torch.int32).squeeze())


def quantized(scale, **settings):
    def define(s):
        codes = s.add("quantize", s.x, s.constant(scale), **settings)
        return s.add("dequantize", codes, s.constant(scale), **settings)

    return define


def last_rows(s):
    """The slice is added before the layers that give its start."""
    layer = s.network.add_slice(s.x, (), (2, 2, 3, 4), (1, 1, 1, 1))
    layer.set_input(1, s.add("elementwise", s.add("shape", s.x), whole(s, 2, 2, 3, 4), E.SUB))
    return layer.get_output(0)


def linspace(s):
    layer = s.network.add_fill((2, 3), trt.FillOperation.LINSPACE, trt.int32)
    layer.set_input(1, whole(s, 5))
    layer.set_input(2, whole(s, 10, 1))
    return layer.get_output(0)


GRID = torch.rand(2, 3, 3, 2, generator=GENERATOR) * 2.4 - 1.2
ORDER = X.argsort(2).int()
STEPS = torch.tensor([0.5, 0.25, 2**-7, 1])
EXPLICIT_CASES = {
    "slice from a tensor": (last_rows, X[:, -2:, -3:, -4:]),
    "grid sample": (
        lambda s: s.add("grid_sample", s.x, s.constant(GRID)),
        F.grid_sample(X, GRID, align_corners=False),
    ),
    "einsum": (
        lambda s: s.add("einsum", [s.x, s.constant(GAIN)], "abcd,d->cab"),
        (X @ GAIN).movedim(2, 0),
    ),
    "scatter": (
        lambda s: s.add("scatter", s.x, s.constant(ORDER), s.x, trt.ScatterMode.ELEMENT, axis=2),
        X.scatter(2, ORDER.long(), X),
    ),
    "one hot": (
        lambda s: s.add(
            "one_hot", whole(s, 2, 0), s.constant(torch.tensor([0.0, 1])), whole(s, 3), -1
        ),
        F.one_hot(torch.tensor([2, 0]), 3).float(),
    ),
    "cumulative sum": (
        lambda s: s.add("cumulative", s.x, whole(s, 3), trt.CumulativeOperation.SUM, False, True),
        X.flip(3).cumsum(3).flip(3),
    ),
    "unsqueeze and squeeze": (
        lambda s: s.add("squeeze", s.add("unsqueeze", s.x, whole(s, 0, 2, 5)), whole(s, 0, 5)),
        X[:, None],
    ),
    "reverse sequence": (
        lambda s: s.add("reverse_sequence", s.x, whole(s, 5, 1), batch_axis=0, sequence_axis=3),
        torch.stack([X[0].flip(2), X[1]]),
    ),
    "linspace": (linspace, torch.tensor([[5, 6, 7], [15, 16, 17]], dtype=torch.int32)),
    "quantize": (
        quantized(ONE / 64),
        torch.fake_quantize_per_tensor_affine(X, 1 / 64, 0, -128, 127),
    ),
    "quantize by channel": (
        quantized(STEPS, axis=1),
        torch.fake_quantize_per_channel_affine(X, STEPS, torch.zeros(4).int(), 1, -128, 127),
    ),
}


@pytest.mark.parametrize("case", EXPLICIT_CASES)
def test_a_layer_of_later_releases_computes_what_pytorch_does(case):
    define, expected = EXPLICIT_CASES[case]
    script = Script(implicit=False)
    output = define(script)
    assert output.shape == expected.shape
    torch.testing.assert_close(torch.from_numpy(script.run(output)), expected)


def test_a_shuffle_takes_its_shape_from_a_tensor():
    script = Script(implicit=False)
    reversed_shape = script.add("slice", script.add("shape", script.x), (3,), (4,), (-1,))
    shuffle = script.network.add_shuffle(script.x)
    shuffle.set_input(1, reversed_shape)
    np.testing.assert_array_equal(script.run(shuffle.get_output(0)), X.reshape(5, 6, 4, 2))


def test_weights_of_the_wrong_count_name_their_layer():
    script = Script(implicit=False)
    output = script.add("convolution_nd", script.x, 5, (3, 3), KERNEL, name="stem")
    with pytest.raises(plumb.ModelError, match="layer 'stem': 48 weights"):
        script.run(output)
