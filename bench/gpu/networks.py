"""Architectures that no package of the benchmarks has."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def _conv(cin: int, cout: int, k: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(cin, cout, k, stride, k // 2, bias=False), nn.BatchNorm2d(cout), nn.SiLU()
    )


class _SplitBlock(nn.Module):
    def __init__(self, cin: int, cout: int, depth: int, residual: bool) -> None:
        super().__init__()
        half, self.residual = cout // 2, residual
        self.first, self.last = _conv(cin, cout, 1), _conv((2 + depth) * half, cout, 1)
        self.pairs = nn.ModuleList(
            nn.Sequential(_conv(half, half), _conv(half, half)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for pair in self.pairs:
            parts.append(parts[-1] + pair(parts[-1]) if self.residual else pair(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector of YOLOv8's shape; `width` 32 is the small model."""

    def __init__(self, width: int = 32, depth: int = 1) -> None:
        super().__init__()
        w = width
        self.stem = _conv(3, w, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_conv(c, 2 * c, 3, 2), _SplitBlock(2 * c, 2 * c, n * depth, True))
            for c, n in ((w, 1), (2 * w, 2), (4 * w, 2), (8 * w, 1))
        )
        self.squeeze, self.merge = _conv(16 * w, 8 * w, 1), _conv(32 * w, 16 * w, 1)
        self.neck = nn.ModuleList(
            _SplitBlock(a * w, b * w, depth, False)
            for a, b in ((24, 8), (12, 4), (12, 8), (24, 16))
        )
        self.down = nn.ModuleList(_conv(c * w, c * w, 3, 2) for c in (4, 8))
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(_conv(c * w, inner), _conv(inner, inner), nn.Conv2d(inner, out, 1))
                for c in (4, 8, 16)
            )
            for inner, out in ((64, 64), (4 * w, 80))
        )
        self.register_buffer("bins", torch.arange(16.0).view(1, 1, 16, 1))

    def forward(self, x: Tensor) -> Tensor:
        x, maps = self.stem(x), []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        pooled = [self.squeeze(x)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        top = self.merge(torch.cat(pooled, 1))
        middle = self.neck[0](
            torch.cat([functional.interpolate(top, scale_factor=2.0), maps[2]], 1)
        )
        levels = [
            self.neck[1](torch.cat([functional.interpolate(middle, scale_factor=2.0), maps[1]], 1))
        ]
        for down, block, side in zip(self.down, self.neck[2:], (middle, top), strict=True):
            levels.append(block(torch.cat([down(levels[-1]), side], 1)))
        boxes, classes = (
            torch.cat(
                [head(level).flatten(2) for head, level in zip(heads, levels, strict=True)], 2
            )
            for heads in (self.boxes, self.classes)
        )
        sides = (boxes.view(boxes.shape[0], 4, 16, -1).softmax(2) * self.bins).sum(2)
        return torch.cat([sides, classes.sigmoid()], 1)


class UNet(nn.Module):
    """A U-Net with transposed convolutions: batch norm in 2-D, instance norm in 3-D."""

    def __init__(self, axes: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        conv, up, pool = {
            2: (nn.Conv2d, nn.ConvTranspose2d, nn.MaxPool2d),
            3: (nn.Conv3d, nn.ConvTranspose3d, nn.MaxPool3d),
        }[axes]

        def layer(cin: int, cout: int) -> list[nn.Module]:
            norm = nn.BatchNorm2d(cout) if axes == 2 else nn.InstanceNorm3d(cout, affine=True)
            return [conv(cin, cout, 3, padding=1), norm, nn.LeakyReLU()]

        def block(cin: int, cout: int) -> nn.Sequential:
            return nn.Sequential(*layer(cin, cout), *layer(cout, cout))

        rising = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.encode = nn.ModuleList(block(a, b) for a, b in zip((1, *widths), widths, strict=False))
        self.up = nn.ModuleList(up(a, b, 2, 2) for a, b in rising)
        self.decode = nn.ModuleList(block(2 * b, b) for _, b in rising)
        self.pool, self.head = pool(2), conv(widths[0], 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.encode[0](x)]
        for block in self.encode[1:]:
            skips.append(block(self.pool(skips[-1])))
        x = skips.pop()
        for up, block in zip(self.up, self.decode, strict=True):
            x = block(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)
