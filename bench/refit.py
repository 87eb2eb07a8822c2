"""How long it takes to give a ResNet-50 engine new weights, and whether that compiles anything.

    PYTHONPATH=build/python python bench/refit.py [--device cuda] [--batch 1] [--model FILE]

Every float weight is replaced in each round. Whatever Plumb compiles or times goes into its cache
folder. The refits get an empty one, so they can use only what the engine holds, and any file in it
afterwards is work that they did.
"""

import argparse
import io
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import plumb

ROUNDS = 5


def resnet50(batch: int) -> bytes:
    """Export with batch norms as nodes of their own, so that a refit has to fold them again."""
    import torch
    import torchvision

    torch.manual_seed(0)
    module, image = torchvision.models.resnet50(), torch.randn(batch, 3, 224, 224)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, std=0.1)
    with torch.no_grad():
        module(torch.randn(4, 3, 224, 224))
    file = io.BytesIO()
    torch.onnx.export(module.eval(), (image,), file, dynamo=False, do_constant_folding=False)
    return file.getvalue()


def perturbed(model: plumb.Model, seed: int) -> dict[str, Any]:
    """Return the model's float weights, each element changed by up to 5%."""
    rng, weights = np.random.default_rng(seed), {}
    for name, info in model.weights.items():
        if info.dtype == "fp32" and info.shape:
            weights[name] = model.read_weight(name) * (
                0.95 + rng.random(info.shape, np.float32) / 10
            )
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--model", help="an ONNX file to use in place of ResNet-50")
    arguments = parser.parse_args()
    source = arguments.model or resnet50(arguments.batch)
    engine = plumb.build(source, device=arguments.device, precision=arguments.precision)
    inputs = engine.sample_inputs()
    before = engine.run(inputs)

    refits, first_runs = [], []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PLUMB_CACHE_DIR"] = cache
        for seed in range(ROUNDS):
            weights = perturbed(engine.model, seed)
            start = time.perf_counter()
            refitted = engine.with_weights(weights)
            refits.append(time.perf_counter() - start)
            after = refitted.run(inputs)
            first_runs.append(time.perf_counter() - start - refits[-1])
        compiled = len(list(Path(cache).iterdir()))
        verdict = plumb.check(refitted, inputs)

    tactics = [[kernel.tactic for kernel in each.inspect().kernels] for each in (engine, refitted)]
    megabytes = sum(array.nbytes for array in weights.values()) / 1e6
    print(f"device                       {engine.inspect().device}")
    print(f"weights replaced             {len(weights)}, {megabytes:.0f} MB")
    print(f"refit, median                {statistics.median(refits):.3f} s")
    print(f"refit, slowest of {ROUNDS}          {max(refits):.3f} s")
    print(f"first run after it, median   {statistics.median(first_runs):.3f} s")
    print(f"kernels compiled or timed    {compiled}")
    print(f"same tactics                 {tactics[0] == tactics[1]}")
    print(f"outputs changed              {any((after[n] != before[n]).any() for n in after)}")
    print(f"check on the new weights     {'passed' if verdict else 'not passed'}")


if __name__ == "__main__":
    main()
