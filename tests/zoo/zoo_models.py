"""Small configurations of real architectures, with seeded weights and inputs at three shapes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

import timm
import torch
import torchvision
import transformers as hf
from torch import nn
from torchvision.models import detection


@dataclass
class Specimen:
    """`call(model, *inputs)` gives a tensor or several. The first feed is the one traced."""

    model: nn.Module
    feeds: list[dict[str, torch.Tensor]]
    axes: dict[str, dict[int, str]]
    call: Callable = field(default=lambda model, *inputs: model(*inputs))


def images(model, shapes, call=None, sized=True):
    feeds = [{"image": torch.randn(batch, 3, height, width)} for batch, height, width in shapes]
    axes = {0: "batch", 2: "height", 3: "width"} if sized else {0: "batch"}
    return Specimen(model, feeds, {"image": axes}, *([call] if call else []))


def tokens(batch, length):
    return torch.randint(3, 100, (batch, length))


def padding_mask(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length - length // 3 :] = 0
    return mask


def text(model, call):
    feeds = [
        {"input_ids": tokens(*shape), "attention_mask": padding_mask(*shape)}
        for shape in ((2, 9), (1, 1), (3, 33))
    ]
    return Specimen(model, feeds, {name: {0: "batch", 1: "tokens"} for name in feeds[0]}, call)


def trained_statistics(model, size=64):
    """Give the batch norms the statistics of their inputs, as training would."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(16, 3, size, size))
    return model


IMAGE_SHAPES = ((2, 64, 96), (1, 64, 64), (3, 75, 49))
# Wider weights than the default, so that attention is not a plain mean.
ENCODER = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER |= {"intermediate_size": 128, "initializer_range": 0.1}


def resnet():
    model = timm.create_model(
        "resnet50",
        layers=(1, 2, 1, 1),
        channels=(8, 16, 16, 32),
        num_classes=10,
        zero_init_last=False,
    )
    return images(trained_statistics(model), IMAGE_SHAPES)


def mobilenet_v3():
    model = torchvision.models.mobilenet_v3_small(num_classes=10, width_mult=0.25)
    return images(trained_statistics(model), IMAGE_SHAPES)


def convnext():
    model = timm.create_model(
        "convnext_tiny",
        depths=(1, 1, 2, 1),
        dims=(16, 24, 32, 48),
        num_classes=10,
        ls_init_value=0.5,
    )
    return images(model, IMAGE_SHAPES)


def vit():
    model = timm.create_model(
        "vit_tiny_patch16_224", img_size=64, embed_dim=64, depth=2, num_heads=4, num_classes=10
    )
    return images(model, [(batch, 64, 64) for batch in (2, 1, 5)], sized=False)


def swin():
    model = timm.create_model(
        "swin_tiny_patch4_window7_224",
        img_size=64,
        window_size=4,
        embed_dim=32,
        depths=(2, 2),
        num_heads=(2, 4),
        num_classes=10,
    )
    for name, parameter in model.named_parameters():
        if "position_bias" in name or "qkv.weight" in name:
            nn.init.normal_(parameter, std=0.2)
    return images(model, [(batch, 64, 64) for batch in (2, 1, 3)], sized=False)


def bert():
    model = hf.BertModel(hf.BertConfig(vocab_size=100, max_position_embeddings=64, **ENCODER))
    return text(model, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask)[:2])


def logits(model, ids, mask):
    return model(input_ids=ids, attention_mask=mask, use_cache=False).logits


def gpt2():
    config = hf.GPT2Config(
        vocab_size=100, n_positions=64, n_embd=64, n_layer=2, n_head=4, initializer_range=0.1
    )
    return text(hf.GPT2LMHeadModel(config), logits)


def _llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=100, num_key_value_heads=2, **ENCODER))


def llama():
    return text(_llama(), logits)


def decode(model, ids, mask, *past):
    cache = hf.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    result = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
    layers = result.past_key_values.layers
    return result.logits, *(x for layer in layers for x in (layer.keys, layer.values))


def cached_decoder(model, layers, heads, depth):
    """Takes the past keys and values, and gives the logits and the longer ones."""
    names = [f"past_{kind}_{layer}" for layer in range(layers) for kind in ("key", "value")]
    feeds = [
        {"input_ids": tokens(batch, new), "attention_mask": padding_mask(batch, past + new)}
        | {name: torch.randn(batch, heads, past, depth) for name in names}
        for batch, past, new in ((2, 5, 3), (1, 0, 7), (1, 7, 1))
    ]
    axes = {"input_ids": {0: "batch", 1: "tokens"}, "attention_mask": {0: "batch", 1: "total"}}
    return Specimen(model, feeds, axes | {name: {0: "batch", 2: "past"} for name in names}, decode)


