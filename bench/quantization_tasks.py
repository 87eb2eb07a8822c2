"""The pretrained classifiers and the samples that bench/quantization.py judges by."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Feed = dict[str, Any]
RESNET = "resnet18.a1_in1k"
VIT = "google/vit-base-patch16-224"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@dataclass
class Task:
    export: Callable[[Path], None]
    items: Callable[[Path], list[Any]]
    """The photographs in a folder, or the sentences in a file."""
    reader: Callable[[], Callable[[Any], Feed]]
    """Makes the function that turns one of those into the model's inputs."""


def export(network: Any, example: Any, path: Path, open_axes: dict[int, str]) -> None:
    import torch

    torch.onnx.export(
        network.eval(),
        (torch.from_numpy(example),),
        path,
        input_names=["x"],
        output_names=["logits"],
        dynamic_axes={"x": open_axes},
        opset_version=17,
        dynamo=False,
    )


def export_resnet(path: Path) -> None:
    import timm

    network = timm.create_model(RESNET, pretrained=True)
    export(network, np.zeros((1, 3, 224, 224), np.float32), path, {0: "batch"})


def export_vit(path: Path) -> None:
    from transformers import ViTForImageClassification

    network = ViTForImageClassification.from_pretrained(VIT, attn_implementation="eager")
    export(network, np.zeros((1, 3, 224, 224), np.float32), path, {0: "batch"})


def export_sst2(path: Path) -> None:
    from transformers import DistilBertForSequenceClassification as Classifier

    network = Classifier.from_pretrained(SST2, attn_implementation="eager")
    export(network, np.ones((2, 16), np.int64), path, {0: "batch", 1: "tokens"})


def photographs(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.JPEG"))


def sentences(file: Path) -> list[str]:
    return [line.split(" ", 1)[1] for line in file.read_text(errors="replace").splitlines()]


def as_batch(pixels: Any) -> Feed:
    return {"x": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}


def read_for_resnet(photograph: Path) -> Feed:
    """As the model's card asks: the middle 95%, resized by cubic interpolation, and normalised."""
    from PIL import Image

    image = Image.open(photograph).convert("RGB")
    side = 0.95 * min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    image = image.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
    return as_batch((np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])


def read_for_vit(photograph: Path) -> Feed:
    from PIL import Image

    image = Image.open(photograph).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    return as_batch(np.asarray(image) / 127.5 - 1)


def sentence_reader() -> Callable[[str], Feed]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SST2)
    return lambda sentence: {"x": np.array([tokenizer(sentence)["input_ids"]], np.int64)}


TASKS = {
    "resnet18": Task(export_resnet, photographs, lambda: read_for_resnet),
    "vit": Task(export_vit, photographs, lambda: read_for_vit),
    "sst2": Task(export_sst2, sentences, sentence_reader),
}
