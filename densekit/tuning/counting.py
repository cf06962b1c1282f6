"""From a ranked list to a count, with an interval."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from densekit.detections import Detections
from densekit.overlaps import groups_of
from densekit.overlaps.segments import segment_sum, segment_top

COVERAGE = 0.9


@dataclass(frozen=True)
class Counting:
    """Each box stands for a share of an object, and an image's shares add up to its count.

    That many of its best boxes are counted, class by class. So four doubtful boxes can count as
    two objects, where a threshold would make them none or four.

    Attributes:
        none_below: the score at which a box's share starts to rise from 0.
        whole_from: the score at which it reaches 1. If the two are equal, this is a threshold.
        margin: the interval around a count `n` is ± margin × √(n + 1). None if unknown.
    """

    none_below: float = 0.5
    whole_from: float = 0.5
    margin: float | None = None

    def shares(self, scores: Tensor) -> Tensor:
        if self.none_below == self.whole_from:
            return (scores >= self.whole_from).to(scores.dtype)
        return ((scores - self.none_below) / (self.whole_from - self.none_below)).clamp(0, 1)

    def counted(self, merged: Detections) -> Tensor:
        """The mask of counted boxes, for a list that is ranked best first."""
        cells = groups_of(merged.image_index, merged.labels)
        cells = torch.zeros_like(merged.labels) if cells is None else cells
        cell_count = int(cells.max()) + 1 if len(cells) else 0
        totals = segment_sum(self.shares(merged.scores.double())[None], cells, cell_count)[0]
        return segment_top(cells, totals.round().long())

    def interval(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Whole-number bounds that hold about 90% of true counts; NaN without a margin."""
        margin = math.nan if self.margin is None else self.margin
        reach = (margin * error_scale(counts) + 1e-6).floor()
        return (counts - reach).clamp(min=0), counts + reach


def error_scale(counts: Tensor) -> Tensor:
    """Independent mistakes add up to an error that grows as the root of their number."""
    return (counts.double() + 1).sqrt()
