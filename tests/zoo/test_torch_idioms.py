"""Lines of PyTorch that exporters turn into long chains of operators and shape arithmetic."""

import io
import warnings

import numpy as np
import pytest

import plumb

pytestmark = pytest.mark.slow

# Each is an expression of x [batch, 4, height, width], with t for torch and F for its functions.
IDIOMS = [
    "t.roll(x, (2, -1), (2, 3))",
    "F.pad(x, (0, -x.shape[3] % 7, 0, -x.shape[2] % 7)).unflatten(1, (2, 2)).sum(1)",
    "F.pad(x, (0, (4 - x.shape[3] % 4) % 4)).reshape(x.shape[0], 4, x.shape[2], -1, 4).amax(-1)",
    "F.pad(x, (2, 1, 1, 2), 'circular') + F.pad(x, (2, 1, 1, 2), 'replicate')",
    "F.unfold(x, 3, padding=1, stride=2)",
    "F.pixel_shuffle(x, 2)",
    "F.interpolate(x, scale_factor=1.5, mode='bicubic', align_corners=False)",
    "F.interpolate(x, scale_factor=0.7, mode='bilinear', recompute_scale_factor=True)",
    "F.interpolate(x[:, :, ::2, 1::3], size=x.shape[2:], mode='bilinear', align_corners=True)",
    "F.interpolate(x[:, :, ::2, ::2], scale_factor=2)[:, :, : x.shape[2], : x.shape[3]] + x",
    "F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False)",
    "F.max_pool2d(x, 2, return_indices=True)[1]",
    "F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), 'bilinear', 'reflection', False)",
    "F.local_response_norm(x, 3)",
    "F.normalize(x, dim=1) * F.glu(x, 1).mean() + x.std(2, keepdim=True)",
    "t.cat(x.chunk(2, 3)[::-1], 3)",
    "t.stack(x.unbind(1), -1).flip(1, 2)",
    "x.repeat(2, 1, 1, 2).repeat_interleave(2, 2)",
    # Along any axis but the last, the exporter writes a graph that cannot run.
    "x.flatten(2).transpose(1, 2).repeat_interleave(t.tensor([2, 1, 1, 3]), 2)",
    "x[0, 0, 0].repeat_interleave((x[0, 0, 0] > 0).long() + 1, 0)",
    "x.masked_fill(t.ones(x.shape[2], x.shape[3]).triu(1).bool(), -9).softmax(-1)",
    "x[x > 0.5]",
    "x[:, t.tensor([3, 0]), :, t.tensor([5, 1])]",
    "x[t.arange(x.shape[0]), x.sum((2, 3)).argmax(1)]",
    "x.index_put((x < 0,), x[x < 0] * 2)",
    "x.clone().index_fill_(1, t.tensor([1]), 5).index_add(1, t.tensor([2, 0]), x[:, :2])",
    "assign(x.clone(), (slice(None), 1, slice(1, -1), slice(None, None, 2)), x[:, 0, 2:, ::2])",
    "x.scatter(3, x.argsort(3)[..., :2], 0.0) + x.topk(x.shape[2] // 2, 2)[0].sum()",
    "x.sort(2, descending=True)[0].cumsum(3)",
    "F.one_hot(x.argmax(1), 4) * t.arange(x.shape[3])[:, None]",
    "t.linspace(-1, 1, x.shape[3]) * x + t.eye(x.shape[2], x.shape[3])",
    "x.diagonal(1, 2, 3)",
    "x / x.shape[3] ** 0.5 + t.arange(0, x.shape[3] * 0.5, 0.5)",
    "t.einsum('bchw,bdhw->bcd', x, x)",
    "x.unfold(1, 2, 2).logsumexp(-1)",
    "x.squeeze(0).sum(-1)",
    "t.unique((x * 2).long(), return_counts=True)[1]",
    "F.embedding_bag((x[0, 0] > 0).long().flatten(), x[0, :, 0], t.tensor([0, 3, 7]))",
]
SHAPES = [(2, 4, 8, 12), (1, 4, 7, 7), (3, 4, 13, 6)]


def assign(x, where, values):
    x[where] = values
    return x


@pytest.mark.parametrize("idiom", IDIOMS)
def test_one_engine_matches_pytorch_at_three_shapes(idiom, device):
    import torch

    class Module(torch.nn.Module):
        def forward(self, x):
            return eval(idiom, {"t": torch, "F": torch.nn.functional, "assign": assign, "x": x})

    torch.manual_seed(0)
    inputs, file = [torch.randn(shape) for shape in SHAPES], io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        axes = {"x": {0: "batch", 2: "height", 3: "width"}}
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
        torch.onnx.export(Module(), (inputs[0],), file, opset_version=17, dynamo=False, **names)
    engine = plumb.build(file.getvalue(), device=device)
    for x in inputs:
        got, expected = engine.run({"x": x.numpy()})["y"], Module()(x).numpy()
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-5)
