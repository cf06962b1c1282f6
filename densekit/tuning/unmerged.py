"""Telling a detector's raw candidates from boxes that have been through its NMS."""

from densekit.detections import Detections
from densekit.mergers.greedy import nms

# Detectors' own NMS is seldom looser than this, and raw candidates overlap far more.
_MERGED_IOU, _MERGED_SURVIVORS = 0.75, 0.99
_ENOUGH_BOXES = 100_000


def already_merged_notes(candidates: Detections) -> list[str]:
    """One note if hardly any of the candidates overlap closely, and otherwise none."""
    if len(candidates) > _ENOUGH_BOXES:  # whole images, since a thinned one would look merged
        candidates = candidates[candidates.images <= candidates.images.kthvalue(_ENOUGH_BOXES)[0]]
    survivors = nms(
        candidates.boxes,
        candidates.scores,
        _MERGED_IOU,
        labels=candidates.labels,
        image_index=candidates.image_index,
    )
    if len(survivors) <= _MERGED_SURVIVORS * len(candidates):
        return []
    return [
        "The candidates look merged already: hardly any overlap closely. A merger gains most "
        "from all of a detector's boxes, so export them with its NMS turned off."
    ]
