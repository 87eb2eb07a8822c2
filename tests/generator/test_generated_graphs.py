import re
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from generator import shrink, trial
from generator.graphs import FIRST_WITH_SPECIALISTS, HAZARDS, generate
from generator.layers import BY_NAME
from generator.settings import Setting

MANUAL = Path(__file__).parents[2] / "docs" / "rewrites.md"


def run_seeds(seeds, **request):
    outcomes = {seed: trial.try_seed(seed, trial.Request(**request)) for seed in seeds}
    assert {seed: o.failures for seed, o in outcomes.items() if o.failures} == {}
    return list(outcomes.values())


def test_generated_models_match_the_reference_and_fire_every_rule():
    outcomes = run_seeds(range(600))
    for motif in BY_NAME:
        outcomes += run_seeds(range(10), motifs=(motif.__name__,))
    assert sum(o.inconclusive for o in outcomes) < 0.1 * sum(o.runs for o in outcomes)
    assert {name for o in outcomes for name in o.hazards} == {m.__name__ for m in HAZARDS}
    fired = sum((outcome.rules for outcome in outcomes), Counter())
    documented = re.findall(r"^\| `([a-z-]+)` \| (?:yes|no) \|", MANUAL.read_text(), re.MULTILINE)
    assert documented
    assert [rule for rule in documented if not fired[rule]] == []


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, 48, 4))
def test_generated_models_match_the_reference_on_the_gpu(first):
    run_seeds(range(first, first + 4), devices=("cuda",))


def test_models_are_valid_and_depend_on_the_seed_alone():
    for seed in [*range(30), *range(FIRST_WITH_SPECIALISTS, FIRST_WITH_SPECIALISTS + 30)]:
        model = generate(seed).model
        onnx.checker.check_model(model, full_check=True)
        assert model == generate(seed).model


def failures_once_spoiled(seed, motif, spoil):
    """Of the fp32 run and the half one. `spoil` changes the first feed's results in place."""
    request = trial.Request(motifs=(motif,))
    recorded = trial.record_seed(seed, request)
    assert trial.try_seed(seed, request, recorded).failures == []
    for results in recorded:
        spoil(results[0], generate(seed, request.motifs))
    return [why for _, why in trial.try_seed(seed, request, recorded).failures]


def test_a_small_fault_in_one_element_is_found():
    def spoil(results, _):
        output = next(iter(results.values()))
        output.flat[0] += 1e-3 * np.abs(output).max()

    assert len(failures_once_spoiled(4, "linear", spoil)) >= 1


def test_an_output_that_is_zeroed_is_found_in_a_half_type_too():
    def spoil(results, _):
        min(results.values(), key=lambda x: np.abs(x).max())[...] = 0

    assert len(failures_once_spoiled(4, "softmax", spoil)) == 2


def test_a_value_on_the_wrong_side_of_an_edge_is_found():
    def spoil(results, case):
        # The bucket of distance 64, as float64 arithmetic gives it.
        results[case.as_written[0]][64] -= 1

    assert len(failures_once_spoiled(4, "position_buckets", spoil)) == 2


def test_a_failure_becomes_a_small_test_that_fails(tmp_path):
    seed = next(seed for seed in range(30) if len(generate(seed).model.graph.node) > 20)
    options = {"device": "cpu", "precision": "bf16"}
    assert not shrink.save_reduced(seed, trial.Request(), Setting(options), tmp_path)
    assert shrink.save_reduced(
        seed, trial.Request(), Setting(options | {"tolerance": 1e-6}), tmp_path
    )
    assert len(onnx.load(tmp_path / f"seed_{seed}.onnx").graph.node) <= 3
    written = runpy.run_path(str(tmp_path / f"test_seed_{seed}.py"))
    with pytest.raises(AssertionError, match="over the tolerance"):
        written[f"test_seed_{seed}"]()


def test_models_of_the_specialists_match_the_reference():
    run_seeds(range(FIRST_WITH_SPECIALISTS, FIRST_WITH_SPECIALISTS + 40))


def test_models_that_once_failed():
    run_seeds([3132, 4217, 5890, 9411, 11378, 11693, 15354, 16145, 16411])  # A tap hid their codes.
    run_seeds([4553, 15725])  # A dynamic scale that underflowed, and a zero point on a midpoint.
    run_seeds([7202, 17167, 101093])  # Terms that cancel.
    run_seeds([20989])  # Codes whose strides might be negative, by their bounds.
    run_seeds([201241])  # A half model's If, built as fp32.
    run_seeds([18965])  # A depthwise convolution with a prologue.
    run_seeds([19, 331], motifs=("dynamic_layer",))  # Integer products that are fp16 by name.
