"""The architectures, with seeded weights."""

import torch
from suite import WIDE, Workload
from torch import Tensor, nn

TOKENS = 128


def _conv_norm(cin: int, cout: int, k: int, stride: int = 1, relu: bool = True) -> nn.Module:
    return nn.Sequential(
        nn.ReflectionPad2d(k // 2),
        nn.Conv2d(cin, cout, k, stride),
        nn.InstanceNorm2d(cout, affine=True),
        *([nn.ReLU()] if relu else []),
    )


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _style_net() -> nn.Module:
    blocks = [
        _Residual(_conv_norm(128, 128, 3), _conv_norm(128, 128, 3, relu=False)) for _ in range(5)
    ]
    return nn.Sequential(
        _conv_norm(3, 32, 9),
        _conv_norm(32, 64, 3, 2),
        _conv_norm(64, 128, 3, 2),
        *blocks,
        nn.Upsample(scale_factor=2),
        _conv_norm(128, 64, 3),
        nn.Upsample(scale_factor=2),
        _conv_norm(64, 32, 3),
        nn.ReflectionPad2d(4),
        nn.Conv2d(32, 3, 9),
    )


class _Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        from transformers import BertConfig, BertModel

        self.bert = BertModel(BertConfig(), add_pooling_layer=False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        mask = attention_mask[:, None, None, :].bool()
        return self.bert.encoder(self.bert.embeddings(input_ids=input_ids), attention_mask=mask)[0]


class _Gpt2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        from transformers import GPT2Config, GPT2Model

        self.gpt2 = GPT2Model(GPT2Config(use_cache=False))

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.gpt2(input_ids=input_ids)[0]


def _classifier(name: str, device: str) -> nn.Module:
    if name == "vit_b16":
        import timm

        return timm.create_model("vit_base_patch16_224")
    import torchvision

    model = getattr(torchvision.models, name)()
    # With their initial statistics, batch norms would let the activations vanish or explode.
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0
    if norms:
        with torch.no_grad():
            model.to(device).train()(torch.randn(16, 3, 224, 224, device=device))
    return model


def make(workload: Workload, device: str = "cuda") -> tuple[nn.Module, dict[str, Tensor]]:
    """Return the float32 model in eval mode, and its inputs in order."""
    name, batch = workload
    torch.manual_seed(0)
    if any(name == wide.architecture for wide in WIDE):
        from wide_models import MAKERS

        model, inputs = MAKERS[name](batch)
    elif name == "bert_base":
        mask = torch.ones(batch, TOKENS, dtype=torch.int64)
        mask[:, 120:] = 0
        model = _Bert()
        inputs = {"input_ids": torch.randint(1000, 30000, (batch, TOKENS)), "attention_mask": mask}
    elif name == "gpt2":
        model, inputs = _Gpt2(), {"input_ids": torch.randint(1000, 30000, (batch, TOKENS))}
    elif name == "style_net":
        model, inputs = _style_net(), {"image": torch.rand(batch, 3, 512, 512)}
    else:
        model, inputs = _classifier(name, device), {"image": torch.randn(batch, 3, 224, 224)}
    return model.to(device).eval(), {key: x.to(device) for key, x in inputs.items()}
