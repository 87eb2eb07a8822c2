"""Mutation testing of the verdict. bench/verdict.py does the same on many more models."""

import pytest
from spoilings import judge_spoiled

import plumb
import zoo

LABELS = ["resnet-script", "bert-dynamo", "llama_cache-script", "unet-script", "detector-script"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_spoiled_results_do_not_pass(precision):
    zoo.ensure_exported(LABELS)
    outcomes = []
    for label in LABELS:
        engine = plumb.build(zoo.model_path(label), device="cpu", precision=precision)
        healthy, spoiled = judge_spoiled(engine, zoo.samples(label)[1][0], rounds=2)
        assert healthy == "passed", label
        outcomes += [(label, *outcome) for outcome in spoiled]
    missed = [outcome for outcome in outcomes if outcome[-1] == "passed"]
    assert len(outcomes) >= 100
    assert len(missed) <= len(outcomes) // 100, missed
