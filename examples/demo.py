"""Write a small convolutional network as ONNX, then build, run, check and time it.

python examples/demo.py FOLDER
"""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

import plumb


def small_network() -> plumb.Network:
    """Two convolutions with batch norm and a residual, then a classifier. The batch is dynamic."""
    rng = np.random.default_rng(0)
    net = plumb.Network()

    def weights(*shape: int) -> np.ndarray:
        return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)

    def block(x: plumb.Value, channels: int, name: str) -> plumb.Value:
        conv = net.Conv(x, weights(16, channels, 3, 3), pads=[1, 1, 1, 1], name=f"{name}/conv")
        scale, bias, mean, variance = rng.uniform(0.5, 1.5, (4, 16)).astype(np.float32)
        return net.BatchNormalization(conv, scale, bias, mean, variance, name=f"{name}/norm")

    image = net.input("image", "fp32", ["batch", 3, 32, 32])
    first = net.Relu(block(image, 3, "first"), name="first/relu")
    second = net.Relu(net.Add(first, block(first, 16, "second"), name="sum"), name="second/relu")
    features = net.Flatten(net.GlobalAveragePool(second, name="pool"), name="features")
    logits = net.Gemm(features, weights(10, 16), transB=1, name="logits")
    net.output(net.Softmax(logits, name="probabilities"))
    return net


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    small_network().to_model().save(folder / "model.onnx")
    for line in (
        "build model.onnx -o model.plumb --precision fp16 --max-shapes image:8x3x32x32",
        "inspect model.plumb",
        "run model.plumb --shapes image:2x3x32x32 --tap first/conv --save-outputs out.npz",
        "check model.plumb",
        "bench model.plumb --duration 0.3",
    ):
        print(f"\n$ plumb {line}", flush=True)
        command = [sys.executable, "-m", "plumb", *shlex.split(line)]
        subprocess.run(command, cwd=folder, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
