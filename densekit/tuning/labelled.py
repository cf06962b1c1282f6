"""Candidates beside their truth, and the folds that cross-validation cuts them into."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from densekit.detections import Detections, Truth
from densekit.geometry import sizes
from densekit.metrics.evaluation import Evaluation, classes_in
from densekit.metrics.matching import Array, overlapping

FOLDS = 5
_IN_PLACE_IOU, _ALIKE, _LONGEST_LAG = 0.3, 0.25, 30


@dataclass(frozen=True)
class Labelled:
    """What tuning works on: CPU tensors, with scores between 0 and 1."""

    candidates: Detections
    truth: Truth
    image_count: int
    class_count: int
    cap: int | None

    @classmethod
    def checked(
        cls, candidates: Detections, truth: Truth, images: int, classes: int, cap: int | None
    ) -> Self:
        candidates, truth = candidates.to("cpu"), truth.to("cpu")
        classes = max(classes, classes_in(candidates, truth, images))
        return cls(candidates, truth, images, classes, cap)

    def evaluation(self, merged: Detections) -> Evaluation:
        return Evaluation(
            merged, self.truth, self.image_count, class_count=self.class_count, cap=self.cap
        )

    def cells(self, merged: Detections) -> Tensor:
        """A number for each box's image and class."""
        return merged.images * self.class_count + merged.labels

    def of_images(self, chosen: Array) -> Self:
        mask = torch.from_numpy(chosen)
        return replace(
            self,
            candidates=self.candidates.of_images(mask),
            truth=self.truth.of_images(mask),
            image_count=int(chosen.sum()),
        )

    def sample(self, candidate_count: int) -> Array:
        """A mask of evenly spaced images, with about that many candidates between them."""
        share = candidate_count / max(len(self.candidates), 1)
        count = min(self.image_count, max(2 * FOLDS, round(share * self.image_count)))
        chosen = np.zeros(self.image_count, bool)
        chosen[np.linspace(0, self.image_count - 1, count).round().astype(int)] = True
        return chosen

    @property
    def everything(self) -> Array:
        return np.ones(self.image_count, bool)

    @property
    def folds(self) -> list[Array]:
        """Masks of held-out images. They are runs, since neighbouring frames would leak."""
        count = min(FOLDS, self.image_count)
        fold_of = np.arange(self.image_count) * count // self.image_count
        return [fold_of == fold for fold in range(count)]

    def outside(self, fold: Array) -> Array:
        """The images to fit on while `fold` is held out, less the frames that resemble it.

        A lone image has to serve as both.
        """
        gap = min(len(self.persistence), self.image_count // 8)
        first, last = np.flatnonzero(fold)[[0, -1]]
        positions = np.arange(self.image_count)
        return fold if fold.all() else (positions < first - gap) | (positions > last + gap)

    @cached_property
    def persistence(self) -> list[float]:
        """The share of objects still in place 1, 2... images later, beyond chance.

        It is empty for unrelated photos, and runs on for as long as frames of a video look alike.
        """
        shares: list[float] = []
        for lag in range(1, min(_LONGEST_LAG, self.image_count - 1) + 1):
            later = self.truth[self.truth.images >= lag]
            later = replace(later, image_index=later.images - lag)
            aside = sizes(later.boxes)[:, :1] * torch.tensor([2.5, 0, 2.5, 0])
            in_place, by_chance = (
                len(overlapping(rows, self.truth, _IN_PLACE_IOU).query.unique())
                for rows in (later, replace(later, boxes=later.boxes + aside))
            )
            share = (in_place - by_chance) / max(len(later) - by_chance, 1)
            if share < _ALIKE:
                break
            shares.append(share)
        return shares

    @property
    def independent_images(self) -> float:
        """The effective sample size, with persistence as the images' autocorrelation."""
        return max(1.0, self.image_count / (1 + 2 * sum(self.persistence)))
