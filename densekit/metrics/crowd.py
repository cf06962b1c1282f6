"""The measures that papers on CrowdHuman report, as the CrowdDet toolkit defines them."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from densekit.detections import Detections, Truth
from densekit.metrics.matching import IGNORED, Array, ignored_share, match, overlapping

Boxes = TypeVar("Boxes", Detections, Truth)

_FALSE_POSITIVES_PER_IMAGE = np.logspace(-2, 0, 9).round(4)
_JACCARD_SCORE_CUTS = np.arange(10) / 10


def crowdhuman_metrics(
    detections: Detections, truth: Truth, image_sizes: Array
) -> dict[str, float]:
    """AP50, MR⁻² and the Jaccard index, with no cap and boxes clipped to (images, 2) sizes.

    This AP is the area under the raw curve, not COCO's interpolation.
    """
    detections, truth = _clipped(detections, image_sizes), _clipped(truth, image_sizes)
    matches = match(detections, truth, [0.5])
    outcome = matches.outcome[0, matches.order]
    hit = outcome[outcome != IGNORED] >= 0
    found, wrong = hit.cumsum(), (~hit).cumsum()
    recall = found / int((~truth.ignored).sum())
    return {
        "ap50": float(np.trapezoid(found / (found + wrong), recall)),
        "mr2": log_average_miss_rate(recall, wrong, len(image_sizes)),
        "ji": max(
            jaccard_index(detections[detections.scores > cut], truth, len(image_sizes))
            for cut in _JACCARD_SCORE_CUTS
        ),
    }


def log_average_miss_rate(recall: Array, false_positives: Array, image_count: float) -> float:
    """MR⁻², from the running recall and false positives down a ranked list."""
    if not len(recall):
        return 1.0
    reached = np.searchsorted(false_positives / image_count, _FALSE_POSITIVES_PER_IMAGE)
    miss_rates = np.maximum(1 - recall[reached.clip(max=len(recall) - 1)], 0)
    return float(miss_rates.prod() ** (1 / len(miss_rates)))


def jaccard_index(detections: Detections, truth: Truth, image_count: int) -> float:
    """The mean over images of matched / (detections + objects - matched), matching optimally.

    What stays unmatched in an ignored region is left out, on either side.
    """
    objects = truth[~truth.ignored]
    pairs = overlapping(objects, detections, np.nextafter(0.5, 0))
    graph = csr_array(
        (np.ones(len(pairs.iou), bool), (pairs.query.numpy(), pairs.box.numpy())),
        shape=(len(objects), len(detections)),
    )
    partner = maximum_bipartite_matching(graph, perm_type="column")
    found = partner >= 0
    spare = np.ones(len(detections), bool)
    spare[partner[found]] = False

    def per_image(boxes: Detections | Truth, chosen: Array) -> Array:
        return np.bincount(boxes.images.numpy()[chosen], minlength=image_count)

    matched = per_image(objects, found)
    union = (
        matched
        + per_image(objects, ~found & (ignored_share(objects, truth) <= 0.5))
        + per_image(detections, spare & (ignored_share(detections, truth) <= 0.5))
    )
    return float(np.mean(matched[union > 0] / union[union > 0])) if union.any() else 0.0


def _clipped(rows: Boxes, image_sizes: Array) -> Boxes:
    limits = torch.as_tensor(image_sizes, dtype=torch.float32).repeat(1, 2)[rows.images]
    return replace(rows, boxes=rows.boxes.clamp(min=0).minimum(limits))
