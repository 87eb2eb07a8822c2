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

HELD_OUT = [Workload("convnext_tiny", 8), Workload("gpt2", 8)]
"""Nothing is tuned for these. They show whether the suite's gains carry over."""
