"""check and explain by a task's metric, over a data set."""

import json
import shlex

import numpy as np
import onnx
import pytest
from scipy import stats
from task_models import CLASSES, batches, classifier, losses, outputs_of, samples

import plumb
from quantized_models import f32, model_of, node

ORIGINAL = classifier()
SETS = batches(8, 50)


@pytest.fixture(scope="module")
def expected():
    return outputs_of(plumb.build(ORIGINAL, device="cpu"), SETS)


@pytest.fixture(scope="module")
def engine():
    return plumb.build(ORIGINAL, device="cpu", precision="fp8", inputs=SETS)


def check(engine, metric, sets=SETS, **keywords):
    return plumb.check(engine, sets, metric=metric, reference_model=ORIGINAL, **keywords)


def listen(messages):
    class Listener(plumb.Monitor):
        def log(self, level, message):
            messages.append(message)

    return Listener()


@pytest.mark.parametrize("metric", ["top1", "cosine", "kl"])
def test_the_loss_is_the_mean_over_the_samples_and_decides_the_verdict(engine, expected, metric):
    mean = losses(metric, outputs_of(engine, SETS), expected).mean()
    result = check(engine, metric, max_loss=1.01 * mean)
    assert mean > 0 and result.metric.loss.value == pytest.approx(mean, rel=1e-3)
    assert (result.verdict, result.metric.loss.sample_count) == ("passed", 400)
    failed = check(engine, metric, max_loss=0.99 * mean)
    assert failed.verdict == "failed" and not failed.metric.wrong_kernel


def test_the_bound_of_a_share_is_clopper_and_pearsons(engine):
    loss = check(engine, "top1", confidence=0.9).metric.loss
    changed = round(400 * loss.value)
    assert loss.upper_bound == pytest.approx(stats.beta.ppf(0.9, changed + 1, 400 - changed))


def test_a_bound_that_the_samples_meet_but_cannot_prove_is_inconclusive(engine):
    loss = check(engine, "top1").metric.loss
    between = (loss.value + loss.upper_bound) / 2
    assert check(engine, "top1", max_loss=between, confidence=0.95).verdict == "inconclusive"
    assert check(engine, "top1", max_loss=loss.upper_bound, confidence=0.9).verdict == "passed"


def test_with_labels_the_loss_is_the_fall_in_accuracy(engine, expected):
    labels = np.where(np.arange(400) % 4, expected.argmax(-1), 3)
    labels[:10] = -1
    before, after = (
        np.mean(y.argmax(-1)[10:] == labels[10:]) for y in (expected, outputs_of(engine, SETS))
    )
    loss = check(engine, "top1", labels=labels).metric.loss
    found = (loss.original_accuracy, loss.accuracy, loss.value, loss.sample_count)
    assert found == pytest.approx((before, after, before - after, 390))


def test_labels_in_the_wrong_order_get_a_warning(engine, expected):
    for labels, warns in ((expected.argmax(-1), False), (expected.argmax(-1)[::-1], True)):
        said = []
        check(engine, "top1", labels=labels, monitor=listen(said))
        assert any("labels are met" in message for message in said) == warns


def test_a_function_gets_both_outputs_and_its_batchs_labels(engine, expected):
    def gap(got, original, labels):
        rows = np.arange(len(labels))
        original["y"] -= got["y"]
        return np.abs(original["y"][rows, labels])

    labels = np.arange(400) % 7
    mean = np.abs(outputs_of(engine, SETS) - expected)[np.arange(400), labels].mean()
    assert check(engine, gap, labels=labels).metric.loss.value == pytest.approx(mean, rel=1e-4)
    assert check(engine, lambda got, original: np.nan, max_loss=1).verdict == "failed"
    with pytest.raises(ZeroDivisionError):
        check(engine, lambda got, original: 1 / 0)


def test_logits_probabilities_and_classes_give_the_same_losses():
    more = [node("Softmax", "y", "shares"), node("ArgMax", "y", "best", axis=1, keepdims=0)]
    model = classifier(*more, outputs="y shares best")
    engine = plumb.build(model, device="cpu", precision="fp8", inputs=SETS)

    def loss(metric):
        return plumb.check(engine, SETS, metric=metric, reference_model=model).metric.loss.value

    assert loss("best:top1") == loss("shares:top1") == loss("top1") > 0
    assert loss("shares:kl") == pytest.approx(loss("kl"), rel=1e-3)


def test_a_model_that_check_quantises_is_held_to_its_original(device):
    options = {"device": device, "metric": "cosine", "max_loss": 1e-4}
    assert plumb.check(ORIGINAL, SETS, precision="fp16", **options).verdict == "passed"
    for quantized in ({"precision": "fp8"}, {"weights": "int4"}):
        result = plumb.check(ORIGINAL, iter(SETS), **quantized, **options)
        assert result.verdict == "failed"
        assert result.metric.quantization_loss.value == pytest.approx(result.metric.loss.value, 0.1)


def test_a_quantised_engine_without_its_original_gets_a_warning(engine):
    said = []
    plumb.check(engine, SETS, metric="kl", monitor=listen(said))
    assert any("--reference-model" in message for message in said)


def test_one_array_is_cut_into_samples_unless_its_rows_depend_on_each_other(engine):
    whole = samples(20, 3)
    assert check(engine, lambda *_: 0, whole).metric.loss.sample_count >= 10
    steps = model_of([node("CumSum", "x axis")], whole, {"axis": np.int64(0)}, open_sizes=True)
    assert (
        plumb.check(steps, whole, device="cpu", metric=lambda *_: 0).metric.loss.sample_count == 1
    )


