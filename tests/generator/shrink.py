"""Turns a failing seed into a pytest file, with the smallest model that shows the failure."""

from pathlib import Path

import numpy as np

import plumb
from generator.graphs import generate
from generator.settings import Setting
from generator.trial import Request

_REDUCED = """from pathlib import Path

import plumb


def test_seed_{seed}():
    here = Path(__file__).parent
    report = plumb.check(here / "seed_{seed}.onnx", here / "seed_{seed}.npz", **{options!r})
    assert report.passed, report
"""

_WHOLE = """from generator.trial import Request, try_seed


def test_seed_{seed}():
    assert try_seed({seed}, {request!r}).failures == []
"""


def _write_test(seed: int, text: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"test_seed_{seed}.py").write_text(text)


def save_reduced(seed: int, request: Request, setting: Setting, folder: Path) -> bool:
    """False if `reduce` does not see the failure, as with one of a tap or of a promise."""
    if not setting.options:
        return False
    case = generate(seed, request.motifs)
    try:
        reduction = plumb.reduce(case.model, case.feeds, **setting.options)
    except plumb.Error:
        return False
    if not reduction.failed:
        return False
    # The cut model lacks some of the nodes and inputs that the options named.
    kept = ("node_precisions", "disable", "min_shapes", "max_shapes")
    options = setting.options | {
        key: getattr(reduction.options, key) for key in kept if key in setting.options
    }
    _write_test(seed, _REDUCED.format(seed=seed, options=options), folder)
    reduction.model.save(folder / f"seed_{seed}.onnx")
    np.savez(folder / f"seed_{seed}.npz", **reduction.inputs)
    return True


def save_whole(seed: int, request: Request, folder: Path) -> None:
    _write_test(seed, _WHOLE.format(seed=seed, request=request), folder)
