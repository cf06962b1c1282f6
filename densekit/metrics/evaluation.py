"""The evaluator behind training, `evaluate`, `tune` and the report."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from densekit.detections import Detections, Truth
from densekit.errors import InputError
from densekit.inputs import checked_detections, checked_truth
from densekit.metrics.crowd import log_average_miss_rate
from densekit.metrics.curves import Ranking, count_by_image
from densekit.metrics.matching import IGNORED, Array, Matches, match

PAPER_CAP = 300
UNTUNED_THRESHOLD = 0.5
REPORTED = ("ap", "ap50", "ap75", "ar300", "p_at_r50", "mae", "rmse", "f1")
LOWER_IS_BETTER = ("mae", "rmse", "mr2")

_IOU_50, _IOU_75, _RECALL_50 = 0, 5, 50
_PRECISION_CELLS: dict[str, Any] = {
    "ap": np.s_[:],
    "ap50": np.s_[_IOU_50],
    "ap75": np.s_[_IOU_75],
    "p_at_r50": np.s_[_IOU_75, _RECALL_50],
}


def counted_mask(detections: Detections) -> torch.Tensor:
    """The boxes that stand for one object each."""
    if detections.counted is None:
        return detections.scores >= UNTUNED_THRESHOLD
    return detections.counted


def classes_in(detections: Detections, truth: Truth, image_count: int) -> int:
    """How many classes the labels span. Images and classes index tables, so they are checked."""
    images = torch.cat([detections.images, truth.images]).numpy()
    labels = torch.cat([detections.labels, truth.labels]).numpy()
    if len(outside := images[(images < 0) | (images >= image_count)]):
        raise InputError(
            f"image_index holds {outside[0]:,}. Number the {image_count:,} images from 0."
        )
    if labels.min(initial=0) < 0:
        raise InputError(f"labels holds {labels.min():,}. Number the classes from 0.")
    return int(labels.max(initial=0)) + 1


class Evaluation:
    """Scores a flat batch of detections against its truth, computing only what is asked for.

    AP and recall see the best `cap` detections of each class in each image (all, if None).
    Counts and F1 see every counted box, except those in ignored regions. A figure that the
    truth leaves undefined is NaN.
    """

    def __init__(
        self,
        detections: Detections,
        truth: Truth,
        image_count: int,
        *,
        class_count: int = 1,
        cap: int | None = PAPER_CAP,
    ) -> None:
        self.detections = checked_detections(detections).to("cpu")
        self.truth = checked_truth(truth).to("cpu")
        self.image_count, self.cap = image_count, cap
        self.class_count = max(class_count, classes_in(self.detections, self.truth, image_count))
        self._rankings: dict[int | None, Ranking] = {}

    def metrics(self) -> dict[str, float]:
        return {name: self.metric(name) for name in REPORTED}

    def summary(self) -> dict[str, float]:
        """`metrics`, with the uncapped AP too if the cap hides objects."""
        extra = ["ap_uncapped"] if self.images_over_cap else []
        return self.metrics() | {name: self.metric(name) for name in extra}

    def cap_note(self) -> str | None:
        if not self.images_over_cap:
            return None
        return (
            f"{self.images_over_cap:,} of {self.image_count:,} images hold more than {self.cap} "
            f"objects of a class, and AP sees only the best {self.cap} detections of each. "
            "The uncapped AP sees them all. Counts are never capped."
        )

    def metric(self, name: str, image_weights: Array | None = None) -> float:
        """One of `REPORTED`, or `precision`, `recall`, `ar` (at the cap), `ap_uncapped` or `mr2`.

        `image_weights` says how many times each image counts, as in a bootstrap or a fold.
        """
        weights = np.ones(self.image_count) if image_weights is None else image_weights
        if name in ("mae", "rmse"):
            return _count_error(name, self.count_errors, weights)
        if name in ("f1", "precision", "recall"):
            totals = (weights @ tally.sum(1) for tally in (self.found, self.counts, self.objects))
            return operating_point(*totals)[name]
        if name == "mr2":
            return log_average_miss_rate(*self._pooled_hits(weights), weights.sum())
        by_class = self._by_class(name, weights)
        defined = by_class[~np.isnan(by_class)]
        return float(defined.mean()) if len(defined) else np.nan

    def per_class(self) -> list[dict[str, float]]:
        """The reported figures and the number of objects, for each class."""
        weights = np.ones(self.image_count)
        ranked = {name: self._by_class(name, weights) for name in (*_PRECISION_CELLS, "ar300")}
        found, counts, objects = self.found.sum(0), self.counts.sum(0), self.objects.sum(0)
        errors = (self.counts - self.objects).T
        return [
            {name: float(values[label]) for name, values in ranked.items()}
            | {name: _count_error(name, errors[label], weights) for name in ("mae", "rmse")}
            | operating_point(found[label], counts[label], objects[label])
            | {"objects": int(objects[label])}
            for label in range(self.class_count)
        ]

    @cached_property
    def matches(self) -> Matches:
        return match(self.detections, self.truth)

    def ranking(self, cap: int | None) -> Ranking:
        if cap not in self._rankings:
            self._rankings[cap] = Ranking.of(self.matches, self.detections, self.objects, cap)
        return self._rankings[cap]

    @cached_property
    def counted(self) -> Detections:
        return self.detections[counted_mask(self.detections)]

    @cached_property
    def counted_outcome(self) -> Array:
        """For each counted box at IoU 0.5, as in `Matches.outcome`."""
        return match(self.counted, self.truth, [0.5]).outcome[0]

    @cached_property
    def objects(self) -> Array:
        """(images, classes) true objects."""
        return self._tally(self.truth, ~self.truth.ignored.numpy())

    @cached_property
    def counts(self) -> Array:
        """(images, classes) counted boxes."""
        if not self.truth.ignored.any():
            return self._tally(self.counted, np.ones(len(self.counted), bool))
        return self._tally(self.counted, self.counted_outcome != IGNORED)

    @cached_property
    def found(self) -> Array:
        """(images, classes) counted boxes that found an object."""
        return self._tally(self.counted, self.counted_outcome >= 0)

    @cached_property
    def is_found(self) -> Array:
        """For each row of the truth, whether a counted box found it."""
        outcome = self.counted_outcome
        return np.bincount(outcome[outcome >= 0], minlength=len(self.truth)) > 0

    @property
    def count_errors(self) -> Array:
        """Each image's count less its true count, over all classes."""
        return (self.counts - self.objects).sum(1)

    @property
    def images_over_cap(self) -> int:
        """How many images hold more objects of one class than the cap lets AP see."""
        return 0 if self.cap is None else int((self.objects > self.cap).any(1).sum())

    def _tally(self, boxes: Detections | Truth, chosen: Array) -> Array:
        images, labels = boxes.images.numpy()[chosen], boxes.labels.numpy()[chosen]
        return count_by_image(images, labels, self.image_count, self.class_count)

    def _by_class(self, name: str, weights: Array) -> Array:
        cap = {"ar300": PAPER_CAP, "ap_uncapped": None}.get(name, self.cap)
        precision, recall = self.ranking(cap).curves(weights)
        if name in ("ar", "ar300"):
            return recall.mean(0)
        cells = precision[_PRECISION_CELLS[name.removesuffix("_uncapped")]]
        return cells.reshape(-1, self.class_count).mean(0)

    def _pooled_hits(self, weights: Array) -> tuple[Array, Array]:
        """Recall and false positives so far, down the uncapped list of all classes at IoU 0.5."""
        order = self.matches.order
        outcome = self.matches.outcome[_IOU_50, order]
        weight = weights[self.detections.images.numpy()[order]]
        scored = (outcome != IGNORED) & (weight > 0)
        hit, weight = outcome[scored] >= 0, weight[scored]
        total = weights @ self.objects.sum(1) or np.nan
        return (weight * hit).cumsum() / total, (weight * ~hit).cumsum()


def operating_point(found: float, counted: float, objects: float) -> dict[str, float]:
    return {
        "f1": float(2 * found / (counted + objects)) if counted + objects else np.nan,
        "precision": float(found / counted) if counted else np.nan,
        "recall": float(found / objects) if objects else np.nan,
    }


def _count_error(name: str, errors: Array, weights: Array) -> float:
    if name == "mae":
        return float(np.average(np.abs(errors), weights=weights))
    return float(np.sqrt(np.average(np.square(errors), weights=weights)))
