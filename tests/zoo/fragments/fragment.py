"""What a fragment is, how it is exported, and the data that fragments are made of."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import torch


@dataclass
class Fragment:
    """A function of tensors, with inputs. PyTorch's result is the expected one."""

    forward: Callable
    inputs: list
    precision: str = "fp16"
    # Of each float output's largest magnitude. Other outputs have to be equal.
    bound: float = 5e-3
    # For each input's position, the axes whose size the export leaves open.
    dynamic: dict = field(default_factory=dict)


def export(make):
    """The fragment that `make` gives, its ONNX file, and its inputs and outputs by name."""
    torch.manual_seed(0)
    fragment = make()

    class Module(torch.nn.Module):
        def forward(self, *inputs):
            return fragment.forward(*inputs)

    results = fragment.forward(*fragment.inputs)
    results = results if isinstance(results, tuple) else (results,)
    inputs = {f"x{k}": x.contiguous().numpy() for k, x in enumerate(fragment.inputs)}
    outputs = {f"y{k}": y.numpy() for k, y in enumerate(results)}
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Module(),
            tuple(fragment.inputs),
            file,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={f"x{k}": axes for k, axes in fragment.dynamic.items()},
            opset_version=17,
            dynamo=False,
        )
    return fragment, file.getvalue(), inputs, outputs


def uniform(low, high, *shape):
    return low + (high - low) * torch.rand(shape)


def operand(*shape, spread=1.0):
    """Normal values that both fp16 and bf16 hold, so that a layer loses nothing by reading them."""
    return (torch.randn(shape) * spread).bfloat16().half().float()


def weights(*shape):
    """A layer's weights, outputs first, that keep the spread of its input."""
    return operand(*shape, spread=torch.Size(shape[1:]).numel() ** -0.5)


def pixel_grid(height, width):
    """Each pixel's own x and y, as [height, width, 2]."""
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return torch.stack([columns, rows], -1).float()


def rotations(count, spread=1.0):
    """Random [count, 3, 3] rotations, by angles of about `spread`."""
    generator = torch.randn(count, 3, 3) * spread / 2
    return torch.linalg.matrix_exp(generator - generator.transpose(1, 2))
