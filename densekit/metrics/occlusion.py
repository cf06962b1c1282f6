"""How well objects are found, by how much each overlaps another (Liu et al. 2019, table IV)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from densekit.detections import Detections, Truth
from densekit.metrics.evaluation import Evaluation, operating_point
from densekit.metrics.matching import FALSE_POSITIVE, Array, overlapping
from densekit.overlaps.nearest import nearest_truth
from densekit.overlaps.segments import segment_max

# The paper's bins run from 0.4 to 0.9. One more on each side holds the other objects.
BIN_EDGES = (0.0, *(np.arange(40, 95, 5) / 100).tolist(), 1.0)
CROWDED = 0.4


def occlusion(truth: Truth) -> Array:
    """Each true box's highest IoU with another object of any class; NaN for ignored regions."""
    classless = replace(truth, labels=torch.zeros_like(truth.labels))
    other, box, iou = overlapping(classless, classless, 0.0)
    real = (other != box) & ~truth.ignored[other]
    highest = segment_max(iou[real], box[real], len(truth))
    return highest.masked_fill(truth.ignored, torch.nan).numpy()


class OcclusionScores:
    """The counted boxes' F1 and recall at IoU 0.5, on the objects in a range of occlusion.

    A false positive belongs to the object that it overlaps most, or to none.
    """

    def __init__(self, evaluation: Evaluation) -> None:
        truth, outcome = evaluation.truth, evaluation.counted_outcome
        self._occlusion, self._images = occlusion(truth), truth.images.numpy()
        self._found = np.bincount(outcome[outcome >= 0], minlength=len(truth))
        wrong = evaluation.counted[torch.from_numpy(outcome == FALSE_POSITIVE)]
        blamed = most_overlapped(wrong, truth)[0]
        self._wrong = np.bincount(blamed[blamed >= 0], minlength=len(truth))

    def between(
        self, low: float, high: float = 1.0, image_weights: Array | None = None
    ) -> dict[str, float]:
        """The figures where `low` ≤ occlusion < `high`; a `high` of 1 is included."""
        inside = (self._occlusion >= low) & ((self._occlusion < high) | (high == 1))
        weights = inside * (1.0 if image_weights is None else image_weights[self._images])
        found, objects = float(weights @ self._found), weights.sum()
        figures = operating_point(found, found + float(weights @ self._wrong), objects)
        return {"objects": int(objects), "f1": figures["f1"], "recall": figures["recall"]}

    def bins(self, edges: Sequence[float] = BIN_EDGES) -> dict[str, dict[str, float]]:
        return {f"{low:.2f}-{high:.2f}": self.between(low, high) for low, high in pairwise(edges)}


def most_overlapped(detections: Detections, truth: Truth) -> tuple[Array, Array]:
    """The row of the object, of any class, that each box overlaps most (or -1), and that IoU."""
    ious, rows = nearest_truth(detections.boxes.double(), detections.images, truth)
    return rows.numpy(), ious.numpy()