def llama_cache():
    return cached_decoder(_llama(), layers=2, heads=2, depth=16)


def t5():
    config = hf.T5Config(vocab_size=100, d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4)
    config._attn_implementation = "eager"  # The dynamo exporter fails on the other form.
    specimen = text(
        hf.T5Model(config),
        lambda m, ids, mask, target: (
            m(
                input_ids=ids, attention_mask=mask, decoder_input_ids=target, use_cache=False
            ).last_hidden_state
        ),
    )
    for feed, length in zip(specimen.feeds, (5, 4, 1), strict=True):
        feed["decoder_input_ids"] = tokens(len(feed["input_ids"]), length)
    specimen.axes["decoder_input_ids"] = {0: "batch", 1: "target"}
    return specimen


def whisper_encoder():
    config = hf.WhisperConfig(
        num_mel_bins=16,
        d_model=64,
        encoder_layers=2,
        encoder_attention_heads=4,
        encoder_ffn_dim=128,
        max_source_positions=50,
        init_std=0.1,
    )
    model = hf.models.whisper.modeling_whisper.WhisperEncoder(config)
    feeds = [{"features": torch.randn(batch, 16, 100)} for batch in (2, 1, 3)]
    return Specimen(model, feeds, {"features": {0: "batch"}}, lambda m, x: m(x).last_hidden_state)


def wav2vec2():
    config = hf.Wav2Vec2Config(
        conv_dim=(16, 16, 16),
        conv_kernel=(10, 3, 2),
        conv_stride=(5, 2, 2),
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4,
        **ENCODER,
    )
    feeds = [{"audio": torch.randn(shape)} for shape in ((2, 800), (1, 333), (3, 1601))]
    axes = {"audio": {0: "batch", 1: "samples"}}
    return Specimen(hf.Wav2Vec2Model(config), feeds, axes, lambda m, x: m(x).last_hidden_state)


def detect(model, image):
    result = model(pixel_values=image)
    return result.logits, result.pred_boxes


def detr():
    backbone = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 16, 32], depths=[1, 1, 1], out_features=["stage3"]
    )
    config = hf.DetrConfig(
        backbone_config=backbone,
        d_model=64,
        num_queries=10,
        num_labels=5,
        init_std=0.1,
        encoder_layers=1,
        encoder_attention_heads=4,
        encoder_ffn_dim=128,
        decoder_layers=2,
        decoder_attention_heads=4,
        decoder_ffn_dim=128,
    )
    return images(hf.DetrForObjectDetection(config), IMAGE_SHAPES, detect)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(cin, cout, norm, stride=1):
            return nn.Sequential(nn.Conv2d(cin, cout, 3, stride, 1), norm, nn.SiLU())

        self.first = block(3, 8, nn.InstanceNorm2d(8, affine=True))
        self.second = block(8, 16, nn.GroupNorm(4, 16), stride=2)
        self.middle = nn.Sequential(nn.MaxPool2d(2), block(16, 32, nn.GroupNorm(8, 32)))
        self.up = nn.ConvTranspose2d(32, 16, 2, 2)
        self.third = block(32, 16, nn.GroupNorm(4, 16))
        self.last = nn.Sequential(block(24, 8, nn.InstanceNorm2d(8)), nn.Conv2d(8, 2, 1))

    def forward(self, x):
        fine = self.first(x)
        coarse = self.second(fine)
        y = self.third(torch.cat([coarse, self.up(self.middle(coarse))], 1))
        y = nn.functional.interpolate(y, scale_factor=2, mode="bilinear")
        return self.last(torch.cat([fine, y], 1))


def unet():
    specimen = images(UNet(), ((2, 32, 48), (1, 16, 16), (3, 44, 20)))
    specimen.axes["image"] |= {2: "4*rows", 3: "4*columns"}
    return specimen


def bilstm():
    model = nn.ModuleList(
        [
            nn.Embedding(100, 24),
            nn.LSTM(24, 32, 2, batch_first=True, bidirectional=True),
            nn.Linear(64, 7),
        ]
    )
    feeds = [{"input_ids": tokens(*shape)} for shape in ((2, 9), (1, 1), (3, 33))]
    axes = {"input_ids": {0: "batch", 1: "tokens"}}
    return Specimen(model, feeds, axes, lambda m, ids: m[2](m[1](m[0](ids))[0]))


