"""Graphs in which one rounding too many or too few moves a jump or a position."""

import numpy as np
import onnx
from exact_case import (
    F16,
    F32,
    I64,
    Case,
    Tensors,
    exact_in_half,
    expect,
    f32,
    i64,
    make_model,
    make_node,
)


def window_max(x: np.ndarray, size: int) -> np.ndarray:
    """Stride-1 max pooling of the last two axes that keeps their size."""
    edges = [(0, 0)] * (x.ndim - 2) + [(size // 2, size // 2)] * 2
    padded = np.pad(x, edges, constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(-2, -1))
    return windows.max(axis=(-2, -1))


def pool_node(x: str, y: str, size: int) -> onnx.NodeProto:
    return make_node("MaxPool", x, y, kernel_shape=[size, size], pads=[size // 2] * 4)


def bilinear(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sample a [C, H, W] image at pixel coordinates, with zeros outside it."""
    height, width = image.shape[1:]
    total = np.zeros((len(image), *x.shape))
    for row in (np.floor(y), np.floor(y) + 1):
        for column in (np.floor(x), np.floor(x) + 1):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            pixel = image[:, i64(row.clip(0, height - 1)), i64(column.clip(0, width - 1))]
            total += pixel * inside * (1 - abs(y - row)) * (1 - abs(x - column))
    return total


def grid_sample(image: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """GridSample of a batch of one, with aligned corners."""
    height, width = image.shape[2:]
    x, y = (grid[0, ..., 0] + 1) / 2 * (width - 1), (grid[0, ..., 1] + 1) / 2 * (height - 1)
    return bilinear(image[0], x, y)[None]


def pixel_grid(height: int, width: int) -> np.ndarray:
    """Each pixel's own x and y, as [1, 2, height, width]."""
    return f32(np.stack(np.meshgrid(np.arange(width), np.arange(height)))[None])


def vocabulary_maximum_count() -> Case:
    """In a model declared fp16, count the tempered logits that equal their row's maximum."""
    rng = np.random.default_rng(110)
    constants = {"temperature": np.asarray(0.7, np.float16), "last": i64([-1])}
    nodes = [
        make_node("Div", "logits temperature", "tempered"),
        make_node("ReduceMax", "tempered", "top", axes=[-1]),
        make_node("Equal", "tempered top", "hit"),
        make_node("Cast", "hit", "ones", to=I64),
        make_node("ReduceSum", "ones last", "count"),
    ]
    model = make_model(nodes, {"logits": (F16, [4, 50000])}, {"count": (I64, [4, 1])}, constants)
    logits = rng.normal(size=(4, 50000))
    logits[range(4), rng.integers(0, 50000, 4)] = rng.uniform(9, 14, 4)
    feeds = [{"logits": logits.astype(np.float16)}]

    def reference(t: Tensors) -> Tensors:
        tempered = t["logits"] / t["temperature"]
        return {"count": i64((tempered == tempered.max(-1, keepdims=True)).sum(-1, keepdims=True))}

    why = "If the maximum is rounded and the fused quotient is not, nothing equals the maximum."
    expected = expect(reference, feeds, constants)
    return Case("vocabulary_maximum_count", model, feeds, expected, "declared", 0.0, why)


def page_boxes_to_thousandths() -> Case:
    """Document-layout boxes turned into embedding rows as int(1000 * pixel / page size)."""
    constants = {"thousand": f32(1000), "page": f32([595, 842, 595, 842])}
    nodes = [
        make_node("Mul", "boxes thousand", "stretched"),
        make_node("Div", "stretched page", "fraction"),
        make_node("Cast", "fraction", "rows", to=I64),
    ]
    model = make_model(nodes, {"boxes": (F32, ["n", 4])}, {"rows": (I64, ["n", 4])}, constants)
    feeds = [{"boxes": f32(np.arange(843)[:, None] % [596, 843, 596, 843])}]

    def reference(t: Tensors) -> Tensors:
        return {"rows": i64(t["boxes"] * t["thousand"] / t["page"])}

    why = "Both steps are exact where the quotient is whole; one merged factor lands just below."
    expected = expect(reference, feeds, constants)
    return Case("page_boxes_to_thousandths", model, feeds, expected, "fp32", 0.0, why)


def _log_buckets(name: str, tokens: int | str) -> Case:
    """Bias each token by the logarithmic bucket of its distance from the first."""
    constants = {
        "zero": i64(0),
        "one": i64(1),
        "near": i64(8),
        "last": i64(15),
        "eight": f32(8),
        "log_span": f32(np.log(128 / 8)),
        "table": f32(np.arange(16)),
    }
    nodes = [
        make_node("Size", "x", "length"),
        make_node("Range", "zero length one", "distance"),
        make_node("Max", "distance near", "far"),
        make_node("Cast", "far", "real", to=F32),
        make_node("Div", "real eight", "ratio"),
        make_node("Log", "ratio", "log_ratio"),
        make_node("Div", "log_ratio log_span", "share"),
        make_node("Mul", "share eight", "steps"),
        make_node("Cast", "steps", "whole", to=I64),
        make_node("Min", "distance near", "base"),
        make_node("Add", "base whole", "unbounded"),
        make_node("Min", "unbounded last", "bucket"),
        make_node("Gather", "table bucket", "bias"),
        make_node("Add", "x bias", "y"),
    ]
    spec = (F32, [tokens])
    model = make_model(nodes, {"x": spec}, {"y": spec}, constants)
    # 8 log(d / 8) / log 16 is log2(d * d / 64), whose floor is a bit length.
    buckets = [d if d < 8 else min(7 + (d * d // 64).bit_length(), 15) for d in range(100)]
    feeds, expected = [{"x": f32(np.zeros(100))}], [{"y": np.float64(buckets)}]
    why = "At 16, 32 and 64 the quotient is whole in fp32, but not in fp64 with an fp32 constant."
    return Case(name, model, feeds, expected, "fp32", 0.0, why)


def log_buckets_static() -> Case:
    """Relative-position buckets at a fixed length, where all of the arithmetic can be folded."""
    return _log_buckets("log_buckets_static", 100)


def _one_sample_a_frame(name: str, hop: int) -> Case:
    """Nearest resizing by 1 / hop, of a signal that is constant within each frame."""
    rng = np.random.default_rng(117)
    constants = {"scales": f32([1, 1, 1 / hop])}
    attributes = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    nodes = [make_node("Resize", "x - scales", "y", **attributes)]
    model = make_model(nodes, {"x": (F32, [1, 1, 40 * hop])}, {"y": (F32, [1, 1, 40])}, constants)
    feeds = [{"x": f32(np.repeat(rng.normal(size=(1, 1, 40)), hop, axis=2))}]

    def reference(t: Tensors) -> Tensors:
        return {"y": t["x"][..., ::hop]}

    why = "A scale that is rounded any further than fp32 picks the frame before the right one."
    return Case(name, model, feeds, expect(reference, feeds, constants), "fp32", 0.0, why)


def resize_by_one_in_300() -> Case:
    """From a vocoder's sample rate down to its frame rate."""
    return _one_sample_a_frame("resize_by_one_in_300", 300)


def flow_warp_in_place_grid() -> Case:
    """A warp whose grid is normalised plane by plane in place, which exports as ScatterND."""
    rng = np.random.default_rng(121)
    constants = {"base": pixel_grid(3, 1920), "one": f32(1)}
    nodes = [make_node("Add", "base flow", "grid0")]
    for k, extent in enumerate((1920, 3)):
        constants |= {f"at{k}": i64(k), f"half{k}": f32((extent - 1) / 2), f"to{k}": i64([[0, k]])}
        nodes += [
            make_node("Gather", f"grid{k} at{k}", f"plane{k}", axis=1),
            make_node("Div", f"plane{k} half{k}", f"doubled{k}"),
            make_node("Sub", f"doubled{k} one", f"unit{k}"),
            make_node("ScatterND", f"grid{k} to{k} unit{k}", f"grid{k + 1}"),
        ]
    nodes += [
        make_node("Transpose", "grid2", "grid", perm=[0, 2, 3, 1]),
        make_node("GridSample", "image grid", "y", align_corners=1),
    ]
    inputs = {"image": (F32, [1, 1, 3, 1920]), "flow": (F32, [1, 2, 3, 1920])}
    model = make_model(nodes, inputs, {"y": inputs["image"]}, constants)
    feeds = [{k: exact_in_half(rng.uniform(0, 1, shape)) for k, (_, shape) in inputs.items()}]

    def reference(t: Tensors) -> Tensors:
        target = (t["base"] + t["flow"]).transpose(0, 2, 3, 1)
        return {"y": grid_sample(t["image"], target / [t["half0"], t["half1"]] - 1)}

    why = "Coordinates need fp32 on their whole way to the sampler, through a scatter too."
    expected = expect(reference, feeds, constants)
    return Case("flow_warp_in_place_grid", model, feeds, expected, "fp16", 4e-3, why)


def affine_grid_by_product() -> Case:
    """A spatial transformer whose grid is a constant table of points times a 3x2 matrix."""
    rng = np.random.default_rng(123)
    x, y = np.meshgrid(np.linspace(-1, 1, 1024), np.linspace(-1, 1, 4))
    constants = {
        "points": f32(np.stack([x, y, np.ones_like(x)], axis=-1).reshape(1, -1, 3)),
        "grid_shape": i64([1, 4, 1024, 2]),
    }
    nodes = [
        make_node("MatMul", "points theta", "moved"),
        make_node("Reshape", "moved grid_shape", "grid"),
        make_node("GridSample", "image grid", "y", align_corners=1),
    ]
    picture = (F32, [1, 1, 4, 1024])
    model = make_model(
        nodes, {"image": picture, "theta": (F32, [1, 3, 2])}, {"y": picture}, constants
    )
    theta = exact_in_half(f32([[[0.93, 0.02], [-0.01, 0.9], [0.03, -0.04]]]))
    feeds = [{"image": exact_in_half(rng.uniform(0, 1, picture[1])), "theta": theta}]

    def reference(t: Tensors) -> Tensors:
        return {"y": grid_sample(t["image"], (t["points"] @ t["theta"]).reshape(1, 4, 1024, 2))}

    why = "Rounding the product's operands to fp16 moves samples by a good part of a pixel."
    expected = expect(reference, feeds, constants)
    return Case("affine_grid_by_product", model, feeds, expected, "fp16", 4e-3, why)


def component_labels() -> Case:
    """Label blobs by spreading each pixel's number with max pooling, on a map of 4,096 pixels."""
    rng = np.random.default_rng(124)
    constants = {"one": i64(1), "end": i64(4097), "square": i64([1, 1, 64, 64])}
    nodes = [
        make_node("Range", "one end one", "numbers"),
        make_node("Cast", "numbers", "reals", to=F32),
        make_node("Reshape", "reals square", "ids"),
        make_node("Mul", "ids mask", "labels0"),
    ]
    for k in range(3):
        nodes += [
            pool_node(f"labels{k}", f"spread{k}", 3),
            make_node("Mul", f"spread{k} mask", f"labels{k + 1}"),
        ]
    nodes.append(make_node("Cast", "labels3", "y", to=I64))
    shape = [1, 1, 64, 64]
    model = make_model(nodes, {"mask": (F32, shape)}, {"y": (I64, shape)}, constants)
    feeds = [{"mask": f32(rng.uniform(size=shape) < 0.2)}]

    def reference(t: Tensors) -> Tensors:
        labels = np.arange(1, 4097).reshape(shape) * t["mask"]
        for _ in range(3):
            labels = window_max(labels, 3) * t["mask"]
        return {"y": i64(labels)}

    why = "The labels are made from integers and become integers, but fp16 merges those past 2048."
    expected = expect(reference, feeds, constants)
    return Case("component_labels", model, feeds, expected, "fp16", 0.0, why)


CASES = [
    log_buckets_static,
    vocabulary_maximum_count,
    resize_by_one_in_300,
    page_boxes_to_thousandths,
    flow_warp_in_place_grid,
    affine_grid_by_product,
    component_labels,
]
