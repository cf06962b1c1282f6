"""Box arithmetic.

The equations take a box as anything whose items 0 to 3 are `x1, y1, x2, y2`: a tuple of
scalars in a kernel, or `boxes.unbind(-1)` for tensors.
"""

from typing import Any

import torch
from torch import Tensor

from densekit.compiled import equation, maximum, minimum


@equation
def area(box: Any) -> Any:
    return (box[2] - box[0]) * (box[3] - box[1])


@equation
def intersection(a: Any, b: Any) -> Any:
    left, top = maximum(a[0], b[0]), maximum(a[1], b[1])
    right, bottom = minimum(a[2], b[2]), minimum(a[3], b[3])
    return (maximum(right, left) - left) * (maximum(bottom, top) - top)


@equation
def iou_at_most(box: Any, bounds: Any, least_area: Any) -> Any:
    """The highest IoU of `box` with any box that lies in `bounds` and has at least `least_area`.

    Given one box and its own area this is their IoU, rounded exactly as torchvision rounds it.
    """
    shared = intersection(box, bounds)
    return shared / (area(box) + maximum(least_area, shared) - shared)


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of each box in `a` (..., 4) with its counterpart in `b`; 0 if both are empty."""
    corners = b.unbind(-1)
    return iou_at_most(a.unbind(-1), corners, area(corners)).nan_to_num(0.0)


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def boxes_around(centres: Tensor, sizes: Tensor) -> Tensor:
    half = sizes / 2
    return torch.cat([centres - half, centres + half], dim=-1)
