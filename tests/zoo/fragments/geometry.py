"""Coordinates and angles, whose differences are far smaller than they are."""

import math

import torch
import torch.nn.functional as F

from fragments.fragment import Fragment, operand, pixel_grid, rotations, uniform, weights


def flow_as_expected_position():
    """GMFlow's flow is the attention-weighted mean of the pixel grid, less the grid."""
    grid = pixel_grid(2, 160).reshape(1, -1, 2)
    features = operand(1, 320, 32)

    def forward(a, b):
        return (a @ b.transpose(1, 2) / 2).softmax(-1) @ grid - grid

    moved = features.reshape(1, 80, 4, 32).flip(2).reshape(1, 320, 32)
    return Fragment(forward, [features, moved])


def _refine_flow(image: torch.Tensor, start: torch.Tensor, w: torch.Tensor, rounds: torch.Tensor):
    places = start
    for _ in range(int(rounds)):
        grid = places / torch.tensor([479.5, 1.5]) - 1
        seen = F.grid_sample(image, grid, align_corners=True)
        places = places + 0.2 * F.conv2d(seen, w).permute(0, 2, 3, 1)
    return places - start


def flow_refined_in_a_loop():
    """RAFT carries absolute coordinates round a loop, and samples at them in each round."""
    refine, start, w = (
        torch.jit.script(_refine_flow),
        pixel_grid(4, 960)[None],
        weights(2, 20, 1, 1),
    )
    image = F.interpolate(torch.randn(1, 20, 2, 120), (4, 960), mode="bilinear")
    return Fragment(lambda x, rounds: refine(x, start, w, rounds), [image, torch.tensor(3)])


def boxes_from_gathered_anchors():
    """RetinaNet decodes its best boxes against rows of a large constant table of anchors."""
    centres = pixel_grid(60, 160).reshape(-1, 2) * 8
    half = torch.tensor([22.627, 11.314])
    anchors = torch.cat([centres - half, centres + half], 1)

    def forward(scores, deltas):
        best = scores.topk(50)[1]
        chosen = anchors[best]
        return (chosen[:, 2:] - chosen[:, :2]) * deltas[best].exp()

    return Fragment(forward, [torch.randperm(9600) / 9600, operand(9600, 2, spread=0.1)])


def sizes_from_distances_to_edges():
    """YOLOv8 adds expected distances to cell centres, and subtracts the corners for the size."""
    centres = (pixel_grid(2, 160).reshape(-1, 2).T + 0.5)[None]
    bins = torch.arange(16.0).reshape(1, 16, 1, 1)

    def forward(logits):
        shares = logits.reshape(1, 4, 16, -1).transpose(1, 2).softmax(1)
        before, after = F.conv2d(shares, bins).reshape(1, 4, -1).chunk(2, 1)
        low, high = centres - before, centres + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * 8
        return boxes[:, :2], boxes[:, 2:]

    return Fragment(forward, [operand(1, 64, 320) - torch.arange(64.0)[:, None] % 16])


def overlap_of_small_boxes():
    """ByteTrack overlaps its tracks and detections, here 20 pixels wide in a 4K frame."""

    def corners(boxes):
        x, y, w, h = boxes.unbind(1)
        return torch.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 1)

    def forward(a, b):
        p, q = corners(a)[:, None], corners(b)
        inner = torch.minimum(p[..., 2:], q[:, 2:]) - torch.maximum(p[..., :2], q[:, :2])
        shared = inner.clamp(min=0).prod(-1)
        return shared / ((a[:, 2] * a[:, 3])[:, None] + b[:, 2] * b[:, 3] - shared)

    boxes = torch.cat([uniform(2000, 3800, 64, 2), uniform(15, 25, 64, 2)], 1)
    return Fragment(forward, [boxes, boxes + torch.randn(64, 4)])


def kalman_innovation():
    """SORT predicts with a constant-velocity matrix, and subtracts that from the detection."""
    motion, observe = torch.eye(8) + torch.eye(8).roll(4, 1).triu(), torch.eye(4, 8)
    state = torch.cat([uniform(200, 1900, 32, 4), torch.randn(32, 4) * 3], 1)

    def forward(state, measured):
        return measured - state @ motion.T @ observe.T

    return Fragment(forward, [state, state[:, :4] + state[:, 4:] + torch.randn(32, 4)])


def map_in_the_frame_of_an_agent():
    """VectorNet and its successors move lanes from city coordinates into a vehicle's own frame."""
    place, turn = torch.tensor([2712.4, 1388.9]), torch.tensor([[0.8, -0.6], [0.6, 0.8]])
    pose = torch.cat([turn, -(place @ turn)[None]])

    def forward(lanes, pose):
        return F.pad(lanes, (0, 1), value=1.0) @ pose

    return Fragment(forward, [place + uniform(-30, 30, 20, 10, 2), pose])


def nearest_distances_by_a_product():
    """PointNet++ and the Chamfer distance expand |a - b|² into squares and a product."""

    def forward(a, b):
        squares = (a * a).sum(1, keepdim=True) - 2 * a @ b.T + (b * b).sum(1)
        return squares.amin(1).clamp(min=0).sqrt()

    points = uniform(-1, 1, 200, 3)
    return Fragment(forward, [points, points + torch.randn(200, 3) * 0.03])


