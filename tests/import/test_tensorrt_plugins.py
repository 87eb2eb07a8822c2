"""TensorRT's plugin nodes, against their definitions in NumPy and ONNX's standard operators."""

import numpy as np
import onnx
import pytest
from import_graphs import parse
from vendor_nodes import (
    RNG,
    assert_gives,
    assert_same,
    feed_of,
    floats,
    int32,
    one_node,
    onnx_runtime,
    reseed,
)

import plumb

reseed()
setup_function = reseed

DETECTIONS = "count boxes scores classes"


def assert_plugin_gives(expected, device, name, arrays, **attributes):
    model = one_node(f"TRT.{name}", arrays, " ".join(expected), plugin_version="1", **attributes)
    assert_gives(model, feed_of(arrays), expected, device)


def overlap(a, b, extra=0):
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + extra).clip(0))
    return shared / (np.prod(a[2:] - a[:2] + extra) + np.prod(b[2:] - b[:2] + extra) - shared)


def detections(corners, scores, most, suppresses, no_class):
    """`corners` is [image, box, class, 4]. A score that is NaN is no candidate."""
    images = len(scores)
    found = {
        "count": np.zeros((images, 1)),
        "boxes": np.zeros((images, most, 4)),
        "scores": np.zeros((images, most)),
        "classes": np.full((images, most), no_class),
    }
    for n in range(images):
        kept = []
        for row, label in sorted(np.argwhere(~np.isnan(scores[n])), key=lambda i: -scores[n][*i]):
            box = corners[n, row, label % corners.shape[2]]
            if len(kept) < most and not any(suppresses(*k[:2], box, label) for k in kept):
                kept.append((box, label, scores[n, row, label]))
        found["count"][n] = len(kept)
        for place, detection in enumerate(kept):
            for name, value in zip(("boxes", "classes", "scores"), detection, strict=True):
                found[name][n, place] = value
    return found


def crowded_boxes(*lead):
    low = RNG.uniform(0, 0.6, (*lead, 2))
    return np.concatenate([low, low + RNG.uniform(0.3, 0.5, (*lead, 2))], -1).astype(np.float32)


def centred(corners):
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], -1)


SCORES = RNG.uniform(0, 1, (2, 20, 3)).astype(np.float32)


@pytest.mark.parametrize("most", [6, 100])
@pytest.mark.parametrize("form", ["shared", "by_class", "agnostic", "centred", "anchors", "logits"])
def test_efficient_nms_keeps_the_best_boxes_of_each_class(form, most, device):
    corners = crowded_boxes(2, 20, 3 if form == "by_class" else 1)
    arrays = [corners if form == "by_class" else corners[:, :, 0], SCORES]
    if form == "centred":
        arrays[0] = centred(arrays[0])
    if form == "anchors":
        own, base = centred(arrays[0]), centred(crowded_boxes(1, 20))
        shift, growth = (own - base)[..., :2] / base[..., 2:], np.log(own[..., 2:] / base[..., 2:])
        arrays = [np.concatenate([shift, growth], -1), SCORES, base]
    if form == "logits":
        arrays[1] = np.log(SCORES / (1 - SCORES))

    def suppresses(a, a_class, b, b_class):
        return (form == "agnostic" or a_class == b_class) and overlap(a, b) >= 0.4

    eligible = np.where((SCORES >= 0.3) & (np.arange(3) != 1), SCORES, np.nan)
    assert_plugin_gives(
        detections(corners, eligible, most, suppresses, 0),
        device,
        "EfficientNMS_TRT",
        arrays,
        background_class=[1],  # As YOLOv7's exporter writes it.
        box_coding=int(form in ("centred", "anchors")),
        class_agnostic=int(form == "agnostic"),
        iou_threshold=0.4,
        max_output_boxes=most,
        score_activation=int(form == "logits"),
        score_threshold=0.3,
    )


def test_efficient_nms_includes_both_of_its_thresholds(device):
    boxes = np.float32([[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]])
    expected = {"count": [[2]], "boxes": boxes[:, [0, 2]], "s": [[0.75, 0.25]], "c": [[0, 0]]}
    arrays = [boxes, np.float32([[[0.75], [0.5], [0.25]]])]
    limits = {"iou_threshold": 0.5, "score_threshold": 0.25, "max_output_boxes": 2}
    assert_plugin_gives(expected, device, "EfficientNMS_TRT", arrays, **limits)


