"""The reference boxes on each pyramid level, and boxes relative to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from densekit.geometry import boxes_around, centres, sizes
from densekit.overlaps import BoxIndex, index_boxes

_MAX_LOG_GROWTH = 5.0


@dataclass(frozen=True, eq=False)
class AnchorGrid:
    """Anchors for one image size, ordered by level, row, column and shape.

    Attributes:
        boxes: (A, 4) float32.
        strides: each level's cell size in pixels.
        extents: each level's columns and rows.
    """

    boxes: Tensor
    strides: tuple[int, ...]
    extents: tuple[tuple[int, int], ...]

    @cached_property
    def index(self) -> BoxIndex:
        return index_boxes(self.boxes)


def anchor_grid(
    strides: Sequence[int],
    extents: Sequence[tuple[int, int]],
    scales: Sequence[float],
    ratios: Sequence[float],
    device: torch.device,
) -> AnchorGrid:
    """At each cell, a box for each scale (in strides) and ratio (height over width)."""
    shapes = torch.tensor([[s / r**0.5, s * r**0.5] for r in ratios for s in scales], device=device)
    levels = []
    for stride, (columns, rows) in zip(strides, extents, strict=True):
        y, x = (torch.arange(count, device=device) + 0.5 for count in (rows, columns))
        cells = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).view(-1, 1, 2)
        levels.append(stride * boxes_around(cells, shapes).view(-1, 4))
    return AnchorGrid(torch.cat(levels), tuple(strides), tuple(extents))


def decode(deltas: Tensor, anchors: Tensor) -> Tensor:
    """Deltas are the centre's shift in anchor sizes, and the log of the growth in size."""
    size = sizes(anchors)
    growth = deltas[..., 2:].clamp(max=_MAX_LOG_GROWTH).exp()
    return boxes_around(centres(anchors) + deltas[..., :2] * size, growth * size)


def encode(boxes: Tensor, anchors: Tensor) -> Tensor:
    size = sizes(anchors)
    return torch.cat([(centres(boxes) - centres(anchors)) / size, (sizes(boxes) / size).log()], -1)