def neighbours_relative_to_their_centre():
    """A set abstraction gathers lidar points with their features, and centres the coordinates."""
    w = weights(16, 8)

    def forward(points, features, groups):
        grouped = torch.cat([points, features], 1)[groups]
        offsets = grouped[..., :3] - grouped[..., :3].mean(1, keepdim=True)
        return F.linear(torch.cat([offsets / 0.2, grouped[..., 3:]], -1), w).amax(1)

    points = uniform(30, 70, 32, 1, 3) + torch.randn(32, 8, 3) * 0.1
    groups = torch.arange(256).reshape(32, 8)
    return Fragment(forward, [points.reshape(-1, 3), operand(256, 5), groups])


def normals_from_depth():
    """Metric3D unprojects a depth map, and crosses the differences between neighbouring points."""
    pixels = F.pad(pixel_grid(12, 200), (0, 1), value=1.0)
    inverse_camera = torch.tensor([[0.002, 0, -0.2], [0, 0.002, -0.012], [0, 0, 1]])

    def forward(depth, inverse_camera):
        points = pixels @ inverse_camera.T * depth[..., None]
        across, down = points[1:, 1:] - points[1:, :-1], points[1:, 1:] - points[:-1, 1:]
        return F.normalize(torch.cross(across, down, dim=-1), dim=-1)

    return Fragment(forward, [5 + pixels[..., 0] * 0.004 + pixels[..., 1] * 0.007, inverse_camera])


def angle_between_rotations():
    """Pose networks measure a small turn by the arc cosine of a product's trace."""

    def forward(a, b):
        trace = (a.transpose(1, 2) @ b * torch.eye(3)).sum((1, 2))
        return torch.acos(((trace - 1) / 2).clamp(-1, 1))

    poses = rotations(32)
    return Fragment(forward, [poses, poses @ rotations(32, 0.05)])


def conics_of_small_gaussians():
    """Gaussian splatting projects covariances of under a square millimetre, and inverts them."""

    def forward(log_scales, turns, jacobians):
        axes = turns * log_scales.exp()[:, None]
        flat = jacobians @ (axes @ axes.transpose(1, 2)) @ jacobians.transpose(1, 2)
        a, b, c = flat[:, 0, 0] + 0.3, flat[:, 0, 1], flat[:, 1, 1] + 0.3
        return torch.stack([c, -b, a], 1) / (a * c - b * b)[:, None]

    jacobians = torch.eye(2, 3) * uniform(800, 1600, 64, 1, 1)
    return Fragment(forward, [uniform(-8.5, -7, 64, 3), rotations(64), jacobians])


def samples_along_rays():
    """NeRF encodes points at frequencies up to 512, and weighs them by gaps that end in 1e10."""
    octaves, w = 2.0 ** torch.arange(10), weights(1, 60)

    def forward(origins, directions, depths):
        points = origins[:, None] + directions[:, None] * depths[..., None]
        angles = (points[..., None] * octaves).flatten(2)
        density = F.softplus(F.linear(torch.cat([angles.sin(), angles.cos()], -1), w))[..., 0]
        gaps = F.pad(depths[:, 1:] - depths[:, :-1], (0, 1), value=1e10)
        absorbed = (density * gaps)[:, :-1]
        return (1 - (-absorbed).exp()) * (absorbed - absorbed.cumsum(1)).exp()

    depths = uniform(2, 6, 16, 64).sort()[0]
    return Fragment(forward, [torch.randn(16, 3), F.normalize(torch.randn(16, 3)), depths])


def joints_regressed_then_sampled():
    """PyMAF averages mesh vertices with a fixed matrix, projects them, and samples there."""
    regressor = (torch.randn(24, 96) * 3).softmax(1)

    def forward(vertices, features):
        joints = regressor @ vertices
        grid = joints[:, :2] / joints[:, 2:] * 2.5
        return F.grid_sample(features, grid[None, None], align_corners=False)

    vertices = torch.cat([uniform(-1, 1, 96, 2), uniform(2.8, 3.2, 96, 1)], 1)
    return Fragment(forward, [vertices, operand(1, 4, 112, 112)])


def fourier_features_of_a_prompt():
    """SAM writes a click's coordinates in place, and projects them on random frequencies."""
    frequencies = torch.randn(2, 32) * 4

    def forward(clicks):
        unit = clicks.clone()
        unit[..., 0] = unit[..., 0] / 1024
        unit[..., 1] = unit[..., 1] / 683
        angles = 2 * math.pi * ((2 * unit - 1) @ frequencies)
        return torch.cat([angles.sin(), angles.cos()], -1)

    return Fragment(forward, [uniform(0, 683, 2, 8, 2)], "bf16", 1e-2)


def logits_of_reference_points():
    """Deformable DETR gathers its proposals' sigmoids, and takes them back to logits."""

    def forward(first, second, order, deltas):
        proposals = torch.cat([first.sigmoid(), second.sigmoid()])
        p = proposals.gather(0, order[:, None].expand(-1, 4))
        return torch.log(p.clamp(min=1e-5) / (1 - p).clamp(min=1e-5)) + deltas

    inputs = [uniform(-7, 7, 64, 4), uniform(-7, 7, 64, 4), torch.randperm(128), operand(128, 4)]
    return Fragment(forward, inputs)


def slabs_hit_by_axis_aligned_rays():
    """A ray tracer divides by direction, so the sign of a zero decides which face comes first."""

    def forward(origins, backwards):
        inverse = 1 / (-backwards * 2)
        near = torch.where(inverse < 0, 1.0, -1.0)
        return ((near - origins) * inverse).amax(1), inverse < 0

    backwards = torch.cat([torch.eye(3), -torch.eye(3)])
    return Fragment(forward, [uniform(-0.9, 0.9, 6, 3), backwards], "fp32", 1e-6)
