import numpy as np
import pytest

import plumb
import zoo

QUICK = {"resnet-script", "bert-dynamo", "llama_cache-script", "unet-script", "detector-script"}
QUICK |= {"t5-fixed"}
LABELS = [f"{name}-{exporter}" for name in zoo.ARCHITECTURES for exporter in zoo.EXPORTERS]
FP32_TOLERANCE = 2e-5


def each(labels):
    marked = [pytest.param(x, marks=[] if x in QUICK else [pytest.mark.slow]) for x in labels]
    return pytest.mark.parametrize("label", marked)


def attention_layers(label):
    # At fixed sizes, the scores of DETR's first decoder layer are constants: no attention is left.
    return zoo.ARCHITECTURES[label.split("-")[0]] - (label == "detr-fixed")


@pytest.fixture(scope="module", autouse=True)
def _exports(request):
    chosen = {
        item.callspec.params["label"]
        for item in request.session.items
        if item.module is request.module
    }
    zoo.ensure_exported(sorted(chosen if request.config.getoption("--slow") else chosen & QUICK))


@each(LABELS)
def test_one_engine_matches_the_reference_and_pytorch_at_each_shape(label, any_plan):
    engine = plumb.build(zoo.model_path(label), device=any_plan)
    reference = plumb.build(zoo.model_path(label), device="reference")
    samples = zoo.samples(label)
    assert len(samples) == (1 if label.endswith("fixed") else 3)
    for inputs, from_pytorch in samples:
        got, exact = engine.run(inputs), reference.run(inputs)
        for name, values in from_pytorch.items():
            assert zoo.error(got[name], values) <= 2 * FP32_TOLERANCE, name
            assert zoo.error(got[name], exact[name]) <= FP32_TOLERANCE, name


@each(LABELS)
def test_fp16_passes_check(label, any_plan):
    inputs = [inputs for inputs, _ in zoo.samples(label)]
    report = plumb.check(zoo.model_path(label), inputs, device=any_plan, precision="fp16")
    assert report.passed, report


@each(filter(attention_layers, LABELS))
def test_each_attention_layer_is_one_kernel(label, any_plan):
    engine = plumb.build(zoo.model_path(label), device=any_plan, precision="fp16")
    kernels = [kernel.name for kernel in engine.inspect().kernels]
    assert sum("attention" in name for name in kernels) == attention_layers(label), kernels
    assert not any("softmax" in name for name in kernels), kernels


@each(LABELS)
def test_seeded_inputs_are_accepted_and_give_finite_results(label):
    engine = plumb.build(zoo.model_path(label), device="cpu")
    inputs = engine.sample_inputs()
    assert all(np.isfinite(y).all() for y in engine.run(inputs).values())
    if "attention_mask" in inputs:
        assert set(inputs["attention_mask"].flat) == {0, 1}
    if "past_key_0" in inputs:
        cached, new = inputs["past_key_0"].shape[2], inputs["input_ids"].shape[1]
        assert cached > 0
        assert inputs["attention_mask"].shape[1] == cached + new
