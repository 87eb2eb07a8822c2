import node_cases
import numpy as np
import pytest

import conformance


@pytest.mark.parametrize(
    "target",
    [
        "reference",
        "cpu",
        pytest.param("cpu:gpu-plan", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def test_node_cases_pass_and_none_is_wrong_in_silence(target):
    verdicts = conformance.run(node_cases.load().values(), target, conformance.cores())
    assert len(verdicts) > 1500
    assert conformance.unexplained(verdicts) == {}
    assert sum(kind == "passed" for kind, _ in verdicts.values()) >= 0.97 * len(verdicts)


@pytest.mark.slow
def test_node_cases_hold_with_every_input_size_left_open():
    cases = map(node_cases.with_dynamic_sizes, node_cases.load().values())
    assert conformance.unexplained(conformance.run(cases, "cpu", conformance.cores())) == {}


def test_a_wrong_expectation_is_noticed():
    case = node_cases.load()["add"]
    off = [{"sum": case.expected[0]["sum"] * np.float32(1.01)}]
    spoiled = node_cases.Case(case.name, case.model, case.feeds, off, case.rtol, case.atol)
    assert conformance.judge(case, "cpu", {})[0] == "passed"
    assert conformance.judge(spoiled, "cpu", {})[0] == "wrong"
