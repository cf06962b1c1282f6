"""Running a network over an image that is too large for one pass."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import product

from torch import Tensor

from densekit.detections import Detections
from densekit.geometry import centres

# Larger images are tiled. Those of the papers, at 800 × 1333, are far below this.
MAX_PASS_PIXELS = 2048 * 2048
TILE_SIDE = 1024
# Tiles start on multiples of every stride, so that their cells are the whole image's.
_ALIGNMENT = 128


def propose_in_tiles(
    propose: Callable[[Tensor], Detections], images: Tensor, margin: int
) -> Detections:
    """Each tile sees `margin` pixels beyond its own part, and keeps the boxes centred in it.

    An object on a seam is thus seen whole from both sides, and a merger joins those boxes as it
    joins any others.
    """
    margin = _ALIGNMENT * math.ceil(margin / _ALIGNMENT)
    height, width = images.shape[2:]
    parts = []
    for y, x in product(range(0, height, TILE_SIDE), range(0, width, TILE_SIDE)):
        left, top = max(x - margin, 0), max(y - margin, 0)
        found = propose(images[..., top : y + TILE_SIDE + margin, left : x + TILE_SIDE + margin])
        boxes = found.boxes + found.boxes.new_tensor([left, top, left, top])
        # A box may be centred outside the image; it then belongs to the nearest tile.
        centre = centres(boxes).clamp(min=0).minimum(boxes.new_tensor([width - 1, height - 1]))
        own = (centre // TILE_SIDE * TILE_SIDE == boxes.new_tensor([x, y])).all(1)
        parts.append(replace(found, boxes=boxes)[own])
    return Detections.cat(parts)
