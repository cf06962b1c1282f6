"""Comparing labels with their image files. An image that can't be used loses its `path`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
from tqdm import tqdm

from densekit.datamodules.folder import DataFolder
from densekit.errors import InputError
from densekit.files.annotations import Annotations, Problem
from densekit.images import exif_orientation, read_image
from densekit.sizing import Sizing
from densekit.suffixes import UNREADABLE_SUFFIXES

WrongSize = Literal["skip", "rescale", "keep"]
UNUSABLE_IMAGE = ("missing image", "unreadable image", "size mismatch")

_Result = TypeVar("_Result")


def with_image_files(
    annotations: Annotations, folder: DataFolder, wrong_size: WrongSize
) -> Annotations:
    """Find each image, and replace the size that its labels state by the one in its header."""
    annotations = folder.locate(annotations)
    images, boxes, problems = list(annotations.images), annotations.boxes.copy(), []
    by_image = annotations.image_index.argsort(kind="stable")
    starts = np.searchsorted(annotations.image_index[by_image], np.arange(len(images) + 1))

    def report(kind: str, index: int, message: str) -> None:
        has_boxes = starts[index] < starts[index + 1]
        line = int(annotations.lines[by_image[starts[index]]]) if has_boxes else None
        problems.append(Problem(kind, images[index].source, line, message))
        if kind in UNUSABLE_IMAGE:
            images[index] = images[index]._replace(path=None)

    for index, image in enumerate(annotations.images):
        if image.path is None and Path(image.name).suffix.lower() in UNREADABLE_SUFFIXES:
            remedy = "Convert it to JPEG, and name that in the labels"
            report("unreadable image", index, f"the format of {image.name} can't be read. {remedy}")
            continue
        if image.path is None:
            report("missing image", index, f"the image {image.name} is not in {folder.root}")
            continue
        try:
            size = folder.image_size(image.path)
        except InputError as error:
            report("unreadable image", index, str(error).removesuffix("."))
            continue
        images[index] = image._replace(size=size)
        if image.size is None or image.size == size:
            continue
        rows = by_image[starts[index] : starts[index + 1]]
        sizes = "{} is {}×{}, but its labels say {}×{}".format(image.name, *size, *image.size)
        if image.size == size[::-1] and (orientation := exif_orientation(image.path)) >= 5:
            # Some tools state the stored size, yet draw on the upright picture.
            if _overhang(boxes[rows], image.size) <= _overhang(boxes[rows], size):
                boxes[rows] = _turned_upright(boxes[rows], image.size, orientation)
                report("turned boxes", index, f"{sizes}: its boxes follow its EXIF rotation")
        elif wrong_size == "skip":
            remedy = "set wrong_size to rescale (it was resized since) or keep (its boxes fit)"
            report("size mismatch", index, f"{sizes}; {remedy}")
        elif wrong_size == "rescale":
            boxes[rows] *= np.tile(np.divide(size, image.size), 2)
            report("rescaled boxes", index, f"{sizes}: its boxes are rescaled")
        else:
            report("stated size", index, f"{sizes}: its boxes are kept as they are")
    return replace(annotations, images=images, boxes=boxes).with_problems(problems)


def with_distinct_names(annotations: Annotations, folder: DataFolder) -> Annotations:
    """Name images by their paths if two share a name, since box files know them by name alone."""
    if len({image.name for image in annotations.images}) == len(annotations.images):
        return annotations
    images = [x._replace(name=folder.name_of(x.path)) if x.path else x for x in annotations.images]
    return replace(annotations, images=images)


def duplicate_boxes(annotations: Annotations) -> np.ndarray:
    """A mask of the boxes that repeat an earlier one exactly."""
    columns = [annotations.image_index, annotations.labels, annotations.ignored]
    return pd.DataFrame(dict(enumerate([*columns, *annotations.boxes.T]))).duplicated().to_numpy()


def boxes_outside(annotations: Annotations) -> np.ndarray:
    """A mask of the boxes that have no pixel in their image."""
    boxes = annotations.boxes
    return np.any((boxes[:, :2] >= _frames(annotations)) | (boxes[:, 2:] <= 0), axis=1)


def boxes_crossing(annotations: Annotations) -> np.ndarray:
    """A mask of the boxes that leave their image by more than rounding explains."""
    boxes = annotations.boxes
    return ((boxes[:, :2] < -1) | (boxes[:, 2:] > _frames(annotations) + 1)).any(axis=1)


def nearly_all_ignored(annotations: Annotations) -> Problem | None:
    ignored = annotations.ignored
    if not ignored.any() or ignored.mean() < 0.9:
        return None
    message = (
        f"{ignored.sum():,} of {len(ignored):,} boxes are marked to ignore (iscrowd or difficult), "
        "as some mask tools do. If they are objects, set count_ignored to true"
    )
    return Problem("nearly all ignored", annotations.images[0].source, None, message)


def decoding_error(path: Path) -> str | None:
    """Why an image's pixels can't be read, if they can't."""
    try:
        read_image(path, Sizing(long_side=64))
    except InputError as error:
        return str(error)
    return None


def for_each_file(
    read: Callable[[Path], _Result], paths: Sequence[Path], title: str
) -> list[_Result]:
    """Map on a few threads, since decoders and hashes release the interpreter's lock."""
    with ThreadPoolExecutor(max_workers=min(8, os.cpu_count() or 1)) as threads:
        results = threads.map(read, paths)
        return list(tqdm(results, title, len(paths), leave=False, delay=2, disable=None))


def _frames(annotations: Annotations) -> np.ndarray:
    sizes = [image.size if image.path else (np.inf, np.inf) for image in annotations.images]
    return np.array(sizes, dtype=np.float32).reshape(-1, 2)[annotations.image_index]


def _overhang(boxes: np.ndarray, size: tuple[int, int]) -> float:
    return float((boxes[:, 2:] - size).clip(min=0).sum())


def _turned_upright(boxes: np.ndarray, stored: tuple[int, int], orientation: int) -> np.ndarray:
    """Each of the EXIF orientations 5 to 8 is a transposition, then up to two mirrorings."""
    turned = boxes[:, [1, 0, 3, 2]]
    if orientation in (6, 7):
        turned[:, [0, 2]] = stored[1] - turned[:, [2, 0]]
    if orientation in (7, 8):
        turned[:, [1, 3]] = stored[0] - turned[:, [3, 1]]
    return turned
