"""The largest inputs that we accept. Each is checked before the memory that it needs is taken."""

from typing import NamedTuple

from densekit.errors import InputError

_SPLIT = "Split it by image"


class Limit(NamedTuple):
    most: int
    unit: str
    remedy: str

    def check(self, amount: float, source: object) -> None:
        if amount > self.most:
            raise InputError(
                f"{source} holds more than {self.most:,} {self.unit}, which is the limit. "
                f"{self.remedy}."
            )


# A run reads its own candidates back, and thousands of dense images give gigabytes of them.
FILE_BYTES = Limit(20_000_000_000, "bytes of text", _SPLIT)
GZIP_RATIO = Limit(100, "times its packed size", "If that is meant, unpack it first")
ROWS = Limit(200_000_000, "rows", _SPLIT)
CELLS = Limit(2_000_000_000, "cells", "Remove unused columns, or split it by image")
# JSON, XML and per-image labels become Python objects, which take far more room than a table's row.
ENTRIES = Limit(10_000_000, "entries", "Save it as CSV, or split it by image")
CLASSES = Limit(100_000, "classes", "Check that the class column holds classes, not ids of boxes")
COUNTS = Limit(
    100_000_000, "counts, one for each image and class", "Take fewer images or classes at a time"
)


def check_counts(image_count: int, class_count: int, source: object) -> None:
    """Scores and `counts.csv` need a table of images by classes."""
    CLASSES.check(class_count, source)
    COUNTS.check(image_count * class_count, source)
