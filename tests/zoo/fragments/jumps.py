"""Whole numbers, comparisons and selections after arithmetic, with values on the edges."""

import math

import torch
import torch.nn.functional as F

from fragments.fragment import Fragment, operand, uniform, weights


def pyramid_level_of_boxes():
    """Mask R-CNN picks a feature level from a box's area. These sides are on and near the edges."""
    sides = torch.tensor([56.0, 112, 224, 448, 896])[:, None] * torch.tensor([0.9997, 1, 1.0003])
    corner = uniform(0, 400, 15, 2).round()

    def forward(boxes):
        side = (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt()
        return torch.floor(4 + torch.log2(side / 224) + 1e-6).clamp(2, 5).long()

    return Fragment(forward, [torch.cat([corner, corner + sides.reshape(-1, 1)], 1)])


def patch_position_buckets():
    """Idefics3 spreads an image's patches over 70 learned positions, by fractions of its width."""
    edges = torch.arange(1, 70) / 70

    def forward(mask):
        fractions = torch.arange(70.0) * (1 / mask.sum(1, keepdim=True))
        return (fractions.clamp(max=1 - 1e-6)[..., None] >= edges).sum(-1)

    return Fragment(forward, [torch.arange(70) < torch.tensor([70, 35, 28, 14, 10, 49])[:, None]])


def _resampled_table_rows(dynamic):
    table = operand(48, 8)

    def forward(x):
        steps = torch.arange(x.shape[0]).float()
        places = steps * (47 / steps[-1])
        below = places.long()
        share = (places - below)[:, None]
        return below, x + table[below] * (1 - share) + table[(below + 1).clamp(max=47)] * share

    return Fragment(forward, [operand(142, 8)], "bf16", 1e-2, dynamic)


def resampled_positions_of_fixed_size():
    """Qwen-VL interpolates its table of positions by hand. Every third place is a whole number."""
    return _resampled_table_rows({})


def resampled_positions_of_open_size():
    return _resampled_table_rows({0: {0: "patches"}})


def pillar_of_each_point():
    """PointPillars bins points that a lidar reports in centimetres into cells of 16 cm."""
    origin = torch.tensor([0, -39.68])

    def forward(points):
        cell = torch.floor((points - origin) / 0.16)
        return (cell[:, 1] * 432 + cell[:, 0]).long()

    return Fragment(forward, [uniform(0, 3900, 2000, 2).round() / 100], "fp32")


def scalar_quantiser_codes():
    """Finite scalar quantisation rounds by a straight-through sum, and numbers 15,625 codes."""
    w, basis = weights(6, 32), 5.0 ** torch.arange(6)

    def forward(x):
        bounded = torch.tanh(F.linear(x, w)) * 2.002
        codes = (bounded + (bounded.round() - bounded)) / 2
        return ((codes * 2 + 2) * basis).sum(-1).round().long(), codes

    return Fragment(forward, [operand(256, 32)])


def durations_to_alignment():
    """VITS repeats each phoneme for the ceiling of its duration, over more than 2,048 frames."""

    def forward(log_durations, means):
        ends = torch.ceil(log_durations.exp() * 1.1).cumsum(0)
        before = (torch.arange(ends[-1].long()).float() < ends[:, None]).float()
        return means @ (before - F.pad(before, (0, 0, 1, 0))[:-1])

    return Fragment(forward, [uniform(2, 4, 120), operand(4, 120)])


def keypoints_equal_to_their_pool():
    """SuperPoint keeps the scores that equal their window's maximum, in two rounds."""
    w = weights(17, 32, 1, 1)

    def forward(x):
        scores = F.pixel_shuffle(F.conv2d(x, w).softmax(1)[:, :-1], 4)
        peaks = scores == F.max_pool2d(scores, 5, 1, 2)
        near = F.max_pool2d(peaks.float(), 5, 1, 2) > 0
        rest = torch.where(near, 0.0, scores)
        return peaks | ((rest == F.max_pool2d(rest, 5, 1, 2)) & ~near)

    return Fragment(forward, [operand(1, 32, 12, 12)], "bf16")


def mutual_matches_by_dual_softmax():
    """LoFTR matches the cells whose confidence is the largest of its row and of its column."""
    a = operand(96, 32)
    b = (a[torch.randperm(96)] + operand(96, 32)).bfloat16().float()

    def forward(a, b):
        similarity = a @ b.T / 3.2
        p = similarity.softmax(0) * similarity.softmax(1)
        return (p > 0.2) & (p == p.amax(0, keepdim=True)) & (p == p.amax(1, keepdim=True))

    return Fragment(forward, [a, b])


def router_with_correction_bias():
    """DeepSeek-V3 picks experts by sigmoid scores plus a bias that is far larger than they are."""
    w, bias = weights(32, 64), 7 + uniform(0, 0.1, 32)

    def forward(x):
        scores = F.linear(x, w).sigmoid()
        chosen = (scores + bias).topk(4)[1]
        gates = scores.gather(1, chosen)
        return chosen, gates / (gates.sum(1, keepdim=True) + 1e-20)

    return Fragment(forward, [operand(128, 64)], "bf16", 1e-2)


def nucleus_of_a_vocabulary():
    """Top-p sampling counts the sorted probabilities whose running sum stays under 0.9."""

    def forward(logits):
        ranked = (logits / 0.7).sort(descending=True)[0]
        return (ranked.softmax(-1).cumsum(-1) < 0.9).sum(-1)

    return Fragment(forward, [torch.randn(4, 3000) * 1.5], "bf16")


def suppression_by_class_offsets():
    """Detectors keep classes apart in one suppression by moving each class's boxes far away."""
    from torchvision.ops import nms

    centres = uniform(100, 160, 200, 2)
    boxes = torch.cat([centres - uniform(8, 20, 200, 2), centres + uniform(8, 20, 200, 2)], 1)

    def forward(boxes, scores, classes):
        return nms(boxes + classes[:, None] * 640, scores, 0.45)

    return Fragment(forward, [boxes, torch.rand(200), torch.randint(76, 80, (200,)).float()])


def two_hot_by_a_tent():
    """DreamerV3's two-hot code, and a soft histogram: a tent picks two bins with no comparison."""
    bins, table = torch.linspace(-20, 20, 255), operand(255, 8)

    def forward(returns):
        level = F.avg_pool1d(torch.log1p(returns), 2)[0, 0]
        return (1 - (level[:, None] - bins).abs() * (254 / 40)).relu() @ table

    return Fragment(forward, [uniform(100, 9000, 1, 1, 128)])


def neighbours_above_a_similarity():
    """A learned graph drops edges under a threshold by a fill of -inf, and attends to the rest."""

    def forward(a, b, values):
        directed = a @ b.T / 32
        similarity = directed + directed.T
        return torch.where(similarity > 0.3, similarity, -math.inf).softmax(-1) @ values

    return Fragment(forward, [operand(128, 32), operand(128, 32), operand(128, 8)], "bf16", 1e-2)


def mu_law_codes():
    """WaveNet turns 16-bit samples into 256 classes."""

    def forward(samples):
        x = samples.float() / 32768
        companded = x.sign() * torch.log1p(255 * x.abs()) / math.log(256)
        return ((companded + 1) / 2 * 255 + 0.5).long()

    return Fragment(forward, [torch.arange(-32768, 32768, 37, dtype=torch.int16)])


def track_numbers_beside_boxes():
    """A tracker's state holds each track's number in a float column, next to its box."""

    def forward(tracks, detections, last_number):
        numbers = last_number + 1 + torch.arange(8.0)[:, None]
        table = torch.cat([tracks, torch.cat([detections, numbers], 1)])
        kept = table[table[:, 4] > 0.3]
        return kept[:, 5] - last_number, kept[:, :4]

    tracks = torch.cat([torch.rand(24, 5), 5001 + torch.arange(24.0)[:, None]], 1)
    return Fragment(forward, [tracks, torch.rand(8, 5), torch.tensor([5024.0])])


def frame_numbers_through_an_assignment():
    """A tracker hands a detection its track's first frame by a product with a 0/1 matrix."""

    def forward(assignment, first_frame, now):
        return now - assignment @ first_frame

    first_frame = uniform(30000, 30100, 32, 1).round()
    assignment = torch.eye(32)[torch.randperm(32)]
    return Fragment(forward, [assignment, first_frame, torch.tensor([30100.0])])


def _integrate_and_fire(alphas: torch.Tensor):
    level = torch.zeros_like(alphas[0])
    fired = []
    for step in range(alphas.size(0)):
        level = level + alphas[step]
        fires = level >= 1.0
        level = torch.where(fires, level - 1.0, level)
        fired.append(fires)
    return torch.stack(fired)


def integrate_and_fire_in_a_loop():
    """Paraformer emits a token whenever the running sum of its weights passes 1."""
    fire = torch.jit.script(_integrate_and_fire)
    return Fragment(lambda x: fire(x.sigmoid()), [torch.randn(150, 4) - 1])
