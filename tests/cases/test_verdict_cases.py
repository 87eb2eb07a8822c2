"""An engine may be wrong, as with a safeguard switched off, but then `check` has to say so."""

import numpy as np
import pytest
import sensitive_cases
from exact_case import error

import plumb


@pytest.mark.parametrize("disable", [[], ["keep-wide"]], ids=["as_built", "all_narrow"])
@pytest.mark.parametrize("make", sensitive_cases.CASES, ids=lambda make: make.__name__)
def test_a_result_passes_if_it_is_right_and_not_if_it_is_wrong(make, disable, device):
    case = make()
    engine = plumb.build(case.model, device=device, precision=case.precision, disable=disable)
    feed, expected = case.feeds[0], case.expected[0]
    got = engine.run(feed)
    worst = np.max([error(got[name], values) for name, values in expected.items()])
    report = plumb.check(engine, feed)
    if not disable:
        assert report.passed, report
    if not worst <= 10 * case.tolerance:
        assert not report.passed, report
        assert not plumb.check(engine, feed, against=got).passed
