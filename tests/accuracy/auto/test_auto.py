"""precision="auto". Which engine is fastest varies, so these hold whichever it is."""

import json
import shlex
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from task_models import batches, classifier, losses, outputs_of, samples

import plumb
from quantized_models import distance, f32, model_of, node, run_in_onnxruntime

WIDTH = 512
FRAGILE = classifier(width=WIDTH, fragile=True)
SETS, FRESH = batches(8, 128, width=WIDTH), batches(8, 128, seed=2, width=WIDTH)
SMALL = batches(8, 16)


def assert_no_faster_engine_was_passed_over(search):
    assert [trial.outcome for trial in search.trials].count("chosen") == 1
    for trial in search.trials:
        if trial.milliseconds < search.chosen.milliseconds / 1.021:
            assert trial.outcome in ("missed", "too_near", "failed_validation", "overflowed")


@pytest.mark.parametrize(
    ("metric", "bound"), [("top1", 0.05), pytest.param("cosine", 1e-3, marks=pytest.mark.slow)]
)
def test_the_bound_holds_on_fresh_samples_since_the_fragile_layer_is_spared(device, metric, bound):
    engine = plumb.build(
        FRAGILE,
        device=device,
        threads=1,
        precision="auto",
        inputs=SETS,
        metric=metric,
        max_loss=bound,
    )
    search = engine.precision_search
    exact = outputs_of(plumb.build(FRAGILE, device="cpu"), FRESH)
    assert losses(metric, outputs_of(engine, FRESH), exact).mean() <= bound
    assert search.chosen.validation.sample_count == 512
    assert "int8" in [trial.name for trial in search.trials]
    got = {name: layer.precision for layer in search.layers for name in layer.nodes}
    assert got.keys() == {"to_first", "to_second", "to_y"} and got["to_second"] != "int8"
    assert_no_faster_engine_was_passed_over(search)


def test_a_tolerance_bounds_the_error_against_float64(any_plan):
    model = classifier()
    for tolerance in (0.1, 1e-4):
        engine = plumb.build(
            model, device=any_plan, threads=1, precision="auto", inputs=SMALL, tolerance=tolerance
        )
        assert plumb.check(engine, SMALL, reference_model=model, tolerance=tolerance)
        assert_no_faster_engine_was_passed_over(engine.precision_search)


def test_a_tolerance_that_fp32_misses_is_an_error():
    with pytest.raises(plumb.AccuracyError, match="Even fp32 misses"):
        plumb.build(
            classifier(), device="cpu", threads=1, precision="auto", inputs=SMALL, tolerance=1e-12
        )


def test_without_inputs_no_activation_is_calibrated_on_noise():
    engine = plumb.build(classifier(), device="cpu", threads=1, precision="auto", tolerance=0.5)
    assert not {"int8", "fp8"} & {trial.name for trial in engine.precision_search.trials}


def test_a_loss_that_only_the_held_out_samples_show_is_not_accepted():
    """The function finds fault with any change in one set, whichever half that falls in."""
    original = plumb.build(FRAGILE, device="cpu")
    for watched in (original.run(feed)["y"] for feed in SETS[:2]):

        def picky(got, expected, watched=watched):
            return (
                distance(got["y"], expected["y"]) if distance(expected["y"], watched) < 1e-3 else 0
            )

        options = {"precision": "auto", "inputs": SETS[:2], "metric": picky, "max_loss": 1e-4}
        engine = plumb.build(FRAGILE, device="cpu", threads=1, **options)
        assert {layer.precision for layer in engine.precision_search.layers} == {"fp32"}


def test_a_stated_confidence_is_reached_or_refused_for_lack_of_samples():
    options = {
        "device": "cpu",
        "threads": 1,
        "precision": "auto",
        "metric": "top1",
        "confidence": 0.95,
    }
    search = plumb.build(FRAGILE, inputs=SETS, max_loss=0.04, **options).precision_search
    assert search.chosen.validation.upper_bound <= 0.04
    with pytest.raises(plumb.UsageError, match="at least 643 held-out samples, and there are 512"):
        plumb.build(FRAGILE, inputs=SETS, max_loss=0.005, **options)