def test_explain_ranks_the_layers_by_what_quantising_each_costs(device):
    fragile = classifier(fragile=True)
    options = {"device": device, "precision": "int8", "metric": "top1", "max_loss": 0.05}
    result = plumb.explain(fragile, SETS, **options)
    assert (result.verdict, result.cause) == ("failed", "quantization")
    assert result.first_fault == "to_second" and result.metric.layers[0].share > 0.9
    assert "to_second" in str(result) and "wrong_kernel" not in str(result)
    for layer in result.metric.layers:
        pins = dict.fromkeys(layer.nodes, "int8")
        alone = plumb.build(fragile, device="cpu", node_precisions=pins, inputs=SETS)
        got, exact = (e.run(SETS[0])["y"] for e in (alone, plumb.build(fragile, device="cpu")))
        assert layer.error == pytest.approx(
            np.linalg.norm(got - exact) / np.linalg.norm(exact), 0.05
        )
    cured = plumb.check(fragile, SETS, node_precisions={"to_second": "fp32"}, **options)
    assert cured.verdict == "passed"


def test_the_layers_of_a_model_from_another_quantiser_are_ranked_too(tmp_path):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        sets = iter(SETS)

        def get_next(self):
            return next(self.sets, None)

    original, theirs = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(classifier(fragile=True), original)
    quantization.quantize_static(original, theirs, Reader(), op_types_to_quantize=["MatMul"])
    options = {"device": "cpu", "metric": "kl", "max_loss": 1e-3, "reference_model": original}
    result = plumb.explain(theirs, SETS, **options)
    assert (result.cause, result.first_fault) == ("quantization", "to_second")


def test_an_overflow_is_not_put_down_to_quantisation():
    feed = batches(4, 8)
    constants = {"w": f32(np.random.default_rng(0).normal(size=(64, 64)) * 1e4)}
    constants["v"] = constants["w"] / 1e4
    model = model_of([node("MatMul", "x w", "h"), node("MatMul", "h v")], feed[0], constants)
    options = {"precision": "fp16", "node_precisions": {"to_h": "int8"}, "overflow": "off"}
    result = plumb.explain(
        model, feed, device="cpu:gpu-plan", metric="cosine", max_loss=0.01, **options
    )
    assert (result.verdict, result.cause) == ("failed", "overflow")
    assert result.metric.quantization_loss.value < 0.01 < result.metric.loss.value


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"metric": "top5"}, "unknown metric 'top5'"),
        ({"metric": "logits:kl"}, "the outputs are: y"),
        ({"max_loss": 0.1}, "need a `metric`"),
        ({"metric": "top1", "max_loss": 1}, "write 1% as 0.01"),
        ({"metric": "top1", "confidence": 95}, "from 0.5 to below 1"),
        ({"metric": "top1", "labels": [1, 2]}, "2 labels, but output 'y' needs 400"),
        ({"metric": "top1", "labels": [CLASSES] * 400}, "the classes 0 to 9"),
        ({"metric": "top1", "labels": [0.5] * 400}, "number of each sample's class"),
        ({"metric": "kl", "labels": [1] * 400}, "labels serve the metric top1"),
        ({"metric": "kl", "tolerance": 0.1}, "not with --tolerance"),
        ({"metric": "kl", "against": [{"y": np.zeros((50, 10))}] * 8}, "not saved tensors"),
        ({"metric": lambda got, original: None}, "gave None"),
    ],
)
def test_a_request_that_makes_no_sense_says_why(keywords, words):
    with pytest.raises(plumb.UsageError, match=words):
        plumb.check(ORIGINAL, SETS, device="cpu", **keywords)


@pytest.mark.parametrize("metric", ["top1", "kl", "cosine"])
@pytest.mark.parametrize("shape", [(64, 1), (64,)])
def test_one_score_for_each_sample_is_refused_since_no_loss_would_show(metric, shape):
    model = model_of([node("MatMul", "x w")], SETS[0], {"w": f32(np.ones(shape))})
    with pytest.raises(plumb.UsageError, match="one value for each sample"):
        plumb.check(model, SETS, device="cpu", metric=metric)


def test_the_command_line_reads_labels_as_people_save_them(cli, tmp_path, engine, expected):
    onnx.save(ORIGINAL, tmp_path / "model.onnx")
    (tmp_path / "in").mkdir()
    for k, feed in enumerate(SETS):
        np.savez(tmp_path / "in" / f"{k}.npz", **feed)
    labels = expected.argmax(-1)
    np.save(tmp_path / "labels.npy", labels.astype(np.uint8))
    np.savetxt(tmp_path / "floats.txt", labels)
    (tmp_path / "excel.csv").write_bytes("".join(f"{k}\r\n" for k in labels).encode("utf-8-sig"))
    (tmp_path / "names.txt").write_text("tench\ngoldfish\n")
    changed = losses("top1", outputs_of(engine, SETS), expected).mean()
    flags = shlex.split("check model.onnx --device cpu --precision fp8 --inputs in --metric top1")
    for name in ("labels.npy", "floats.txt", "excel.csv"):
        done = cli(*flags, "--max-loss", 0, "--labels", name, "--json", cwd=tmp_path, status=1)
        assert json.loads(done.stdout)["metric"]["loss"]["value"] == pytest.approx(changed)
    assert "'tench'" in cli(*flags, "--labels", "names.txt", cwd=tmp_path, status=2).stderr
