import field_cases
import format_cases
import founding_cases
import pytest
import quantized_cases
import range_cases
import sensitive_cases
from exact_case import error

import plumb


@pytest.mark.parametrize(
    "make",
    [
        *founding_cases.CASES,
        *field_cases.CASES,
        *format_cases.CASES,
        *sensitive_cases.CASES,
        *range_cases.CASES,
        *quantized_cases.CASES,
    ],
    ids=lambda f: f.__name__,
)
def test_one_engine_gives_the_exact_answer_for_every_feed(make, any_plan):
    case = make()
    engine = plumb.build(case.model, device=any_plan, precision=case.precision, **case.options)
    for feed, expected in zip(case.feeds, case.expected, strict=True):
        got = engine.run(feed)
        for name, values in expected.items():
            assert error(got[name], values) <= case.tolerance, f"{name}: {case.why}"
