"""Fitting one method, and scoring it on images that had no say in the fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from densekit.detections import Detections
from densekit.mergers import Greedy, Learned, Merger
from densekit.metrics.bootstrap import Interval, bootstrap
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.matching import Array
from densekit.tuning.count_fitting import CountingRules, conformal_margin
from densekit.tuning.labelled import Labelled
from densekit.tuning.learning import fit_learned
from densekit.tuning.search import Search, search_space
from densekit.tuning.tuned import TunedMerger, on_whole_pixels

# The learned merger's seeds and weights do best on a mix of objectness and Soft-IoU.
_SOFT_IOU_RANGE = (0.3, 0.7)


@dataclass(frozen=True)
class HeldOut:
    """Each fold's mask of images, and its results under what the other folds chose."""

    folds: list[Array]
    evaluations: list[Evaluation]
    _metrics: dict[tuple[str, bytes], float] = field(default_factory=dict, init=False, repr=False)

    def metric(self, name: str, image_weights: Array | None = None) -> float:
        """The mean over folds. Their scores can be on different scales, so they aren't pooled."""
        weights = np.ones(len(self.folds[0])) if image_weights is None else image_weights
        # Every interval draws the same weights, so a paired one has nothing new to compute.
        key = name, weights.astype(float).tobytes()
        if key not in self._metrics:
            self._metrics[key] = self._mean_over_folds(name, weights)
        return self._metrics[key]

    def _mean_over_folds(self, name: str, weights: Array) -> float:
        values, shares = np.array(
            [
                (evaluation.metric(name, weights[fold]), weights[fold].sum())
                for fold, evaluation in zip(self.folds, self.evaluations, strict=True)
                if weights[fold].any()
            ]
        ).T
        known = ~np.isnan(values)
        return float(np.average(values[known], weights=shares[known])) if known.any() else np.nan

    def interval(self, name: str, less: "HeldOut | None" = None) -> Interval:
        """A 95% interval for a figure, or a paired one for its difference from another's."""
        return bootstrap(
            lambda weights: (
                self.metric(name, weights) - (less.metric(name, weights) if less else 0)
            ),
            len(self.folds[0]),
        )


def fit_and_validate(
    start: Merger, fixed: Mapping[str, Any], data: Labelled, objective: str, whole_pixels: bool
) -> tuple[TunedMerger, HeldOut]:
    """Fit on all images, and again without each fold. The `fixed` settings are left alone."""
    training_sets = [data.outside(fold) for fold in data.folds]
    merger: Merger
    choices: list[Merger]
    if isinstance(start, Learned):
        merger, cross_fitted = fit_learned(_learned_start(start, fixed, data), data)
        choices = [merger] * len(training_sets)
    else:
        search = Search(start, search_space(start, fixed, data), data, objective)
        merger, choices = search.best, [search.best_for(images) for images in training_sets]

    @cache
    def outcome(choice: Merger) -> tuple[Detections, CountingRules]:
        merged = cross_fitted if isinstance(choice, Learned) else choice(data.candidates)
        merged = on_whole_pixels(merged) if whole_pixels else merged
        return merged, CountingRules(merged, data)

    evaluations = []
    for fold, training, choice in zip(data.folds, training_sets, choices, strict=True):
        merged, rules = outcome(choice)
        counted = rules.best(training)(merged.of_images(torch.from_numpy(fold)))
        evaluations.append(data.of_images(fold).evaluation(counted))

    margin = conformal_margin(evaluations, data.independent_images / data.image_count)
    counting = replace(outcome(merger)[1].best(data.everything), margin=margin)
    if data.candidates.soft_iou is None:
        # Later candidates may bring Soft-IoU, and the counting rule wouldn't fit a mix with it.
        merger = replace(merger, soft_iou_weight=0.0)
    needs = tuple(dict.fromkeys(("soft_iou",) * (merger.soft_iou_weight > 0) + merger.needs))
    tuned = TunedMerger(merger, counting, needs=needs, whole_pixels=whole_pixels)
    return tuned, HeldOut(data.folds, evaluations)


def _learned_start(start: Learned, fixed: Mapping[str, Any], data: Labelled) -> Learned:
    """Read every column there is, and seed the clusters in the way that suits greedy NMS."""
    proxy = Greedy(
        iou_threshold=start.iou_threshold,
        soft_iou_weight=start.soft_iou_weight,
        across_classes=start.across_classes,
    )
    space = search_space(proxy, {**fixed, "iou_threshold": start.iou_threshold}, data)
    found = Search(proxy, space, data, "ap").best
    settings: dict[str, Any] = {
        "soft_iou_weight": float(np.clip(found.soft_iou_weight, *_SOFT_IOU_RANGE)),
        "across_classes": found.across_classes,
        "uses_soft_iou": data.candidates.soft_iou is not None,
        "uses_embeddings": data.candidates.embeddings is not None,
    }
    return replace(start, **{**settings, **fixed})
