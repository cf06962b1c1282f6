"""The object that each box overlaps most, for the Soft-IoU target and for error analysis."""

import torch
from torch import Tensor

from densekit.detections import Truth
from densekit.overlaps import index_boxes
from densekit.overlaps.segments import segment_max


def nearest_truth(boxes: Tensor, images: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
    """Each box's highest IoU with an object of any class in its image, and that object's row.

    They are 0 and -1 for a box that touches none. Ignored regions are no objects.
    """
    rows = (~truth.ignored).nonzero()[:, 0]
    objects = truth.boxes[rows].to(boxes.dtype)
    found = index_boxes(boxes, images).pairs(objects, truth.images[rows], 0.0)
    ious = segment_max(found.iou, found.box, len(boxes))
    offers = torch.where(found.iou == ious[found.box], rows[found.query], -1)
    return ious, torch.full_like(images, -1).scatter_reduce_(0, found.box, offers, "amax")
