"""Which anchors learn which objects. Nothing here builds an anchors × objects matrix.

Anchors are numbered through the whole batch: image × anchors an image + anchor.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from densekit.detections import Truth
from densekit.geometry import centres, paired_iou, sizes
from densekit.modules.anchors import AnchorGrid, decode
from densekit.modules.heads import HeadOutputs
from densekit.overlaps.segments import segment_max

POSITIVE_IOU, NEGATIVE_IOU = 0.5, 0.4

# A level takes the objects that span up to this many of its cells.
CELLS_PER_OBJECT = 16
_WINDOW_RADIUS = 2
_POSITIVES_PER_OBJECT = 9


class Assignment(NamedTuple):
    """Every anchor that is not named here is background.

    Attributes:
        positives: (P,) anchors.
        objects: (P,) the row in the truth that each learns.
        quality: (P,) the objectness that each should reach.
        undecided: anchors that learn nothing, unless they are positives.
    """

    positives: Tensor
    objects: Tensor
    quality: Tensor
    undecided: Tensor


def assign_by_overlap(grid: AnchorGrid, truth: Truth) -> Assignment:
    """RetinaNet's rule: positive from IoU 0.5, background under 0.4.

    An object that no anchor fits so well still gets its best ones.
    """
    rows = (~truth.ignored).nonzero()[:, 0]
    close = grid.index.pairs(truth.boxes[rows], None, NEGATIVE_IOU)
    strays = rows[segment_max(close.iou, close.query, len(rows)) == 0]
    loose = grid.index.pairs(truth.boxes[strays], None, 0.0)

    objects = torch.cat([rows[close.query], strays[loose.query]])
    anchors = truth.images[objects] * len(grid.boxes) + torch.cat([close.box, loose.box])
    ious = torch.cat([close.iou, loose.iou])
    eligible = (ious >= POSITIVE_IOU) | (ious == segment_max(ious, objects, len(truth))[objects])
    chosen = _best_for_each_anchor(anchors, ious, eligible)
    undecided = torch.cat([anchors[: len(close.box)], _in_ignored_regions(grid, truth)])
    return Assignment(anchors[chosen], objects[chosen], torch.ones_like(ious[chosen]), undecided)


def assign_by_quality(grid: AnchorGrid, truth: Truth, outputs: HeadOutputs) -> Assignment:
    """Of the cells around each object's centre, take those that already predict it best.

    The best of them aims for an objectness equal to its IoU, and the others for less, after
    Feng et al.'s task-aligned learning (2021). There is one anchor in each cell.
    """
    rows = (~truth.ignored).nonzero()[:, 0]
    boxes, images = truth.boxes[rows], truth.images[rows, None]
    cells, usable, is_central = _windows(grid, boxes)
    ious = paired_iou(decode(outputs.deltas[images, cells], grid.boxes[cells]), boxes[:, None])
    objectness = outputs.objectness[images, cells, truth.labels[rows, None]].sigmoid()
    alignment = torch.where(usable, objectness.sqrt() * ious**4 + 1e-12, 0)
    bar = alignment.topk(_POSITIVES_PER_OBJECT, dim=1).values[:, -1:]

    anchors = (images * len(grid.boxes) + cells).flatten()
    # Between claims on a cell, an object's central cell goes to it, so none is left with nothing.
    claims = (ious + is_central).flatten()
    chosen = _best_for_each_anchor(anchors, claims, (usable & (alignment >= bar)).flatten())
    owner = chosen // cells.shape[1]
    alignment, ious = alignment.flatten()[chosen], ious.flatten()[chosen]
    share = alignment / segment_max(alignment, owner, len(rows))[owner]
    quality = share.sqrt() * segment_max(ious, owner, len(rows))[owner].clamp(min=0.1)
    return Assignment(anchors[chosen], rows[owner], quality, _in_ignored_regions(grid, truth))


def _windows(grid: AnchorGrid, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The (objects, W) cells around each box's centre on its level, which of them it may use,
    and (W,) which is the central one."""
    strides, extents = boxes.new_tensor(grid.strides), torch.tensor(grid.extents).to(boxes.device)
    level = torch.bucketize(sizes(boxes).prod(1).sqrt(), CELLS_PER_OBJECT * strides[:-1])
    stride, extent = strides[level, None, None], extents[level, None]
    first_cell = (extents.prod(1).cumsum(0) - extents.prod(1))[level, None]

    steps = torch.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS + 1, device=boxes.device)
    offsets = torch.cartesian_prod(steps, steps)
    central = (centres(boxes)[:, None] / stride).floor().long().clamp(min=0).minimum(extent - 1)
    position = central + offsets
    point = (position + 0.5) * stride
    inside = (point > boxes[:, None, :2]) & (point < boxes[:, None, 2:])
    on_map = (position >= 0) & (position < extent)
    is_central = (offsets == 0).all(1)
    position = torch.where(on_map, position, central)
    cells = first_cell + position[..., 1] * extent[..., 0] + position[..., 0]
    return cells, (inside & on_map).all(2) | is_central, is_central


def _best_for_each_anchor(anchors: Tensor, claims: Tensor, eligible: Tensor) -> Tensor:
    """The positions of the strongest eligible claim on each anchor."""
    order = eligible.nonzero()[:, 0]
    order = order[claims[order].argsort(descending=True, stable=True)]
    ranked, by_anchor = anchors[order].sort(stable=True)
    return order[by_anchor[ranked.diff(prepend=ranked.new_full((1,), -1)) > 0]]


def _in_ignored_regions(grid: AnchorGrid, truth: Truth) -> Tensor:
    """The anchors that are centred in an ignored region, or that match one."""
    regions = truth[truth.ignored]
    region, anchor, iou = grid.index.pairs(regions.boxes, None, 0.0)
    around, centre = regions.boxes[region], centres(grid.boxes[anchor])
    inside = ((centre >= around[:, :2]) & (centre <= around[:, 2:])).all(1)
    return (regions.images[region] * len(grid.boxes) + anchor)[inside | (iou >= NEGATIVE_IOU)]
