"""Choosing the counting rule by its error, and the interval by held-out errors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from densekit.detections import Detections
from densekit.mergers.greedy import nms
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.matching import IGNORED, Array, match
from densekit.overlaps.segments import segment_top
from densekit.tuning.counting import COVERAGE, Counting, error_scale
from densekit.tuning.labelled import Labelled

# Scores to try as a rule's ends: an even grid, and where the list is about as long as the truth.
_EVEN_KNOTS = np.linspace(0, 1, 21)
_LIST_LENGTHS = np.linspace(0.7, 1.3, 25)
_REPEAT_THRESHOLDS = (1.0, 0.6, 0.5, 0.4, 0.3)
# Ramps whose error is within about this share of the least are as good as the data can tell.
_TOLERANCE = 0.04


class CountingRules:
    """The counting rules worth trying on one merged list, to be judged by any of its images."""

    def __init__(self, merged: Detections, data: Labelled) -> None:
        objects = torch.from_numpy(data.evaluation(merged).objects).flatten()
        self._found: dict[float, Array] = {}
        self._ramps: dict[float, Ramps] = {}
        for overlap in _REPEAT_THRESHOLDS:
            distinct = merged[nms(merged.boxes, merged.scores, overlap, labels=data.cells(merged))]
            counted = segment_top(data.cells(distinct), objects)
            evaluation = data.evaluation(replace(distinct, counted=counted))
            self._found[overlap], self._ramps[overlap] = evaluation.found, Ramps(evaluation)

    def best(self, images: Array) -> Counting:
        """What a repeat is, by F1 at the true count; then how many to count, by its error."""
        overlap = max(self._found, key=lambda overlap: self._found[overlap][images].sum())
        with_repeats, without = self._ramps[1.0], self._ramps[overlap]
        add = with_repeats.least_error(images) < (1 + _TOLERANCE) * without.least_error(images)
        return Counting(*(with_repeats if add else without).best(images), overlap, add)


class Ramps:
    """The counting error, on each image, of each pair of ends for a rule's ramp."""

    def __init__(self, evaluation: Evaluation) -> None:
        merged, objects = evaluation.detections, evaluation.objects
        if evaluation.truth.ignored.any():
            outcome = match(merged, evaluation.truth, [0.5]).outcome[0]
            merged = merged[torch.from_numpy(outcome != IGNORED)]
        scores = merged.scores.double().numpy()
        cells = (merged.images * objects.shape[1] + merged.labels).numpy()
        knots = _knots(scores, int(objects.sum()))

        # A ramp is the difference of two hinges, so a few sums give every rule's counts.
        above = _sums_above(knots, scores, cells, objects.size, np.ones_like(scores))
        hinges = _sums_above(knots, scores, cells, objects.size, scores) - knots[:, None] * above
        self._ends: list[tuple[float, float]] = []
        errors = []
        for first, low in enumerate(knots):
            highs = knots[first + 1 :]
            ramps = (hinges[first] - hinges[first + 1 :]) / (highs - low)[:, None]
            counts = np.vstack([above[first], ramps]).reshape(-1, *objects.shape)
            errors.append(np.abs(counts.round() - objects).sum(2))
            self._ends += [(float(low), float(high)) for high in (low, *highs)]
        self._errors = np.vstack(errors)

    def least_error(self, images: Array) -> float:
        return float(self._errors[:, images].sum(1).min())

    def best(self, images: Array) -> tuple[float, float]:
        """The mean ends of the ramps that err least. The single best would be partly luck."""
        totals = self._errors[:, images].sum(1)
        weights = np.exp((totals.min() - totals) / (_TOLERANCE * totals.min() + 1e-9))
        low, high = np.average(self._ends, axis=0, weights=weights).tolist()
        return low, high


def conformal_margin(held_out: Sequence[Evaluation], independence: float) -> float | None:
    """The margin that covers a new image's count with probability `COVERAGE`, if errors persist.

    Classes that are neither present nor counted in an image are left out, or they would make
    every interval look safe. `independence` is what one image is worth: less than 1 in a
    video. With fewer than 9 independent errors, the worst is widened to make up for it.
    """
    counts = np.concatenate([evaluation.counts.ravel() for evaluation in held_out])
    objects = np.concatenate([evaluation.objects.ravel() for evaluation in held_out])
    errors = np.abs(counts - objects) / error_scale(torch.from_numpy(counts)).numpy()
    errors = errors[counts + objects > 0]
    if len(errors) < 2:
        return None
    independent = max(1, round(len(errors) * independence))
    level = COVERAGE * (independent + 1) / independent
    if level <= 1:
        return float(np.quantile(errors, level, method="inverted_cdf"))
    # For errors with an exponential tail, the expected worst of n is at the (1 + ... + 1/n) mark.
    return float(errors.max() * -math.log(1 - COVERAGE) / (1 / np.arange(1, independent + 1)).sum())


def _knots(scores: Array, objects: int) -> Array:
    ranked = np.concatenate([[1.0], np.sort(scores)[::-1], [0.0]])
    lengths = (_LIST_LENGTHS * objects).astype(int).clip(max=len(scores))
    between = (ranked[lengths] + ranked[lengths + 1]) / 2
    return np.unique(np.concatenate([_EVEN_KNOTS, between]).round(6))


def _sums_above(knots: Array, scores: Array, cells: Array, cell_count: int, values: Array) -> Array:
    """The (knots, cells) sums of `values` over the boxes that score at least each knot."""
    band = np.searchsorted(knots, scores, side="right") - 1
    sums = np.bincount(band * cell_count + cells, values, len(knots) * cell_count)
    return sums.reshape(len(knots), cell_count)[::-1].cumsum(0)[::-1]
