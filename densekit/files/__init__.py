"""Box files: detections and truth as CSV, COCO JSON or MOTChallenge text."""

from densekit.files.alignment import Aligned, align
from densekit.files.atomic import atomic_path
from densekit.files.formats import read_detections, read_truth, write_detections, write_truth
from densekit.files.tables import write_table

__all__ = [
    "Aligned",
    "align",
    "atomic_path",
    "read_detections",
    "read_truth",
    "write_detections",
    "write_table",
    "write_truth",
]
