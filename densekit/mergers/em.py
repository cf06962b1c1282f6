"""Our EM-Merger. It clusters as the paper does, and differs in what it makes of a cluster."""

from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from densekit.detections import Detections
from densekit.inputs import Array, checked_candidates
from densekit.mergers.base import IOU_THRESHOLDS, select
from densekit.mergers.mixture import MixtureMerger
from densekit.mergers.soft import SIGMAS, decayed
from densekit.overlaps import Decay, index_boxes
from densekit.overlaps.segments import segment_max, segment_mean


@dataclass(frozen=True, kw_only=True)
class Em(MixtureMerger):
    """Each cluster gives the weighted mean of its own boxes, scored by the best of them.

    Attributes:
        sigma: clusters that still overlap lower each other's scores, as in Gaussian Soft-NMS.
    """

    method: ClassVar = "em"
    reach: ClassVar = 0.4  # a farther cluster is almost never the nearest
    search_space: ClassVar = {
        "iou_threshold": IOU_THRESHOLDS,
        "sigma": SIGMAS,
        "power": (1.0, 2.0, 3.0, 5.0, 8.0),
    }

    soft_iou_weight: float = 0.3
    iou_threshold: float = 0.55
    power: float = 3.0
    sigma: float = 1.0
    iterations: int = 2

    def merge(self, candidates: Detections, groups: Tensor | None) -> Detections:
        boxes, scores = candidates.boxes, candidates.scores
        clusters = self.clusters(index_boxes(boxes, groups), candidates, groups)
        seeds, assignment = candidates[clusters.seeds], clusters.assignment
        offsets = (boxes - seeds.boxes.index_select(0, assignment)).T
        shifts = segment_mean(offsets, clusters.weights, assignment, len(seeds)).nan_to_num(0.0)
        # A cluster that lost all its boxes scores 0, and the decay drops it.
        merged = replace(
            seeds, boxes=seeds.boxes + shifts.T, scores=segment_max(scores, assignment, len(seeds))
        )
        decay = Decay(threshold=0.0, sigma=self.sigma, floor=0.0)
        return decayed(merged, select(groups, clusters.seeds), decay)


def em_merge(
    boxes: Tensor | Array,
    scores: Tensor | Array,
    soft_iou: Tensor | Array | None = None,
    *,
    labels: Tensor | Array | None = None,
    image_index: Tensor | Array | None = None,
    soft_iou_weight: float = Em.soft_iou_weight,
    iou_threshold: float = Em.iou_threshold,
    power: float = Em.power,
    sigma: float = Em.sigma,
) -> Detections:
    """Cluster a detector's unmerged boxes by EM, and give one refined box for each cluster.

    Args:
        boxes: (N, 4) `x1, y1, x2, y2` at any scale, a tensor on any device or a NumPy array.
        scores: (N,), not negative.
        soft_iou: (N,) each box's predicted IoU with its object, if the detector gives one.
        labels: (N,) classes to keep apart.
        image_index: (N,) each box's image, for a batch.

    The other arguments are the settings of `Em`.

    Returns:
        The merged boxes, best first.
    """
    merger = Em(
        soft_iou_weight=soft_iou_weight, iou_threshold=iou_threshold, power=power, sigma=sigma
    )
    return merger.on_checked(checked_candidates(boxes, scores, soft_iou, labels, image_index))
