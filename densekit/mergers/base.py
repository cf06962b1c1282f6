"""What all mergers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

from torch import Tensor

from densekit.detections import Detections
from densekit.errors import InputError
from densekit.inputs import (
    checked_detections,
    require_fraction,
    require_mergeable,
    require_non_negative,
)
from densekit.overlaps import groups_of

IOU_THRESHOLDS = (0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8)
BOXES_AT_ONCE = 2**20

_FRACTIONS = {"soft_iou_weight", "iou_threshold", "prune_threshold", "score_threshold"}


@dataclass(frozen=True, kw_only=True)
class Merger(ABC):
    """Candidates in; the whole ranked list of merged boxes out, best first across the batch.

    Attributes:
        soft_iou_weight: `a` in the ranking score, objectness^(1-a) × Soft-IoU^a. It has no
            effect on candidates without Soft-IoU.
        across_classes: whether boxes of different classes can be merged.
    """

    method: ClassVar[str]
    # The values that tuning tries for each of the method's own settings.
    search_space: ClassVar[dict[str, tuple[float, ...]]]
    needs_embeddings: ClassVar[bool] = False

    soft_iou_weight: float = 0.5
    across_classes: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in _FRACTIONS:
                require_fraction(name, value)
        if not getattr(self, "sigma", 1) > 0:
            raise InputError(f"sigma must be positive, not {vars(self)['sigma']}.")

    def __call__(self, candidates: Detections) -> Detections:
        return self.on_checked(checked_detections(candidates))

    def on_checked(self, candidates: Detections) -> Detections:
        """The call itself, for candidates that have been through `checked_candidates`."""
        if len(candidates) <= BOXES_AT_ONCE or candidates.image_index is None:
            return self.merge(*self.prepare(candidates))
        # A whole test set goes in runs of images, which bounds the lists of pairs.
        runs = in_runs(candidates.image_index, BOXES_AT_ONCE)
        parts = [self.merge(*self.prepare(candidates[run])) for run in runs]
        merged = Detections.cat(parts)
        return merged[merged.scores.argsort(descending=True, stable=True)]

    def prepare(self, candidates: Detections) -> tuple[Detections, Tensor | None]:
        """The candidates with their ranking scores, and the groups to keep apart."""
        require_mergeable(candidates.boxes)
        scores = ranking_scores(candidates, self.soft_iou_weight)
        groups = groups_of(
            candidates.image_index, None if self.across_classes else candidates.labels
        )
        return replace(candidates, scores=scores, counted=None), groups

    @abstractmethod
    def merge(self, candidates: Detections, groups: Tensor | None) -> Detections:
        """Merge candidates whose scores are the ranking scores, keeping `groups` apart."""

    @property
    def needs(self) -> tuple[str, ...]:
        """The optional columns of the candidates that the merger can't do without."""
        return ("embeddings",) * self.needs_embeddings

    def settings(self) -> dict[str, Any]:
        """The plain values from which `build_merger` makes this merger again."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def weights(self) -> dict[str, Tensor]:
        """What the merger has learned, if it learns."""
        return {}

    def with_weights(self, weights: dict[str, Tensor]) -> Self:
        return self


def ranking_scores(candidates: Detections, soft_iou_weight: float) -> Tensor:
    if candidates.soft_iou is None or soft_iou_weight == 0:
        return candidates.scores
    require_non_negative("scores", candidates.scores)
    require_non_negative("soft_iou", candidates.soft_iou)
    if soft_iou_weight == 1:
        return candidates.soft_iou
    return candidates.scores ** (1 - soft_iou_weight) * candidates.soft_iou**soft_iou_weight


def in_runs(groups: Tensor, boxes_each: int) -> Iterator[Tensor]:
    """Masks that share the boxes into runs of whole groups, with about `boxes_each` in a run."""
    _, group, sizes = groups.unique(return_inverse=True, return_counts=True)
    run = ((sizes.cumsum(0) - sizes) // boxes_each)[group]
    return (run == number for number in run.unique())


def select(groups: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if groups is None else groups.index_select(0, rows)
