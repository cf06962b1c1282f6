"""Candidates beside their truth, and the folds that cross-validation cuts them into."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from densekit.detections import Detections, Truth
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.matching import Array

FOLDS = 5


@dataclass(frozen=True)
class Labelled:
    """What tuning works on: CPU tensors, with scores between 0 and 1."""

    candidates: Detections
    truth: Truth
    image_count: int
    class_count: int
    cap: int | None

    def evaluation(self, merged: Detections) -> Evaluation:
        return Evaluation(
            merged, self.truth, self.image_count, class_count=self.class_count, cap=self.cap
        )

    def of_images(self, chosen: Array) -> Self:
        mask = torch.from_numpy(chosen)
        return replace(
            self,
            candidates=self.candidates.of_images(mask),
            truth=self.truth.of_images(mask),
            image_count=int(chosen.sum()),
        )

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
        """The images to fit on while `fold` is held out. A lone image has to serve as both."""
        return fold if fold.all() else ~fold
