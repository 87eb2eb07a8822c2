"""The wide suite's architectures, at full size: each maker takes the batch size."""

import importlib
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers
from networks import Detector, UNet
from torch import Tensor, nn

Made = tuple[nn.Module, dict[str, Tensor]]


class _Called(nn.Module):
    """A model with the call that turns its inputs into one tensor or a tuple of them."""

    def __init__(self, model: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.model, *inputs)


def _image(batch: int, side: int, channels: int = 3) -> dict[str, Tensor]:
    return {"image": torch.randn(batch, channels, side, side)}


def _tokens(batch: int, length: int) -> dict[str, Tensor]:
    return {"input_ids": torch.randint(1000, 30000, (batch, length))}


def _hidden(model: nn.Module) -> nn.Module:
    return _Called(model, lambda m, *inputs: m(*inputs).last_hidden_state)


def _segmenter(batch: int) -> Made:
    model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
    return _Called(model, lambda m, x: m(x)["out"]), _image(batch, 520)


def _diffusion_unet(batch: int) -> Made:
    diffusers = importlib.import_module("diffusers")
    model = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    conditions = {"step": torch.full((batch,), 500), "text": torch.randn(batch, 77, 768)}
    return _Called(model, lambda m, *x: m(*x).sample), _image(batch, 64, 4) | conditions


def _image_decoder(batch: int) -> Made:
    vae = importlib.import_module("diffusers.models.autoencoders.vae")
    model = vae.Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), 2)
    return model, _image(batch, 64, 4)


def _whisper_encoder(batch: int) -> Made:
    config = transformers.WhisperConfig(
        d_model=768,
        encoder_layers=12,
        encoder_attention_heads=12,
        encoder_ffn_dim=3072,
        decoder_layers=1,
    )
    return _hidden(transformers.WhisperModel(config).encoder), {"mel": torch.randn(batch, 80, 3000)}


def _vocoder(batch: int) -> Made:
    config = transformers.SpeechT5HifiGanConfig(normalize_before=False, initializer_range=0.03)
    return transformers.SpeechT5HifiGan(config), {"mel": torch.randn(batch, 512, 80)}


def _lstm(batch: int) -> Made:
    model = nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True)
    return _Called(model, lambda m, x: m(x)[0]), {"sequence": torch.randn(batch, 200, 256)}


def _minilm(batch: int) -> Made:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    mask = torch.ones(batch, 256, dtype=torch.int64)
    mask[::2, 224:] = 0
    model = _hidden(transformers.BertModel(config, add_pooling_layer=False))
    return model, _tokens(batch, 256) | {"attention_mask": mask}


def _qwen() -> Any:
    config = transformers.Qwen2Config(
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    return transformers.Qwen2ForCausalLM(config)


def _prefill(batch: int) -> Made:
    def last(model: nn.Module, ids: Tensor) -> Tensor:
        return model(input_ids=ids, use_cache=False, logits_to_keep=1).logits

    return _Called(_qwen(), last), _tokens(batch, 2048)


def _decode(batch: int, past: int = 1024) -> Made:
    """One new token, with the cache as inputs and outputs, as exporters write it."""

    def step(model: nn.Module, ids: Tensor, mask: Tensor, *cached: Tensor) -> tuple[Tensor, ...]:
        held: Any = transformers.DynamicCache()
        for layer in range(len(cached) // 2):
            held.update(cached[2 * layer], cached[2 * layer + 1], layer)
        out = model(input_ids=ids, attention_mask=mask, past_key_values=held, use_cache=True)
        return out.logits, *[x for one in held.layers for x in (one.keys, one.values)]

    model = _qwen()
    config = model.config
    shape = (
        batch,
        config.num_key_value_heads,
        past,
        config.hidden_size // config.num_attention_heads,
    )
    cache = {f"past_{k}": torch.randn(shape) for k in range(2 * config.num_hidden_layers)}
    mask = torch.ones(batch, past + 1, dtype=torch.int64)
    return _Called(model, step), _tokens(batch, 1) | {"attention_mask": mask} | cache


MAKERS: dict[str, Callable[[int], Made]] = {
    "detector": lambda n: (Detector(), _image(n, 640)),
    "deeplab": _segmenter,
    "unet2d": lambda n: (UNet(2, (64, 128, 256, 512, 1024)), _image(n, 512, 1)),
    "unet3d": lambda n: (UNet(3, (32, 64, 128, 256)), {"volume": torch.randn(n, 1, 128, 128, 128)}),
    "densenet121": lambda n: (torchvision.models.densenet121(), _image(n, 224)),
    "swin_t": lambda n: (timm.create_model("swin_tiny_patch4_window7_224"), _image(n, 224)),
    "sam_encoder": lambda n: (timm.create_model("samvit_base_patch16"), _image(n, 1024)),
    "sd_unet": _diffusion_unet,
    "sd_decoder": _image_decoder,
    "whisper_encoder": _whisper_encoder,
    "vocoder": _vocoder,
    "lstm": _lstm,
    "minilm": _minilm,
    "qwen_prefill": _prefill,
    "qwen_decode": _decode,
}