def test_a_node_keeps_the_float_precision_that_it_is_given():
    options = {"inputs": SETS, "metric": "cosine", "max_loss": 2, "node_precisions": {"*": "fp32"}}
    engine = plumb.build(FRAGILE, device="cpu", threads=1, precision="auto", **options)
    assert {kernel.precision for kernel in engine.inspect().kernels} == {"fp32"}


def test_fp16_is_given_headroom_before_it_is_timed():
    weights = f32(np.random.default_rng(0).normal(size=(64, 64)))
    nodes = [node("MatMul", "x w", "h"), node("MatMul", "h v")]
    model = model_of(nodes, SMALL[0], {"w": weights * 1e4, "v": weights / 1e3})
    engine = plumb.build(
        model, device="cpu:gpu-plan", precision="auto", inputs=SMALL, metric="cosine", max_loss=1e-5
    )
    assert "fp16, with headroom" in [trial.name for trial in engine.precision_search.trials]
    context = engine.create_context()
    context.run(SMALL[0])
    assert context.overflow_counts.detected == 0


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, "needs one bound"),
        ({"metric": "kl"}, "needs one bound"),
        ({"metric": "kl", "max_loss": 1, "tolerance": 1}, "needs one bound"),
        ({"metric": "kl", "max_loss": 1, "inputs": None}, "needs real samples"),
        ({"tolerance": 1, "weights": "int4"}, "omit `weights`"),
        ({"tolerance": 1, "node_precisions": {"*": "int8"}}, "only a float precision"),
        ({"tolerance": 1, "device": "reference"}, "measured time"),
        ({"metric": "kl", "max_loss": 1, "precision": "int8"}, 'add precision="auto"'),
    ],
)
def test_a_search_that_makes_no_sense_says_why(keywords, words):
    with pytest.raises(plumb.UsageError, match=words):
        plumb.build(classifier(), **{"precision": "auto", "inputs": SMALL} | keywords)


def test_check_and_run_take_the_same_keywords():
    options = {"device": "cpu", "threads": 1, "precision": "auto", "metric": "kl", "max_loss": 1e-3}
    assert plumb.check(classifier(), iter(SMALL), **options).metric.loss.value <= 1e-3
    assert plumb.check(
        classifier(), SMALL, device="cpu", threads=1, precision="auto", tolerance=0.1
    )
    assert plumb.run(classifier(), SMALL, **options)["y"].shape == (16, 10)


def test_the_command_line_saves_the_engine_the_model_and_the_plot(cli, tmp_path):
    onnx.save(FRAGILE, tmp_path / "model.onnx")
    feed = samples(512, 1, WIDTH)
    np.savez(tmp_path / "all.npz", **feed)
    flags = shlex.split("--device cpu --threads 1 --inputs all.npz --metric kl --max-loss 1e-3")
    files = shlex.split("-o auto.plumb --save-onnx auto.onnx --plot plot.svg --shapes x:128x512")
    done = cli("build", "model.onnx", "--precision", "auto", *flags, *files, "--json", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert report["met"] and report["shapes"] == {"x": [128, WIDTH]}
    shown = "".join(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert all(trial["name"] in shown for trial in report["trials"])
    theirs = run_in_onnxruntime((tmp_path / "auto.onnx").read_bytes(), feed)["y"]
    assert distance(plumb.load(tmp_path / "auto.plumb").run(feed)["y"], theirs) < 5e-3
    cli("check", "auto.plumb", "--reference-model", "model.onnx", *flags, cwd=tmp_path)
    refused = cli("build", "model.onnx", "-o", "x.plumb", *flags, cwd=tmp_path, status=2)
    assert "add --precision auto" in refused.stderr
