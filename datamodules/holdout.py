"""Making splits that are repeatable, and keep related images together."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from densekit.datamodules import roboflow
from densekit.datamodules.folder import UPLOAD_PREFIX
from densekit.datamodules.vetting import for_each_file
from densekit.files.annotations import Annotations, ImageRecord, Problem
from densekit.files.folders import natural_order
from densekit.files.text import file_digest

# A series of numbered images this long is cut in time. Shorter ones stay whole.
_LONG_SERIES = 20
# Eight digits alone are more likely a date.
_LABEL_STUDIO_PREFIX = re.compile(rf"^(?=\d*[a-f]){UPLOAD_PREFIX}")

_Item = TypeVar("_Item")


def hold_out(
    annotations: Annotations, shares: Mapping[str, float], *, whole_series: bool = False
) -> dict[str, Annotations]:
    """Give each named split about its share of the images, and leave the rest as `train`.

    Copies of one photo stay together. A series, such as a video's frames, gives up its end, or with
    `whole_series` goes to one split. A split is left out if there are too few images to fill it.
    """
    images = annotations.images
    names = [_photo_name(image) for image in images]
    series: dict[str, list[list[int]]] = defaultdict(list)
    # Keeping two photos together by mistake does no harm here, so a shared name is enough.
    photos = _copy_groups(images, roboflow.namesakes(images))
    for copies in sorted(photos, key=lambda group: natural_order(names[group[0]])):
        series[re.sub(r"\d+(?=\D*$)", "", names[copies[0]])].append(copies)

    long = [] if whole_series else [key for key in series if len(series[key]) >= _LONG_SERIES]
    short = sorted(series.keys() - long, key=lambda key: hashlib.sha256(key.encode()).digest())
    if not long and len(short) <= len(shares):
        long, short = short, []
    runs = [series[key] for key in long]
    runs.append([list(chain.from_iterable(series[key])) for key in short])

    split_of = np.full(len(images), "train", dtype=object)
    for run in runs:
        for split, groups in cut(run, shares).items():
            split_of[list(chain.from_iterable(groups))] = split
    masks = {split: split_of == split for split in ("train", *shares)}
    return {split: annotations.of_images(mask) for split, mask in masks.items() if mask.any()}


def cut(items: Sequence[_Item], shares: Mapping[str, float]) -> dict[str, Sequence[_Item]]:
    """Consecutive pieces: `train`, then each named share, none empty while items last."""
    counts, left = {}, len(items)
    for split, share in shares.items():
        counts[split] = max(0, min(left - 1, max(1, round(share * len(items)))))
        left -= counts[split]
    pieces = {"train": items[:left]}
    for split, count in counts.items():
        pieces[split] = items[left : left + count]
        left += count
    return pieces


def _copy_groups(images: Sequence[ImageRecord], known: Iterable[Sequence[int]]) -> list[list[int]]:
    """Indices of the images, grouped by photo: equal files, and those known to be copies."""
    paths = {index: image.path for index, image in enumerate(images) if image.path}
    by_length = defaultdict(list)
    for index, path in paths.items():
        by_length[path.stat().st_size].append(index)
    suspects = [index for group in by_length.values() if len(group) > 1 for index in group]
    digests = for_each_file(file_digest, [paths[i] for i in suspects], "Comparing images")
    groups, first_with = DisjointSet(range(len(images))), dict[str, int]()
    for index, key in zip(suspects, digests, strict=True):
        groups.merge(index, first_with.setdefault(key, index))
    for first, *others in known:
        for other in others:
            groups.merge(first, other)
    return [sorted(group) for group in groups.subsets()]


def copies_across_splits(parts: Mapping[str, Annotations]) -> dict[str, dict[int, Problem]]:
    """For each split, the images that a later split holds too, by their index."""
    places = [(name, index) for name, part in parts.items() for index in range(len(part.images))]
    everything = Annotations.join(list(parts.values()))
    images = everything.images
    found: dict[str, dict[int, Problem]] = {name: {} for name in parts}
    for *members, last in _copy_groups(images, roboflow.versions(everything)):
        for member in members:
            (split, index), (later_split, _) = places[member], places[last]
            if split != later_split:
                message = (
                    f"{images[member].name} is in two splits: {split}, and as {images[last].name} "
                    f"in {later_split}"
                )
                found[split][index] = Problem("in two splits", images[member].source, None, message)
    return found


def repeated_images(part: Annotations) -> list[Problem]:
    """Files that equal another of their split, as when an export was unpacked twice."""
    images = part.images
    return [
        Problem("repeated image", path, None, f"is the same as {images[first].path}, and is kept")
        for first, *others in _copy_groups(images, [])
        for other in others
        if (path := images[other].path)
    ]


def _photo_name(image: ImageRecord) -> str:
    """The image's name before a labelling tool added to it, without its suffix."""
    folder, _, file = image.name.replace("\\", "/").rpartition("/")
    stem = roboflow.ADDED_TO_STEM.sub("", Path(file).stem)
    return f"{folder}/" + _LABEL_STUDIO_PREFIX.sub("", stem)
