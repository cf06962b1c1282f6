"""Which of a Roboflow export's files are versions of one photo.

Each is called `PHOTO_jpg.rf.HASH.jpg`. Folders are lost on upload, so different photos can share
`PHOTO`, as the frames of two videos do.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from densekit.files.annotations import Annotations, ImageRecord
from densekit.files.names import name_parts
from densekit.files.text import read_text
from densekit.suffixes import IMAGE_SUFFIX_PATTERN

ADDED_TO_STEM = re.compile(rf"(_{IMAGE_SUFFIX_PATTERN})?\.rf\.\w+$", re.IGNORECASE)


def namesakes(images: Sequence[ImageRecord]) -> list[list[int]]:
    """Indices of the exported images, grouped by the name that they were uploaded with."""
    groups = defaultdict(list)
    for index, image in enumerate(images):
        if ".rf." in image.name:
            groups[ADDED_TO_STEM.sub("", Path(name_parts(image.name)[-1]).stem)].append(index)
    return list(groups.values())


def versions(annotations: Annotations) -> Iterator[Sequence[int]]:
    """Groups of images that show one photo. They may overlap.

    Namesakes are one photo, unless there are more than the export made of each. Then the number
    and area of their boxes decide, which flips, quarter turns and changes of colour keep.
    """
    images, boxes = annotations.images, annotations.boxes
    counts = np.bincount(annotations.image_index, minlength=len(images))
    areas = np.bincount(annotations.image_index, (boxes[:, 2:] - boxes[:, :2]).prod(1), len(images))
    made_of_each = cache(_versions_made)
    for group in namesakes(images):
        if len(group) <= made_of_each(images[group[0]].source.parent):
            yield group
            continue
        for one, other in pairwise(sorted(group, key=lambda index: (counts[index], areas[index]))):
            if counts[one] == counts[other] and math.isclose(
                areas[one], areas[other], rel_tol=0.01
            ):
                yield one, other


def _versions_made(label_folder: Path) -> float:
    """Of each photo, as the export's README states it."""
    for folder in (label_folder, *label_folder.parents[:2]):
        if (readme := folder / "README.roboflow.txt").is_file():
            stated = re.search(r"create (\d{1,9}) versions", read_text(readme))
            return int(stated[1]) if stated else 1
    return math.inf
