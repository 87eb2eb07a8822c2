"""Export the zoo: zoo_export.py FOLDER NAME-EXPORTER...

Each export is a folder with model.onnx, and for each feed in_K.npz and PyTorch's results out_K.npz.
"""

import shutil
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch
import zoo_models
from torch.export._patches import register_lstm_while_loop_decomposition


class Wrapper(torch.nn.Module):
    def __init__(self, specimen):
        super().__init__()
        self.model, self.call = specimen.model, specimen.call

    def forward(self, *inputs):
        outputs = self.call(self.model, *inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)


def dynamic(name):
    """ "4*rows" is a multiple of 4."""
    factor, _, base = name.rpartition("*")
    return int(factor) * torch.export.Dim(base, min=4, max=256) if factor else name


def export(name, exporter, folder):
    torch.manual_seed(0)
    specimen = getattr(zoo_models, f"{name}_{exporter}", getattr(zoo_models, name))()
    module = Wrapper(specimen).eval()
    if not name.startswith("pretrained"):
        # Biases of 0 and gains of 1 would hide a fault in applying them.
        for vector in (p.data for p in module.parameters() if p.ndim == 1):
            vector += 0.05 * torch.randn_like(vector)
    # The last feed has the odd sizes, and the distances that reach a position bucket's edge.
    feeds = specimen.feeds[-1:] if exporter == "fixed" else specimen.feeds
    for index, feed in enumerate(feeds):
        with torch.no_grad():
            outputs = {f"output_{k}": y.numpy() for k, y in enumerate(module(*feed.values()))}
        np.savez(folder / f"in_{index}.npz", **{key: x.numpy() for key, x in feed.items()})
        np.savez(folder / f"out_{index}.npz", **outputs)
    traced = feeds[0]
    if exporter == "dynamo":
        sizes = [{axis: dynamic(n) for axis, n in specimen.axes[key].items()} for key in traced]
        options = {"dynamic_shapes": (tuple(sizes),), "verbose": False}
    else:
        options = {
            "dynamic_axes": specimen.axes if exporter == "script" else None,
            "opset_version": 17,
        }
    torch.onnx.export(
        module,
        tuple(traced.values()),
        folder / "model.onnx",
        input_names=list(traced),
        output_names=list(outputs),
        dynamo=exporter == "dynamo",
        **options,
    )


def main(root, labels):
    warnings.simplefilter("ignore")
    failed = False
    for label in labels:
        partial = root / f"{label}.partial"
        partial.mkdir(parents=True, exist_ok=True)
        try:
            # Without this, the dynamo exporter fixes the length of an LSTM's input.
            with register_lstm_while_loop_decomposition():
                export(*label.split("-"), partial)
        except Exception:
            print(f"{label} was not exported:", traceback.format_exc(-3), file=sys.stderr)
            shutil.rmtree(partial)
            failed = True
        else:
            shutil.rmtree(root / label, ignore_errors=True)
            partial.rename(root / label)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
