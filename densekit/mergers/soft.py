"""Soft-NMS (Bodla et al. 2017): overlapping boxes lose score instead of being dropped."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from torch import Tensor

from densekit.detections import Detections
from densekit.errors import InputError
from densekit.inputs import (
    Array,
    checked_candidates,
    require_non_negative,
)
from densekit.mergers.base import IOU_THRESHOLDS, Merger
from densekit.overlaps import Decay, index_boxes

SCORE_THRESHOLD = 0.001
SIGMAS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5, 2.0)


def soft_nms(
    boxes: Tensor | Array,
    scores: Tensor | Array,
    *,
    method: Literal["gaussian", "linear"] = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = SCORE_THRESHOLD,
    labels: Tensor | Array | None = None,
    image_index: Tensor | Array | None = None,
) -> Detections:
    """Take the best box, lower the scores of those that overlap it, and repeat.

    Args:
        boxes: (N, 4) `x1, y1, x2, y2`, a tensor on any device or a NumPy array.
        scores: (N,), not negative. Of tied boxes, the earlier is the better.
        method: `gaussian` multiplies a score by exp(-IoU² / `sigma`). `linear` multiplies it by
            1 - IoU, where the IoU is strictly above `iou_threshold`.
        score_threshold: only boxes that stay strictly above this score are returned.
        labels: (N,) classes to keep apart.
        image_index: (N,) each box's image, for a batch.

    Returns:
        The boxes with their lowered scores, best first.
    """
    if method not in ("gaussian", "linear"):
        raise InputError(f"method must be 'gaussian' or 'linear', not {method!r}.")
    merger = (
        SoftGaussian(sigma=sigma, score_threshold=score_threshold)
        if method == "gaussian"
        else SoftLinear(iou_threshold=iou_threshold, score_threshold=score_threshold)
    )
    return merger.on_checked(checked_candidates(boxes, scores, None, labels, image_index))


def decayed(detections: Detections, groups: Tensor | None, decay: Decay) -> Detections:
    require_non_negative("scores", detections.scores)
    kept, scores = index_boxes(detections.boxes, groups).decay(detections.scores, decay)
    return replace(detections[kept], scores=scores)


@dataclass(frozen=True, kw_only=True)
class SoftLinear(Merger):
    method: ClassVar = "soft-linear"
    search_space: ClassVar = {"iou_threshold": IOU_THRESHOLDS}

    iou_threshold: float = 0.3
    score_threshold: float = SCORE_THRESHOLD

    def merge(self, candidates: Detections, groups: Tensor | None) -> Detections:
        decay = Decay(threshold=self.iou_threshold, sigma=0.0, floor=self.score_threshold)
        return decayed(candidates, groups, decay)


@dataclass(frozen=True, kw_only=True)
class SoftGaussian(Merger):
    method: ClassVar = "soft-gaussian"
    search_space: ClassVar = {"sigma": SIGMAS}

    sigma: float = 0.5
    score_threshold: float = SCORE_THRESHOLD

    def merge(self, candidates: Detections, groups: Tensor | None) -> Detections:
        decay = Decay(threshold=0.0, sigma=self.sigma, floor=self.score_threshold)
        return decayed(candidates, groups, decay)
