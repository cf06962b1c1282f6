"""The evaluator as a torchmetrics Metric, exact over any number of ranks."""

from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from densekit.detections import Detections, Truth
from densekit.metrics.evaluation import PAPER_CAP, Evaluation, counted_mask

Rows = TypeVar("Rows", Detections, Truth)

_STORED = {
    Detections: ("boxes", "labels", "scores", "counted"),
    Truth: ("boxes", "labels", "ignored"),
}


class DetectionMetrics(Metric):
    """AP, AP50, AP75, AR@300, P@R=.5, MAE, RMSE and F1 over all the images seen.

    Ranks may see different numbers of images. One that is seen twice, as when a sampler pads
    its shards, is scored once.
    """

    full_state_update = False
    image_ids: list[Tensor]

    def __init__(self, cap: int | None = PAPER_CAP, **options: Any) -> None:
        super().__init__(**options)
        self.cap = cap
        self.add_state("image_ids", [], dist_reduce_fx="cat")
        for kind, columns in _STORED.items():
            for column in (*columns, "lengths"):
                self.add_state(_state(kind, column), [], dist_reduce_fx="cat")

    def update(self, detections: Detections, truth: Truth, image_ids: Tensor) -> None:
        """Add a flat batch, whose images have these ids in their split."""
        self.image_ids.append(image_ids)
        for rows in (replace(detections, counted=counted_mask(detections)), truth):
            kind, by_image = type(rows), rows[rows.images.argsort(stable=True)]
            lengths = rows.images.bincount(minlength=len(image_ids))
            getattr(self, _state(kind, "lengths")).append(lengths)
            for column in _STORED[kind]:
                getattr(self, _state(kind, column)).append(getattr(by_image, column))

    def compute(self) -> dict[str, Tensor]:
        ids, image_of_visit = dim_zero_cat(self.image_ids).cpu().unique(return_inverse=True)
        visits = torch.arange(len(image_of_visit))
        first_visit = torch.zeros_like(ids).scatter_reduce_(
            0, image_of_visit, visits, "amin", include_self=False
        )
        is_first = first_visit[image_of_visit] == visits

        def gathered(kind: type[Rows]) -> Rows:
            def column(name: str) -> Tensor:
                return dim_zero_cat(getattr(self, _state(kind, name))).cpu()

            visit = visits.repeat_interleave(column("lengths"))
            columns = {name: column(name) for name in _STORED[kind]}
            return kind(**columns, image_index=image_of_visit[visit])[is_first[visit]]

        figures = Evaluation(
            gathered(Detections), gathered(Truth), len(ids), cap=self.cap
        ).metrics()
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in figures.items()}


def _state(kind: type, column: str) -> str:
    return f"{kind.__name__.lower()}_{column}"
