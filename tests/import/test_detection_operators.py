"""NonMaxSuppression, RoiAlign and TopK at the sizes that detectors use, against the reference."""

import numpy as np
import pytest
from import_graphs import assert_matches_reference, normal, parse

import plumb


def boxes(*shape, field, longest):
    random = np.random.default_rng(shape)
    corner = random.uniform(-2, field, (*shape, 2))
    return np.float32(
        np.concatenate([corner, corner + random.uniform(0, longest, corner.shape)], -1)
    )


def tied_scores(*shape):
    return np.round(normal(*shape) * 20) / 20


@pytest.mark.parametrize("threshold", ["", ", least"])
@pytest.mark.parametrize("limit", [0, 7, 2**63 - 1])
def test_suppression_keeps_the_best_boxes_in_order(device, threshold, limit):
    model = parse(
        f"""(float[b,n,4] boxes, float[b,c,n] scores) => (int64[?,3] y)
        <int64 limit = {{{limit}}}, float overlap = {{0.3}}, float least = {{-0.5}}>
        {{ y = NonMaxSuppression (boxes, scores, limit, overlap{threshold}) }}"""
    )
    feeds = [
        {"boxes": boxes(b, n, field=99, longest=20), "scores": tied_scores(b, c, n)}
        for b, c, n in [(2, 3, 150), (1, 1, 5000), (1, 2, 1), (2, 2, 0)]
    ]
    assert_matches_reference(model, feeds, device)


def test_suppression_takes_its_limit_as_an_input(device):
    model = parse(
        """(float[1,40,4] boxes, float[1,3,40] scores, int64[1] limit) => (int64[?,3] y)
        { y = NonMaxSuppression <center_point_box=1> (boxes, scores, limit) }"""
    )
    feed = {"boxes": boxes(1, 40, field=20, longest=3), "scores": tied_scores(1, 3, 40)}
    assert_matches_reference(model, [feed | {"limit": np.array([k])} for k in (2, 99, 0)], device)


def roi_align(attributes, opset=16):
    return parse(
        f"""(float[2,c,h,w] x, float[r,4] rois, int64[r] images) => (float[r,c,3,2] y)
        {{ y = RoiAlign <output_height=3, output_width=2, {attributes}> (x, rois, images) }}""",
        opset,
    )


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("ratio", "opset"), [(0, 16), (2, 16), (0, 10)])
def test_regions_are_pooled_inside_and_outside_the_image(device, mode, ratio, opset):
    model = roi_align(f'mode="{mode}", sampling_ratio={ratio}, spatial_scale=0.5', opset)
    feeds = [
        {
            "x": normal(2, c, h, w),
            "rois": boxes(r, field=2 * h, longest=longest),
            "images": np.arange(r) % 2,
        }
        for c, h, w, r, longest in [(5, 9, 13, 40, 30), (16, 2, 1, 9, 200), (3, 4, 4, 0, 1)]
    ]
    assert_matches_reference(model, feeds, device)


def test_an_absurd_region_ends_and_spoils_no_other(device):
    engine = plumb.build(roi_align("sampling_ratio=0"), device=device)
    rois = np.float32([[1, 1, 5, 5], [-1e30, 0, 1e30, np.inf], [0, np.nan, 4e9, 4e9]])
    feed = {"x": np.ones((2, 4, 8, 8), np.float32), "rois": rois, "images": np.zeros(3, np.int64)}
    np.testing.assert_allclose(engine.run(feed)["y"][0], 1, rtol=1e-6)
    with pytest.raises(plumb.InputError, match="out of range"):
        engine.run(feed | {"images": np.array([0, 2, 0])})


def test_regions_stay_in_fp32_when_the_image_is_fp16(any_plan):
    model = roi_align("sampling_ratio=2")
    stripes = np.float32(np.broadcast_to(np.arange(3000) % 2, (2, 8, 4, 3000)))
    feed = {"x": stripes, "rois": np.float32([[2900.3, 1, 2901.1, 3]]), "images": np.array([1])}
    got = plumb.build(model, device=any_plan, precision="fp16").run(feed)["y"]
    np.testing.assert_allclose(
        got, plumb.build(model, device="reference").run(feed)["y"], atol=2e-3
    )


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("order", ["shuffled", "rising", "falling"])
def test_top_k_of_a_long_row_is_a_stable_sort(device, largest, order):
    model = parse(
        f"""(float[2,n] x, int64[1] k) => (float[2,?] values, int64[2,?] y)
        {{ values, y = TopK <largest={largest}> (x, k) }}"""
    )
    x = tied_scores(2, 9001)
    x[1, ::1000] = [np.inf, -np.inf, 0.0, -0.0, np.inf] * 2
    x = x if order == "shuffled" else np.sort(x) * (1 if order == "rising" else -1)
    engine = plumb.build(model, device=device)
    for k in (1, 8, 9, 300, 5000):
        expected = np.argsort(-x if largest else x, kind="stable")[:, :k]
        np.testing.assert_array_equal(engine.run({"x": x, "k": np.array([k])})["y"], expected)
