import pytest
from test_zoo import LABELS, each

import plumb
import zoo


@each(LABELS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_explain_finds_no_fault_in_a_healthy_model(label, device, precision):
    zoo.ensure_exported([label])
    inputs = zoo.samples(label)[0][0]
    report = plumb.explain(zoo.model_path(label), inputs, device=device, precision=precision)
    assert report.first_fault is None, report
