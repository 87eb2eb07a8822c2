"""Which nodes share a kernel, and that the results are the reference's however they are grouped."""

import numpy as np
import pytest

import plumb
from small_models import parse


def weights(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.3, shape).astype(np.float32)


def kernels(model, device="cpu:gpu-plan", shapes=None, **options):
    """Check the engine against the reference, and return each kernel's source nodes."""
    engine = plumb.build(model, device=device, **options)
    inputs = engine.sample_inputs(shapes)
    exact = plumb.build(model, device="reference").run(inputs)
    tolerance = 4e-3 if options.get("precision") == "fp16" else 1e-5
    for name, got in engine.run(inputs).items():
        assert got.shape == exact[name].shape
        assert np.abs(got - exact[name]).max() <= tolerance * np.abs(exact[name]).max()
    return [
        {source.removeprefix("to_") for source in kernel.sources}
        for kernel in engine.inspect(shapes).kernels
    ]


def bottleneck():
    return parse(
        """block (float[N, 8, H, W] x) => (float[N, 16, H, W] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, wa)
            active = Relu(a)
            b = Conv <pads = [1, 1, 1, 1]> (active, wb)
            shortcut = Conv(x, ws)
            total = Add(b, shortcut)
            y = Relu(total)
        }""",
        wa=weights(8, 8, 3, 3),
        wb=weights(16, 8, 3, 3),
        ws=weights(16, 8, 1, 1),
    )


def test_the_long_branch_takes_the_residual_and_the_shortcut_runs_first(any_plan):
    found = [k for k in kernels(bottleneck(), any_plan, "x:2x8x7x5") if k]
    assert found == [{"shortcut"}, {"a", "active"}, {"b", "total", "y"}]


@pytest.mark.parametrize(("operator", "count", "joined"), [("Sin", 2, 0), ("Tanh", 30, 6)])
def test_an_epilogue_takes_only_what_compiles_quickly(operator, count, joined):
    chain = " ".join(f"x{k + 1} = {operator}(x{k})" for k in range(count))
    model = parse(
        f"chain (float[16, 32] x) => (float[16, 8] x{count}) {{ x0 = MatMul(x, w) {chain} }}",
        w=weights(32, 8),
    )
    assert [len(sources) for sources in kernels(model)] == [1 + joined, count - joined]
    assert len(kernels(model, "cpu")) == 1


def test_a_grids_places_and_weights_come_from_one_kernel(any_plan):
    model = parse(
        """warp (float[2, 9, 20, 30] x, float[2, 7, 50, 2] grid) => (float[2, 9, 7, 50] y) {
            y = GridSample(x, grid)
        }"""
    )
    assert len(kernels(model, any_plan)) == 2


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_group_norm_takes_its_statistics_from_the_convolution(any_plan, precision):
    model = parse(
        """block (float[N, 8, H, W] x) => (float[N, 40, H, W] y) <int64[3] groups = {0, 4, -1}> {
            image = Conv(x, w, bias)
            size = Shape(image)
            grouped = Reshape(image, groups)
            normed = InstanceNormalization(grouped, gain, shift)
            y = Reshape(normed, size)
        }""",
        w=weights(40, 8, 1, 1),
        bias=10 * weights(40),
        gain=weights(4),
        shift=weights(4, seed=1),
    )
    found = kernels(model, any_plan, "x:2x8x13x7", precision=precision)
    assert ({"image", "normed"} in found) == (any_plan != "cpu")


def test_without_fusion_each_node_has_a_kernel_of_its_own():
    found = kernels(bottleneck(), shapes="x:2x8x7x5", fusion=False)
    assert all(len(kernel) <= 1 for kernel in found)
    assert set().union(*found) == {"a", "active", "b", "shortcut", "total", "y"}


def test_one_fusion_can_be_switched_off_by_its_id():
    found = kernels(bottleneck(), shapes="x:1x8x4x4", disable="fuse-epilogue@to_a..to_active")
    assert {"a"} in found
    assert {"b", "total", "y"} in found


def test_a_named_node_is_fused_with_nothing():
    assert {"total"} in kernels(bottleneck(), shapes="x:1x8x4x4", disable="to_total")


def test_a_misspelt_switch_is_refused():
    with pytest.raises(plumb.UsageError, match="fuse-epilogue"):
        plumb.build(bottleneck(), device="cpu", disable="fuse-epilog")


def test_a_sum_and_its_layer_norm_are_one_kernel(any_plan):
    model = parse(
        """norm (float[N, S, 40] a, float[N, S, 40] b) => (float[N, S, 40] y, float[N, S, 40] s) {
            s = Add(a, b)
            y = LayerNormalization(s, gain, shift)
        }""",
        gain=weights(40),
        shift=weights(40, seed=1),
    )
    assert kernels(model, any_plan, "a:2x3x40") == [{"s", "y"}]