@pytest.mark.parametrize("domain", ["", "trt.plugins."])
def test_efficient_nms_takes_any_domain_and_any_number_of_boxes(domain, any_plan):
    arrays, sizes = [crowded_boxes(2, 20), SCORES], [(0, 0), (0, 1), (1, 0), (1, 1)]
    model = one_node(f"{domain}EfficientNMS_TRT", arrays, DETECTIONS, sizes, max_output_boxes=8)
    engine, reference = (plumb.build(model, device=name) for name in (any_plan, "reference"))
    for images, count in [(1, 2), (3, 40), (1, 2000)]:
        feed = feed_of([crowded_boxes(images, count), floats(images, count, 3)])
        assert_same(engine.run(feed), reference.run(feed))


@pytest.mark.parametrize(
    ("name", "own_boxes", "normalised"),
    [("BatchedNMSDynamic_TRT", 1, 1), ("BatchedNMSDynamic_TRT", 3, 0), ("BatchedNMS_TRT", 1, 0)],
)
def test_batched_nms_looks_at_the_best_of_each_class(name, own_boxes, normalised, device):
    corners = crowded_boxes(2, 20, own_boxes) * np.float32(1 if normalised else 12)
    ranks = np.argsort(np.argsort(-SCORES, axis=1), axis=1)
    eligible = np.where((SCORES > 0.3) & (ranks < 12) & (np.arange(3) != 0), SCORES, np.nan)

    def suppresses(a, a_class, b, b_class):
        return a_class == b_class and overlap(a, b, 1 - normalised) > 0.25

    expected = detections(corners, eligible, 11, suppresses, -1)
    if normalised:
        expected["boxes"] = expected["boxes"].clip(0, 1)
    if name == "BatchedNMS_TRT":
        expected["count"] = expected["count"][:, 0]
    limits = {"topK": 12, "keepTopK": 11, "scoreThreshold": 0.3, "iouThreshold": 0.25}
    kind = {
        "shareLocation": int(own_boxes == 1),
        "isNormalized": normalised,
        "clipBoxes": normalised,
    }
    arrays = [corners, SCORES]
    assert_plugin_gives(
        expected, device, name, arrays, numClasses=3, backgroundLabelId=0, **limits, **kind
    )


def standard(operator, arrays, **attributes):
    model = one_node(operator, arrays, **attributes)
    model.opset_import[0].version = {"GroupNormalization": 21, "DeformConv": 19}.get(operator, 17)
    return onnx_runtime(model, feed_of(arrays))


IMAGE = floats(2, 4, 9, 8)


@pytest.mark.parametrize(("shifted", "ratio"), [(1, 0), (0, 2)])
def test_roi_align_is_the_standard_operator(shifted, ratio, device):
    arrays = [IMAGE, crowded_boxes(5) * np.float32(14), int32([0, 1, 1, 0, 1])]
    sizes = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "spatial_scale": 0.5}
    mode = "half_pixel" if shifted else "output_half_pixel"
    wide = [*arrays[:2], np.int64(arrays[2])]
    expected = standard("RoiAlign", wide, coordinate_transformation_mode=mode, **sizes)
    assert_plugin_gives(
        expected, device, "ROIAlign_TRT", arrays, coordinate_transformation_mode=shifted, **sizes
    )


@pytest.mark.parametrize(("ratio", "swapped"), [(0, 0), (2, 1)])
def test_pyramid_roi_align_takes_each_region_from_the_map_for_its_size(ratio, swapped, device):
    maps = [floats(1, 3, 32 >> level, 48 >> level) for level in range(4)]
    regions = np.float32([[[30, 20, 30 + 1.1 * side, 20 + side] for side in (13, 25, 45, 90)]])
    sizes = {"output_height": 3, "output_width": 3, "sampling_ratio": ratio}
    pooled = [
        standard(
            "RoiAlign", [maps[k], regions[:, k], np.array([0])], spatial_scale=0.25 / 2**k, **sizes
        )
        for k in range(4)
    ]
    assert_plugin_gives(
        {"y": np.stack([each["y"] for each in pooled], axis=1)},
        device,
        "PyramidROIAlign_TRT",
        [regions[..., [1, 0, 3, 2]] if swapped else regions, *maps],
        fpn_scale=32,
        image_size=[128, 192],
        pooled_size=3,
        roi_coords_swap=swapped,
        sampling_ratio=ratio,
    )


