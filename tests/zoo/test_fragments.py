"""Parts of real architectures that lose their answer if the wrong value is rounded or regrouped."""

import functools
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import plumb

# Only the real-valued form of torch.stft can be exported.
pytestmark = pytest.mark.filterwarnings("ignore:stft with return_complex")

# The names are read from the text, so that collecting the tests does not import PyTorch.
NAMES = [
    f"{path.stem}.{function}"
    for path in sorted(Path(__file__).with_name("fragments").glob("*.py"))
    for function in re.findall(r"^def (\w+)\(\):", path.read_text(), re.MULTILINE)
]


@functools.cache
def exported(name):
    from fragments.fragment import export

    module, function = name.split(".")
    return export(getattr(importlib.import_module(f"fragments.{module}"), function))


@pytest.mark.parametrize("name", NAMES)
def test_a_fragment_keeps_the_answer_of_pytorch(name, any_plan):
    fragment, model, inputs, outputs = exported(name)
    results = plumb.build(model, device=any_plan, precision=fragment.precision).run(inputs)
    for output, expected in outputs.items():
        if expected.dtype.kind == "f":
            limit = fragment.bound * float(np.abs(expected).max())
            np.testing.assert_allclose(results[output], expected, 0, limit, False, strict=True)
        else:
            np.testing.assert_array_equal(results[output], expected, strict=True)