class Detector(nn.Module):
    """One box per cell of a grid, then a score threshold and suppression."""

    def __init__(self):
        super().__init__()
        self.head = nn.Sequential(
            nn.Conv2d(3, 16, 4, 4), nn.LeakyReLU(0.1), nn.Conv2d(16, 5, 3, 2, 1)
        )

    def forward(self, image):
        cells = (4 * self.head(image))[0].sigmoid()
        rows, columns = torch.meshgrid(
            torch.arange(cells.shape[1]), torch.arange(cells.shape[2]), indexing="ij"
        )
        centres = (cells[:2] + torch.stack([columns, rows])).flatten(1).T * 8
        halves = cells[2:4].flatten(1).T * 24
        scores = cells[4].flatten()
        likely = scores > 0.5
        boxes, scores = torch.cat([centres - halves, centres + halves], 1)[likely], scores[likely]
        kept = torchvision.ops.nms(boxes, scores, 0.4)
        return boxes[kept], scores[kept]


def one_image(model, shapes, call=None):
    specimen = images(model, [(1, *shape) for shape in shapes], call)
    del specimen.axes["image"][0]
    return specimen


def detector():
    return one_image(Detector(), ((64, 96), (32, 32), (120, 75)))


def _mask_rcnn():
    trunk = timm.create_model(
        "resnet18", layers=(1, 1, 1, 1), channels=(8, 8, 16, 16), zero_init_last=False
    )
    backbone = detection.backbone_utils.BackboneWithFPN(
        trained_statistics(trunk), {f"layer{i + 1}": str(i) for i in range(4)}, [8, 8, 16, 16], 16
    )
    model = detection.MaskRCNN(
        backbone,
        min_size=128,
        max_size=192,
        image_mean=[0.0] * 3,
        image_std=[1.0] * 3,
        rpn_pre_nms_top_n_test=40,
        rpn_post_nms_top_n_test=20,
        box_detections_per_img=8,
        box_head=detection.faster_rcnn.TwoMLPHead(16 * 7 * 7, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 3),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(16, (16,), 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(16, 16, 3),
    )
    # Scores that differ by more than rounding, so that their order is not a matter of chance.
    for layer in (model.rpn.head.conv[0][0], model.rpn.head.cls_logits):
        nn.init.normal_(layer.weight, std=0.1)
    return model


FOUND = ("boxes", "labels", "scores", "masks")


def mask_rcnn():
    def call(model, image):
        found = model([image[0]])[0]
        return tuple(found[key] for key in FOUND)

    return one_image(_mask_rcnn(), ((96, 144), (64, 64), (100, 75)), call)


def mask_rcnn_dynamo():
    """Without the resizing before and the pasting of masks after, which dynamo cannot trace."""

    def suppress(boxes, scores, groups, threshold):
        return torchvision.ops.nms(boxes + 4096.0 * groups[:, None], scores, threshold)

    def decode_boxes(coder, codes, boxes):
        return coder.decode_single(codes, boxes[0]).unflatten(1, (-1, 4))

    def length(x):
        return x.shape[0] if isinstance(x, torch.Tensor) else len(x)

    def call(model, image):
        sizes = [(image.shape[2], image.shape[3])]
        features = model.backbone(image)
        with (
            mock.patch.object(torchvision.ops.boxes, "batched_nms", suppress),
            mock.patch.object(torchvision.ops.poolers, "len", length, create=True),
            mock.patch.object(detection._utils.BoxCoder, "decode", decode_boxes),
        ):
            proposals, _ = model.rpn(detection.image_list.ImageList(image, sizes), features)
            found = model.roi_heads(features, proposals, sizes)[0][0]
        return tuple(found[key] for key in FOUND)

    specimen = one_image(_mask_rcnn(), ((256, 320), (256, 256), (384, 320)), call)
    specimen.axes["image"] = {2: "64*rows", 3: "64*columns"}
    return specimen


def pretrained_distilgpt2():
    model = hf.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    return cached_decoder(model, layers=6, heads=12, depth=64)


def pretrained_detr():
    model = hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return images(model, ((2, 96, 128),), detect)


def pretrained_flan_t5_encoder():
    """77 tokens, as text-to-image models give: a short prompt, padded, and a long one."""
    name = "google/flan-t5-small"
    prompts = [
        "A brass plumb bob hangs from a string beside a half-built brick wall.",
        "Summarize: The masons stopped work at noon, since the north wall leaned by a finger's "
        "width for each yard of its height. The foreman hung a weighted line from the scaffold, "
        "measured the gap at the top and at the foot, and told them to take down eleven courses. "
        "They grumbled, but by evening the wall stood true, and the roof timbers, which came on "
        "the following Tuesday, fitted at the first attempt.",
    ]
    feed = hf.AutoTokenizer.from_pretrained(name)(
        prompts, padding="max_length", truncation=True, max_length=77, return_tensors="pt"
    )
    return Specimen(
        hf.T5EncoderModel.from_pretrained(name),
        [{key: feed[key] for key in ("input_ids", "attention_mask")}],
        {},
        lambda m, ids, mask: m(input_ids=ids, attention_mask=mask).last_hidden_state,
    )
