"""The founding cases through the program alone, which `make arm` builds for another processor."""

import founding_cases
import numpy as np
import onnx
import pytest
from exact_case import error


@pytest.mark.parametrize("make", founding_cases.CASES, ids=lambda f: f.__name__)
def test_a_saved_engine_gives_the_exact_answer(cli, tmp_path, make):
    case = make()
    model, engine, inputs, outputs = (
        tmp_path / name for name in ("model.onnx", "model.plumb", "in.npz", "out.npz")
    )
    onnx.save(case.model, model)
    flags = [] if case.options.get("fusion", True) else ["--no-fusion"]
    cli("build", model, "-o", engine, "--device", "cpu", "--precision", case.precision, *flags)
    for feed, expected in zip(case.feeds, case.expected, strict=True):
        np.savez(inputs, **feed)
        cli("run", engine, "--inputs", inputs, "--save-outputs", outputs)
        got = np.load(outputs)
        for name, values in expected.items():
            assert error(got[name], values) <= case.tolerance, f"{name}: {case.why}"
