"""Greedy non-maximum suppression."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from densekit.detections import Detections
from densekit.inputs import (
    Array,
    TensorOrArray,
    checked_boxes,
    checked_ids,
    checked_values,
    in_kind_of,
    require_fraction,
)
from densekit.mergers.base import IOU_THRESHOLDS, Merger
from densekit.overlaps import groups_of, index_boxes


def nms(
    boxes: TensorOrArray,
    scores: Tensor | Array,
    iou_threshold: float,
    *,
    labels: Tensor | Array | None = None,
    image_index: Tensor | Array | None = None,
) -> TensorOrArray:
    """Drop each box that overlaps a better, kept box: a drop-in for `torchvision.ops.nms`.

    Args:
        boxes: (N, 4) `x1, y1, x2, y2`, a tensor on any device or a NumPy array.
        scores: (N,). Of tied boxes, the earlier is the better.
        iou_threshold: a box goes when its IoU is strictly above this.
        labels: (N,) classes to keep apart.
        image_index: (N,) each box's image, for a batch.

    Returns:
        The int64 indices of the kept boxes, best first, in the kind and on the device of `boxes`.
    """
    require_fraction("iou_threshold", iou_threshold)
    corners = checked_boxes(boxes)
    ranking = checked_values("scores", scores, corners)
    groups = groups_of(
        checked_ids("image_index", image_index, corners), checked_ids("labels", labels, corners)
    )
    return in_kind_of(boxes, index_boxes(corners, groups).suppress(ranking, iou_threshold))


@dataclass(frozen=True, kw_only=True)
class Greedy(Merger):
    method: ClassVar = "greedy"
    search_space: ClassVar = {"iou_threshold": IOU_THRESHOLDS}

    iou_threshold: float = 0.5

    def merge(self, candidates: Detections, groups: Tensor | None) -> Detections:
        return candidates[
            nms(candidates.boxes, candidates.scores, self.iou_threshold, labels=groups)
        ]
