"""The workloads by name. Importing this does not import PyTorch."""

from typing import NamedTuple


class Workload(NamedTuple):
    architecture: str
    batch: int

    def __str__(self) -> str:
        return f"{self.architecture}-{self.batch}"


SUITE = [
    *(
        Workload(a, b)
        for a in ("resnet50", "efficientnet_b0", "vit_b16", "bert_base")
        for b in (1, 32)
    ),
    Workload("style_net", 1),
    Workload("style_net", 8),
]

WIDE = [
    Workload("detector", 1),
    Workload("detector", 16),
    Workload("deeplab", 2),
    Workload("unet2d", 4),
    Workload("unet3d", 1),
    Workload("densenet121", 32),
    Workload("swin_t", 16),
    Workload("sam_encoder", 1),
    Workload("sd_unet", 2),
    Workload("sd_decoder", 1),
    Workload("whisper_encoder", 4),
    Workload("vocoder", 1),
    Workload("lstm", 16),
    Workload("minilm", 64),
    Workload("qwen_prefill", 1),
    Workload("qwen_decode", 1),
]
"""Detection, segmentation, diffusion, speech and language. The two sd_ models need diffusers."""

HELD_OUT = [Workload("convnext_tiny", 8), Workload("gpt2", 8)]
"""Nothing is tuned for these. They show whether the suite's gains carry over."""

SUITES = {"first": SUITE, "wide": WIDE, "held-out": HELD_OUT}
