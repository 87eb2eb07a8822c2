"""NaN and huge fills behind masks, and models that choose their own 16-bit stretches."""

import math

import torch
import torch.nn.functional as F

from fragments.fragment import Fragment, operand, rotations, uniform, weights


def _with_holes(layer, *shape):
    """A layer over a map with a few NaN, after which what they touched is set to 0."""
    x = operand(*shape).masked_fill(torch.rand(shape[2:]) < 0.004, math.nan)

    def forward(x):
        y = layer(x)
        return torch.where(y.isnan(), 0.0, y)

    return Fragment(forward, [x])


def stem_over_missing_pixels():
    """A ResNet's stem on a satellite image, whose missing pixels spoil their own windows only."""
    w = weights(32, 3, 7, 7)
    return _with_holes(lambda x: F.conv2d(x, w, stride=2, padding=3), 1, 3, 64, 64)


def head_over_missing_depth():
    """A depth refiner's last convolution, down to one channel."""
    w = weights(1, 32, 3, 3)
    return _with_holes(lambda x: F.conv2d(x, w, padding=1), 1, 32, 64, 64)


def decoder_over_missing_pixels():
    """A U-Net's transposed convolution, whose kernel is no multiple of its stride."""
    w = weights(16, 16, 3, 3)
    return _with_holes(lambda x: F.conv_transpose2d(x, w, None, 2, 1, 1), 1, 16, 32, 32)


def attention_row_that_is_all_padding():
    """BERT adds -10000, which leaves a wholly padded sample the softmax of its own scores."""

    def forward(q, k, v, mask):
        scores = q @ k.transpose(2, 3) / 4 + (1 - mask[:, None, None]) * -10000
        return scores.softmax(-1) @ v

    mask = (torch.arange(24) < torch.tensor([[17], [0]])).float()
    return Fragment(forward, [*(operand(2, 2, 24, 16) for _ in "qkv"), mask])


def causal_mask_over_left_padding():
    """A decoder fills with the lowest float, so a padded query attends evenly to every key."""
    lowest, causal = torch.finfo(torch.float32).min, torch.ones(24, 24).tril().bool()

    def forward(q, k, v, real):
        scores = torch.where(causal, q @ k.transpose(2, 3) / 4, lowest)
        return scores.masked_fill(~real[:, None, None], lowest).softmax(-1) @ v

    real = torch.arange(24) >= torch.tensor([[0], [9]])
    return Fragment(forward, [*(operand(2, 2, 24, 16) for _ in "qkv"), real])


def pooling_over_an_empty_polyline():
    """VectorNet pools with a fill of -1e9 and multiplies by 0 where a polyline has no points."""
    w, after = weights(24, 32), weights(8, 24)

    def forward(x, real):
        filled = F.linear(x, w) - 1e9 * (1 - real)
        return F.linear(F.max_pool1d(filled.transpose(1, 2), 10)[..., 0] * real.amax(1), after)

    real = (torch.arange(10) < torch.tensor([10, 4, 0, 7])[:, None]).float()[..., None]
    return Fragment(forward, [operand(4, 10, 32), real])


def rotary_angles_in_a_half_model():
    """Llama in fp16 computes its angles in fp32, by a product, far into a long context."""
    rates, w = 10000 ** -(torch.arange(16.0) / 16), weights(32, 32).half()

    def forward(x, positions):
        wide = x.float()
        unit = (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).half()
        angles = (rates[:, None] @ positions[None].float()).T.repeat(1, 2)
        q = F.linear(unit, w)
        return q * angles.cos().half() + torch.cat([-q[:, 16:], q[:, :16]], 1) * angles.sin().half()

    return Fragment(forward, [operand(8, 32, spread=400).half(), torch.arange(7001, 7009)])


def kinematic_chain_after_a_half_backbone():
    """A pose model runs its layer in fp16 and its chain of six joints in fp32, in camera space."""
    w = weights(3, 32).half()

    def forward(features, joints, root):
        place = root
        for joint in joints.unbind(0):
            place = place @ joint
        return F.linear(features, w), place[:, :3, 3] - root[:, :3, 3]

    def poses(count, shift):
        top = torch.cat([rotations(count), shift], 2)
        return torch.cat([top, torch.eye(4)[3].expand(count, 1, 4)], 1)

    joints = poses(24, torch.randn(24, 3, 1) * 0.1).reshape(6, 4, 4, 4)
    return Fragment(forward, [operand(4, 32).half(), joints, poses(4, uniform(20, 50, 4, 3, 1))])


def timestep_rounded_by_the_model():
    """Flux casts its timestep to bf16 before it scales it, and its weights were trained so."""
    rates = torch.exp(-math.log(10000) * torch.arange(16) / 16)

    def forward(t):
        return ((t.bfloat16() * 1000).float()[:, None] * rates).sin()

    return Fragment(forward, [torch.rand(8)], "declared", 1e-3)


def bf16_stream_built_as_fp16():
    """Gemma's bf16 residual stream passes 65504 between a projection and its norm."""
    w = (weights(32, 32) * 256).bfloat16()

    def forward(x):
        stream = F.linear(x.bfloat16(), w).float()
        return stream * torch.rsqrt(stream.square().mean(-1, keepdim=True) + 1e-6)

    return Fragment(forward, [operand(8, 32, spread=256)], bound=1e-2)
