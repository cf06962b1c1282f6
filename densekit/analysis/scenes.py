"""One image of a run, to draw on. Images are not part of a run, so it may have gone."""

from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pandas as pd
import torch

from densekit.analysis.errors import box_outcomes
from densekit.detections import Detections, Truth
from densekit.errors import InputError
from densekit.geometry import centres, sizes
from densekit.images import read_image
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.occlusion import occlusion
from densekit.runs import Run
from densekit.sizing import Sizing

Rows = TypeVar("Rows", Detections, Truth)


@dataclass(frozen=True)
class Scene:
    """An image and the part of it to show.

    Attributes:
        image: its position in the split.
        size: the original (width, height), which boxes refer to.
        pixels: (H, W, 3) uint8, perhaps shrunk. None if the file has moved or changed size.
        window: `x1, y1, x2, y2` of the part to show.
    """

    image: int
    name: str
    truth: Truth
    size: tuple[int, int]
    pixels: np.ndarray | None
    window: tuple[float, ...]

    @classmethod
    def of(cls, run: Run, image: int, split: str = "test", long_side: int = 1600) -> Self:
        labels = run.truth(split)
        if not 0 <= image < len(labels.image_names):
            last = len(labels.image_names) - 1
            raise InputError(f"The {split} split has no image {image}. Choose from 0 to {last}.")
        truth = labels.truth[labels.truth.images == image]
        size = labels.image_sizes[image] if labels.image_sizes else None
        try:
            pixels, actual = read_image(run.image_paths(split)[image], Sizing(long_side=long_side))
        except InputError:
            pixels, actual = None, _extent(truth)
        size = size or actual
        pixels = pixels if size == actual else None
        return cls(int(image), labels.image_names[image], truth, size, pixels, (0, 0, *size))

    def close_up(self, across: float = 4.0) -> Self:
        """A square around the most overlapped object, about `across` such objects wide."""
        if self.truth.ignored.all():
            return self
        box = self.truth.boxes[np.nanargmax(occlusion(self.truth))]
        limits = torch.tensor(self.size)
        side = (across * sizes(box).prod().sqrt()).minimum(limits)
        corner = (centres(box) - side / 2).clamp(min=0).minimum(limits - side)
        return replace(self, window=(*corner.tolist(), *(corner + side).tolist()))

    def own(self, rows: Rows) -> Rows:
        """The boxes of a whole split that lie on this image."""
        return rows[rows.images == self.image]

    def outcomes(self, evaluation: Evaluation) -> pd.DataFrame:
        """The rows of `box_outcomes` for this image, without the cost of all the others."""
        alone = Evaluation(self.own(evaluation.counted), self.truth, evaluation.image_count)
        return box_outcomes(alone)


def _extent(truth: Truth) -> tuple[int, int]:
    width, height = truth.boxes[:, 2:].numpy().max(0, initial=1)
    return int(np.ceil(width)), int(np.ceil(height))
