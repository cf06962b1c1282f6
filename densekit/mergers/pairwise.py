"""Pairwise-NMS (Liu et al. 2019): overlapping boxes both stay if their embeddings differ."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from densekit.detections import Detections
from densekit.errors import InputError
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
from densekit.overlaps import Distinct, groups_of, index_boxes


def pairwise_nms(
    boxes: TensorOrArray,
    scores: Tensor | Array,
    embeddings: Tensor | Array,
    iou_threshold: float,
    distance_threshold: float,
    *,
    labels: Tensor | Array | None = None,
    image_index: Tensor | Array | None = None,
) -> TensorOrArray:
    """The paper's Algorithm 1: drop a box that overlaps a better, kept box and looks like it.

    Args:
        boxes: (N, 4) `x1, y1, x2, y2`, a tensor on any device or a NumPy array.
        scores: (N,). Of tied boxes, the earlier is the better.
        embeddings: (N, D), close together for boxes on the same object.
        iou_threshold: N_t. A box can go when its IoU is at least this; `nms` needs more than it.
        distance_threshold: D_t. It goes if the L1 distance of the embeddings is at most this.
        labels: (N,) classes to keep apart.
        image_index: (N,) each box's image, for a batch.

    Returns:
        The int64 indices of the kept boxes, best first, in the kind and on the device of `boxes`.
    """
    require_fraction("iou_threshold", iou_threshold)
    if not distance_threshold >= 0:
        raise InputError(f"distance_threshold must be 0 or more, not {distance_threshold}.")
    corners = checked_boxes(boxes)
    ranking = checked_values("scores", scores, corners)
    vectors = checked_values("embeddings", embeddings, corners, ndim=2).float()
    groups = groups_of(
        checked_ids("image_index", image_index, corners), checked_ids("labels", labels, corners)
    )
    kept = index_boxes(corners, groups).suppress(
        ranking, just_under(iou_threshold, corners.dtype), Distinct(vectors, distance_threshold)
    )
    return in_kind_of(boxes, kept)


def just_under(threshold: float, dtype: torch.dtype = torch.float32) -> float:
    """The strict threshold that means "at least `threshold`"."""
    if threshold == 0:
        return -1.0
    number = np.float64 if dtype == torch.float64 else np.float32
    return float(np.nextafter(number(threshold), number(0)))


@dataclass(frozen=True, kw_only=True)
class Pairwise(Merger):
    method: ClassVar = "pairwise"
    search_space: ClassVar = {
        "distance_threshold": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9, 1.1, 1.4, 2.0, 3.0, 1e6),
        "iou_threshold": IOU_THRESHOLDS,
    }
    needs_embeddings: ClassVar = True

    iou_threshold: float = 0.5
    distance_threshold: float = 0.75

    def merge(self, candidates: Detections, groups: Tensor | None) -> Detections:
        if candidates.embeddings is None:
            raise InputError(
                "The pairwise merger needs an embedding for each box, and these candidates have "
                "none. Add the columns embedding_0, embedding_1... or choose another method."
            )
        return candidates[
            pairwise_nms(
                candidates.boxes,
                candidates.scores,
                candidates.embeddings,
                self.iou_threshold,
                self.distance_threshold,
                labels=groups,
            )
        ]
