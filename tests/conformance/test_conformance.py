import node_cases
import numpy as np
import pinned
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
def test_each_node_case_fares_as_recorded_and_none_is_wrong_in_silence(target):
    verdicts = conformance.run(node_cases.load().values(), target, conformance.cores())
    assert conformance.unexplained(verdicts) == {}
    changes = pinned.changes(conformance.kinds_of(verdicts), target)
    assert changes == [], "if these are meant, run tests/conformance/conformance.py --update"


def test_one_case_that_changes_or_is_not_run_is_noticed(tmp_path):
    record, kinds = tmp_path / "record.json", {"add": "passed", "tfidf": "refused"}
    pinned.update(kinds, "cpu", record)
    assert pinned.changes(kinds, "cuda", record) == []
    swapped = {"add": "refused", "tfidf": "passed"}
    assert pinned.changes(swapped, "cuda", record) == [
        "add: was passed, is refused",
        "tfidf: was refused, is passed",
    ]
    assert pinned.changes({"tfidf": "refused"}, "cpu", record) == ["there were 2 cases, and are 1"]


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