def test_the_instance_norm_has_its_weights_and_its_activation_as_attributes(device):
    scales, bias = floats(4), floats(4)
    y = standard("InstanceNormalization", [IMAGE, scales, bias], epsilon=0.01)["y"]
    fields = {
        "scales": scales.tolist(),
        "bias": bias.tolist(),
        "epsilon": 0.01,
        "relu": 1,
        "alpha": 0.2,
    }
    assert_plugin_gives(
        {"y": np.maximum(y, y / 5)}, device, "InstanceNormalization_TRT", [IMAGE], **fields
    )


def test_the_group_norm_is_the_standard_operator(device):
    arrays = [IMAGE, floats(4), floats(4)]
    expected = standard("GroupNormalization", arrays, num_groups=2, epsilon=0.01)
    assert_plugin_gives(
        expected, device, "GroupNormalizationPlugin", arrays, num_groups=2, eps=0.01
    )


def test_the_deformable_convolution_is_the_standard_operator(device):
    offsets, mask, weight, bias = (
        floats(2, 36, 5, 6),
        floats(2, 18, 5, 6),
        floats(3, 4, 3, 3) / 6,
        floats(3),
    )
    window = {"strides": [2, 1], "pads": [1, 0, 1, 0], "offset_group": 2}
    expected = standard("DeformConv", [IMAGE, weight, offsets, bias, mask], **window)
    fields = {
        "stride": [2, 1],
        "padding": [1, 0],
        "dilation": [1, 1],
        "deformable_group": 2,
        "group": 1,
    }
    assert_plugin_gives(
        expected, device, "ModulatedDeformConv2d", [IMAGE, offsets, mask, weight, bias], **fields
    )


def test_deformable_attention_is_a_weighted_sum_of_grid_samples(any_plan):
    shapes, starts = int32([[5, 6], [3, 2]]), int32([0, 30])
    values, weights = floats(2, 36, 3, 4), floats(2, 7, 3, 2, 5)
    places = RNG.uniform(-0.2, 1.2, (2, 7, 3, 2, 5, 2)).astype(np.float32)
    total = 0
    for level, ((height, width), start) in enumerate(zip(shapes, starts, strict=True)):
        image = values[:, start : start + height * width].transpose(0, 2, 3, 1)
        grid = 2 * places[:, :, :, level].transpose(0, 2, 1, 3, 4) - 1
        samples = standard(
            "GridSample", [image.reshape(6, 4, height, width), grid.reshape(6, 7, 5, 2)]
        )
        total += np.einsum(
            "nhcqp,nqhp->nqhc", samples["y"].reshape(2, 3, 4, 7, 5), weights[:, :, :, level]
        )
    arrays = [values, shapes, starts, places, weights]
    assert_plugin_gives({"y": total}, any_plan, "MultiscaleDeformableAttnPlugin_TRT", arrays)


def detector(threshold):
    """A head of two layers, whose many close scores fp16 puts in another order."""
    model = parse(f"""(float[1, 600, 32] x) => (count, boxes, scores, classes) {{
        raw = MatMul(x, box_weights)
        centred = Sigmoid(raw)
        logits = MatMul(x, class_weights)
        count, boxes, scores, classes = com.example.EfficientNMS_TRT<
            box_coding = 1, score_activation = 1, score_threshold = {threshold}>(centred, logits)
    }}""")
    weights = np.random.default_rng(0).normal(0, 0.1, (32, 24)).astype(np.float32)
    for name, part in [("box_weights", weights[:, :4]), ("class_weights", weights[:, 4:])]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(part, name))
    return model


def test_check_excuses_detections_that_rounding_reorders_but_not_wrong_ones(any_plan):
    engine = plumb.build(detector(0.5), device=any_plan, precision="fp16")
    feed = engine.sample_inputs()
    exact = plumb.build(detector(0.5), device="reference").run(feed)
    assert not np.array_equal(engine.run(feed)["classes"], exact["classes"])
    assert plumb.check(engine, feed).verdict == "passed"
    stricter = plumb.build(detector(0.82), device=any_plan, precision="fp16")
    assert plumb.check(stricter, feed, reference_model=detector(0.5)).verdict == "failed"


def test_a_check_in_which_nothing_is_detected_is_inconclusive():
    assert plumb.check(plumb.build(detector(0.9999), device="cpu")).verdict == "inconclusive"
