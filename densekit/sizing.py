"""How an image is resized before the network sees it, in training and prediction alike."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizing:
    """A resize that keeps the aspect ratio. The default leaves images as they are.

    Attributes:
        scale: multiply both sides by this.
        short_side: instead, bring the shorter side to this many pixels.
        long_side: then shrink, if needed, so that the longer side is at most this.
    """

    scale: float = 1.0
    short_side: int | None = None
    long_side: int | None = None

    def resized(self, width: int, height: int) -> tuple[int, int]:
        """The width and height that an image of this size is given."""
        factor = self.short_side / min(width, height) if self.short_side else self.scale
        if self.long_side:
            factor = min(factor, self.long_side / max(width, height))
        return max(1, round(width * factor)), max(1, round(height * factor))
