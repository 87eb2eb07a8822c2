import re
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from generator import shrink, trial
from generator.graphs import generate

CPU_PLANS = ("cpu", "cpu:gpu-plan")
MANUAL = Path(__file__).parents[2] / "docs" / "rewrites.md"


def run_seeds(seeds, devices):
    outcomes = {seed: trial.Trial(seed).run(devices) for seed in seeds}
    assert {seed: o.failures for seed, o in outcomes.items() if o.failures} == {}
    return sum((outcome.rules for outcome in outcomes.values()), Counter())


def test_generated_models_match_the_reference_and_fire_every_rule():
    fired = run_seeds(range(400), CPU_PLANS)
    documented = re.findall(r"^\| `([a-z-]+)` \| (?:yes|no) \|", MANUAL.read_text(), re.MULTILINE)
    assert documented
    assert [rule for rule in documented if not fired[rule]] == []


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, 48, 4))
def test_generated_models_match_the_reference_on_the_gpu(first):
    run_seeds(range(first, first + 4), ("cuda",))


def test_models_are_valid_and_depend_on_the_seed_alone():
    for seed in range(30):
        model = generate(seed).model
        onnx.checker.check_model(model, full_check=True)
        assert model == generate(seed).model


def test_a_small_fault_in_one_element_is_found(monkeypatch):
    honest = trial._run

    def faulty(case, taps=(), **options):
        results, engine = honest(case, taps, **options)
        if options == {"device": "cpu"}:
            output = next(iter(results[0].values()))
            output.flat[0] += 1e-3 * max(1, np.abs(output).max())
        return results, engine

    monkeypatch.setattr(trial, "_run", faulty)
    for seed in range(3):
        failures = trial.Trial(seed).run(CPU_PLANS).failures
        assert trial.Setting({"device": "cpu"}) in [setting for setting, _ in failures]


def test_a_failure_becomes_a_small_test_that_fails(tmp_path):
    seed = next(seed for seed in range(30) if len(generate(seed).model.graph.node) > 20)
    options = {"device": "cpu", "precision": "bf16"}
    assert not shrink.save_reduced(seed, trial.Setting(options), tmp_path)
    assert shrink.save_reduced(seed, trial.Setting(options | {"tolerance": 1e-6}), tmp_path)
    assert len(onnx.load(tmp_path / f"seed_{seed}.onnx").graph.node) <= 3
    written = runpy.run_path(str(tmp_path / f"test_seed_{seed}.py"))
    with pytest.raises(AssertionError, match="over the tolerance"):
        written[f"test_seed_{seed}"]()
