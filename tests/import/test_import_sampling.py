"""Where ONNX's own cases part from its specification, and PyTorch does not."""

import numpy as np
import pytest
from import_graphs import parse

import plumb

DEVICES = ["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("scale", [0.5, 1.5])
def test_aligned_corners_stay_corners_at_any_scale(where, scale):
    model = parse(f"""(float[n] x) => (float[] y) <float[1] scales = {{{scale}}}> {{
        y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, "", scales)
    }}""")
    y = plumb.build(model, device=where).run({"x": np.arange(5, dtype=np.float32)})["y"]
    np.testing.assert_allclose(y, np.linspace(0, 4, int(5 * scale)), rtol=1e-6)


@pytest.mark.parametrize("where", DEVICES)
def test_unpooling_puts_each_maximum_back(where):
    model = parse("""(float[1, 2, 5, 5] x) => (float[] y) {
        largest, places = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        shape = Shape(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(largest, places, shape)
    }""")
    x = np.arange(1, 51, dtype=np.float32).reshape(1, 2, 5, 5)
    expected = np.zeros_like(x)
    expected[:, :, 1::2, 1::2] = x[:, :, 1::2, 1::2]
    np.testing.assert_array_equal(plumb.build(model, device=where).run({"x": x})["y"], expected)


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("hop", [3, 160, 300, 441, 1000])
@pytest.mark.parametrize("known", [True, False])
def test_a_nearest_sample_is_chosen_with_the_scale_in_fp32(where, hop, known):
    scale = np.float32(1 / hop)
    model = parse(f"""(float[n] x, float[1] given) => (float[] y)
        <float[1] fixed = {{{scale:.17g}}}> {{
        scales = {"Identity(fixed)" if known else "Abs(given)"}
        y = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(
            x, "", scales)
    }}""")
    feed = {"x": np.arange(200 * hop, dtype=np.float32), "given": scale[None]}
    y = plumb.build(model, device=where).run(feed)["y"]
    assert len(y) >= 199
    np.testing.assert_array_equal(y, np.floor(np.arange(len(y), dtype=np.float32) / scale))