def test_views_between_products_cost_no_kernel(any_plan):
    model = parse(
        """tokens (float[N, 8, 4, 6] x) => (float[N, 24, 8] y) {
            mapped = Conv(x, w)
            flat = Reshape(mapped, dims)
            turned = Transpose <perm = [0, 2, 1]> (flat)
            y = MatMul(turned, v)
        }""",
        w=weights(16, 8, 1, 1),
        v=weights(16, 8),
        dims=np.array([0, 16, 24]),
    )
    assert len(kernels(model, any_plan, "x:3x8x4x6")) <= 3  # At most one to lay the input out.


def residual_with_instance_norm():
    return parse(
        """style (float[1, 8, 24, 20] x) => (float[1, 8, 24, 20] y) {
            first = Conv(x, w1)
            normal = InstanceNormalization(first, gain, shift)
            active = Relu(normal)
            padded = Pad <mode = "reflect"> (active, pads)
            second = Conv(padded, w3)
            y = Add(second, active)
        }""",
        w1=weights(8, 8, 1, 1),
        w3=weights(8, 8, 3, 3),
        gain=weights(8),
        shift=weights(8, seed=1),
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    )


def test_instance_norm_takes_its_statistics_from_the_convolution_and_is_applied_in_the_pad():
    found = [k for k in kernels(residual_with_instance_norm(), precision="fp16") if k]
    assert found == [{"first", "normal"}, {"normal", "active", "padded"}, {"second", "y"}]


def test_a_long_concatenation_is_right(any_plan):
    parts = [f"p{k}" for k in range(70)]
    body = "\n".join(f"{p} = Add(x, c{k})" for k, p in enumerate(parts))
    body += f" y = Concat <axis = 1> ({', '.join(parts)})"
    model = parse(
        f"wide (float[N, 3] x) => (float[N, 210] y) {{ {body} }}",
        **{f"c{k}": weights(3, seed=k) for k in range(70)},
    )
    assert "y" in kernels(model, any_plan, "x:5x3")[-1]


def test_a_value_read_at_other_positions_is_not_taken_from_the_same_kernel(any_plan):
    model = parse(
        """mirror (float[6, 8] x) => (float[6, 6] y) {
            product = MatMul(x, w)
            turned = Transpose(product)
            y = Sub(product, turned)
        }""",
        w=weights(8, 6),
    )
    assert kernels(model, any_plan) == [{"product"}, {"turned", "y"}]


def test_a_residual_is_added_inside_its_norm_only_where_the_sum_would_be_rounded():
    model = parse(
        """layer (float[4, 16] x) => (float[4, 16] y) {
            stream = MatMul(x, a)
            branch = MatMul(stream, b)
            total = Add(branch, stream)
            y = LayerNormalization(total, gain)
        }""",
        a=weights(16, 16),
        b=weights(16, 16, seed=1),
        gain=weights(16),
    )
    assert kernels(model, precision="fp16")[-2:] == [{"branch"}, {"total", "y"}]
    assert kernels(model, precision="fp32")[-2:] == [{"branch", "total"}, {"y"}]


def test_an_rms_norm_keeps_its_squares_to_itself():
    model = parse(
        """layer (float[4, 16] x) => (float[4, 16] y) {
            product = MatMul(x, a)
            squares = Mul(product, product)
            mean = ReduceMean <axes = [-1]> (squares)
            root = Sqrt(mean)
            y = Div(product, root)
        }""",
        a=weights(16, 16),
    )
    assert kernels(model) == [{"product"}, {"squares", "mean", "root", "y"}]


def test_a_shortcut_runs_beside_the_long_branch_unless_that_is_switched_off():
    model = parse(
        """block (float[4, 16] x) => (float[4, 16] y) {
            first = MatMul(x, a)
            bent = Relu(first)
            second = MatMul(bent, b)
            shortcut = MatMul(x, c)
            y = Add(second, shortcut)
        }""",
        **{name: weights(16, 16, seed=seed) for seed, name in enumerate("abc")},
    )
    assert kernels(model)[-1] == {"second", "y"}
    assert kernels(model, disable=["hoist-shortcut"])[-1] == {"shortcut", "y"}


def test_a_convolution_sums_only_a_few_statistics():
    steps = " ".join(f"t{k + 1} = Tanh(t{k}) p{k} = GlobalAveragePool(t{k + 1})" for k in range(5))
    results = ", ".join(f"float[] p{k}" for k in range(5))
    model = parse(
        f"f (float[1, 8, 9, 9] x) => ({results}) {{ t0 = Conv(x, w) {steps} }}",
        w=np.ones((8, 8, 3, 3), np.float32),
    )
    kernels = plumb.build(model, device="cpu:gpu-plan", precision="fp16").inspect().kernels
    assert [kernel.kind for kernel in kernels if "to_p3" in kernel.sources] == ["conv"]
    assert [kernel.kind for kernel in kernels if "to_p4" in kernel.sources] == ["reduction"]
