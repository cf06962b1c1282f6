"""Bringing raw scores, such as logits, SVM margins or percentages, between 0 and 1."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

# The most extreme score lands this far along the sigmoid, where float32 still tells scores apart.
_REACH = 5.0


@dataclass(frozen=True)
class ScoreScale:
    """sigmoid((score - centre) / spread), which keeps the order of the scores."""

    centre: float
    spread: float

    @classmethod
    def suiting(cls, scores: Tensor) -> Self | None:
        """A scale for scores like these, or None if they lie between 0 and 1 already.

        Signed scores are centred on 0, a classifier's boundary; others on half their range.
        """
        if are_fractions(scores):
            return None
        centre = 0.0 if scores.min() < 0 else float(scores.max()) / 2
        return cls(centre, float((scores - centre).abs().max()) / _REACH)

    @property
    def note(self) -> str:
        return (
            "The scores don't lie between 0 and 1, so they were passed through a sigmoid that "
            f"keeps their order and turns {self.centre:.3g} into 0.5."
        )

    def __call__(self, scores: Tensor) -> Tensor:
        return ((scores - self.centre) / self.spread).sigmoid()


def are_fractions(scores: Tensor) -> bool:
    return not ((scores < 0) | (scores > 1)).any()
