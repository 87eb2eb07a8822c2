"""How much speed a tolerance build keeps when one block is ill-conditioned.

    python bench/gpu/tolerance.py DIR/resnet50-32/model.onnx

The model is one that `python bench/gpu --keep DIR` leaves. One convolution in its middle, x * W,
becomes x * (W + D) - x * D for a large D: the same function, whose terms now cancel. The tolerance
is twice the fp16 error of the unchanged model. The search is at batch 1, the timing at --batch.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

sys.path.append(str(Path(__file__).resolve().parents[2] / "build" / "python"))

import plumb

MAGNIFICATION = 1000


def make_ill_conditioned(graph: onnx.GraphProto, index: int) -> str:
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    conv = convolutions[index]
    stored = next(tensor for tensor in graph.initializer if tensor.name == conv.input[1])
    weight = numpy_helper.to_array(stored)
    large = np.random.default_rng(0).normal(0, MAGNIFICATION * weight.std(), weight.shape)
    stored.CopyFrom(numpy_helper.from_array((weight + large).astype(weight.dtype), stored.name))
    graph.initializer.append(numpy_helper.from_array(large.astype(weight.dtype), "large"))
    excess = helper.make_node("Conv", [conv.input[0], "large"], ["excess"], "excess")
    excess.attribute.extend(conv.attribute)
    difference = helper.make_node("Sub", ["inflated", "excess"], [conv.output[0]], "difference")
    conv.output[0] = "inflated"
    graph.node.extend([excess, difference])
    return str(conv.name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--conv", type=int, default=28, help="which convolution, from 0")
    options = parser.parse_args()

    model = onnx.load(options.model)
    for value in *model.graph.input, *model.graph.output:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    name = model.graph.input[0].name
    image = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    random = np.random.default_rng(0)
    *searched, fresh, timed = (
        {name: random.standard_normal((batch, *image), np.float32)}
        for batch in (1, 1, 1, options.batch)
    )
    half: plumb.options.BuildKeywords = {"device": options.device, "precision": "fp16"}

    def error(engine: plumb.Engine) -> float:
        return max(float(case.error) for case in plumb.check(engine, fresh).cases)

    tolerance = 2 * error(plumb.build(model, **half))
    changed = make_ill_conditioned(model.graph, options.conv)
    plain = plumb.build(model, **half)
    start = time.perf_counter()
    mixed = plumb.build(model, tolerance=tolerance, inputs=searched, **half)
    seconds = time.perf_counter() - start
    print(f"{changed} is ill-conditioned; the tolerance is {tolerance:.2e}")
    print(f"found in {seconds:.1f} s: {dict(mixed.options.node_precisions)}")
    times = []
    for title, engine in ("fp16", plain), ("to tolerance", mixed):
        times.append(plumb.bench(engine, timed, duration=0.5).latency_ms.median)
        print(
            f"{title}: {times[-1]:.3f} ms at batch {options.batch}, fresh error {error(engine):.2e}"
        )
    print(f"it keeps {times[0] / times[1]:.0%} of fp16's speed")


if __name__ == "__main__":
    main()
