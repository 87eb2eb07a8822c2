"""Real weights, from the Hugging Face hub."""

import numpy as np
import pytest

import plumb
import zoo

pytestmark = pytest.mark.slow


def engine_for(label, device, **options):
    zoo.ensure_exported([label])
    return plumb.build(zoo.model_path(label), device=device, **options)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
def test_flan_t5_at_a_fixed_length_matches_pytorch(precision, tolerance, any_plan):
    """Its position buckets are constants that lie on an edge, and its activations exceed fp16."""
    label = "pretrained_flan_t5_encoder-fixed"
    engine = engine_for(label, any_plan, precision=precision)
    [(inputs, from_pytorch)] = zoo.samples(label)
    assert zoo.error(engine.run(inputs)["output_0"], from_pytorch["output_0"]) <= tolerance


def test_distilgpt2_generates_pytorchs_tokens_through_a_cache(device):
    import transformers

    name, count = "distilbert/distilgpt2", 32
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "A plumb line shows", return_tensors="pt"
    )
    model = transformers.GPT2LMHeadModel.from_pretrained(name)
    expected = model.generate(**prompt, do_sample=False, max_new_tokens=count)[0].tolist()

    engine = engine_for("pretrained_distilgpt2-dynamo", device)
    past_names = [info.name for info in engine.inputs[2:]]
    past = dict.fromkeys(past_names, np.zeros((1, 12, 0, 64), np.float32))
    text = new = prompt.input_ids[0].tolist()
    for _ in range(count):
        mask = np.ones((1, len(text)), np.int64)
        outputs = engine.run({"input_ids": np.array([new]), "attention_mask": mask, **past})
        past = {key: outputs[f"output_{k + 1}"] for k, key in enumerate(past_names)}
        new = [int(outputs["output_0"][0, -1].argmax())]
        text = text + new
    assert text == expected


def detections(logits, boxes):
    """The queries that are sure of an object: their numbers, classes and boxes."""
    odds = np.exp(logits[0] - logits[0].max(-1, keepdims=True))
    objects = (odds / odds.sum(-1, keepdims=True))[:, :-1]
    sure = np.flatnonzero(objects.max(-1) > 0.9)
    return sure.tolist(), objects[sure].argmax(-1).tolist(), boxes[0, sure]


@pytest.mark.parametrize(("photograph", "subject"), [("astronaut", "person"), ("chelsea", "cat")])
def test_detr_finds_pytorchs_boxes(photograph, subject, device):
    import skimage.data
    import torch
    import transformers

    pixels = getattr(skimage.data, photograph)() / 255
    image = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    image = image.transpose(2, 0, 1)[None].astype(np.float32)
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    with torch.no_grad():
        result = model(pixel_values=torch.from_numpy(image))
    queries, classes, boxes = detections(result.logits.numpy(), result.pred_boxes.numpy())
    assert subject in [model.config.id2label[k] for k in classes]

    outputs = engine_for("pretrained_detr-script", device).run({"image": image})
    found = detections(outputs["output_0"], outputs["output_1"])
    assert found[:2] == (queries, classes)
    np.testing.assert_allclose(found[2], boxes, atol=1e-4)


def test_check_invents_inputs_for_both_branches_of_whispers_merged_decoder():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx")
    report = plumb.check(path, device="cpu", shapes="input_ids:1x3")
    assert report.passed, report
    assert len(report.cases) == 2
