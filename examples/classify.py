"""Classify a photograph with a pretrained ResNet-18, and see how right the numbers are.

    python examples/classify.py [PHOTOGRAPH] [--precision fp16] [--device cpu]

Without a photograph it uses scikit-image's cat (by Stefan van der Walt, CC0). The weights are
downloaded from the Hugging Face hub.
"""

import argparse

import PIL.Image
import skimage.data
import timm
import torch

import plumb
import plumb.torch


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify a photograph with ResNet-18.")
    parser.add_argument("photograph", nargs="?")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    module = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    if args.photograph:
        photograph = PIL.Image.open(args.photograph).convert("RGB")
    else:
        photograph = PIL.Image.fromarray(skimage.data.chelsea())
    image = preprocess(photograph).unsqueeze(0)

    fast = plumb.torch.convert(module, image, precision=args.precision, device=args.device)
    best = torch.softmax(fast(image)[0], dim=0).topk(3)
    labels = timm.data.ImageNetInfo()
    for probability, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        print(f"{probability:6.1%}  {labels.index_to_description(index)}")

    print()
    print(plumb.check(fast.engine, {"x": image}))


if __name__ == "__main__":
    main()
