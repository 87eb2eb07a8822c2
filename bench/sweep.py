"""How long `check` takes without inputs, and how many shapes it covers, on the CPU.

    python bench/sweep.py [minilm] [densenet] [attention] [--folder DIR]

minilm: Xenova/all-MiniLM-L6-v2, from the Hugging Face hub.
densenet: torchvision's DenseNet-121 with seeded weights, and a dynamic batch, height and width.
attention: 8 heads of 6,000 tokens, written out as MatMul, Mul, Softmax and MatMul.
"""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

from accuracy import plumb

ATTENTION = """<ir_version: 9, opset_import: ["": 17]>
attention (float[1, 8, 6000, 16] q, float[1, 8, 16, 6000] k, float[1, 8, 6000, 16] v)
       => (float[1, 8, 6000, 16] y) <float quarter = {0.25}> {
    scores = MatMul(q, k)
    scaled = Mul(scores, quarter)
    weights = Softmax(scaled)
    y = MatMul(weights, v)
}"""


def write_model(name: str, path: Path) -> None:
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        path.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    elif name == "densenet":
        import torch
        import torchvision

        torch.manual_seed(0)
        torch.onnx.export(
            torchvision.models.densenet121().eval(),
            (torch.randn(1, 3, 64, 64),),
            path,
            input_names=["image"],
            dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}},
            dynamo=False,
        )
    else:
        import onnx.parser

        onnx.save(onnx.parser.parse_model(ATTENTION), path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = ["minilm", "densenet", "attention"]
    parser.add_argument("models", nargs="*", default=names)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "plumb-bench")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        if name not in names:
            parser.error(f"there is no model {name!r}")
        path = options.folder / f"{name}.onnx"
        if not path.exists():
            # A child's peak memory counts its parent's, so this process stays small.
            writer = multiprocessing.Process(target=write_model, args=(name, path))
            writer.start()
            writer.join()
        report, cost = plumb("check", path, "--device", "cpu")
        print(
            f"{name}: {report['verdict']}, {len(report['cases'])} shapes checked"
            f" and {len(report['left_out'])} left out; {cost}",
            flush=True,
        )


if __name__ == "__main__":
    main()
