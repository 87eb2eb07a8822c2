"""The ways to build and run a model, of which each seed draws two."""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import numpy_helper

from generator.graphs import Case


@dataclass(frozen=True)
class Setting:
    options: dict[str, Any]
    taps: tuple[str, ...] = ()

    @property
    def narrows_by_name(self) -> bool:
        """Such a node is obeyed, whatever it does to a promise."""
        return "fp16" in self.options.get("node_precisions", {}).values()


def _profile(case: Case) -> dict[str, dict[str, list[int]]]:
    shapes = {
        name: np.array([feed[name].shape for feed in case.feeds], int) for name in case.feeds[0]
    }
    return {
        "min_shapes": {name: rows.min(0).tolist() for name, rows in shapes.items()},
        "max_shapes": {name: rows.max(0).tolist() for name, rows in shapes.items()},
    }


def _fits_fp16(case: Case) -> bool:
    """Whether any node may be made fp16 by name, with no mask or other value out of range."""
    constants = map(numpy_helper.to_array, case.model.graph.initializer)
    return not case.hazards and not any(
        np.any(np.isfinite(x) & (np.abs(x) > 65504)) for x in constants if x.dtype.kind == "f"
    )


def _variation(choose: random.Random, case: Case) -> Setting:
    """Of the declared types, or else of a precision that stores fp32."""
    labels = [node.name for node in case.model.graph.node]
    some = choose.sample(labels, min(len(labels), 2))
    fits = _fits_fp16(case)
    return choose.choice(
        [
            *[Setting({})] * 6,
            Setting({"fusion": False}),
            Setting({"disable": ["*"]}),
            Setting({"disable": some}),
            Setting({"node_precisions": dict.fromkeys(some, "fp16" if fits else "fp32")}),
            Setting({}, taps=tuple(choose.sample(case.inner, min(len(case.inner), 3)))),
            Setting(_profile(case)),
            Setting({"threads": 2}),
            Setting({"precision": choose.choice(["fp16x3", "bf16x3"]) if fits else "bf16x3"}),
        ]
    )


def draw_settings(seed: int, case: Case, devices: tuple[str, ...]) -> list[Setting]:
    """One in full precision and one in a half type, on different devices if there are several."""
    choose = random.Random(seed)
    half = {"precision": choose.choice(["fp16", "fp16", "bf16"])}
    if choose.random() < 0.1:
        half |= {"fusion": False}
    settings = [_variation(choose, case), Setting(half)]
    first = choose.randrange(len(devices))
    return [
        Setting({"device": devices[(first + k) % len(devices)], **setting.options}, setting.taps)
        for k, setting in enumerate(settings)
    ]
