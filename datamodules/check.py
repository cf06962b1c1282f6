"""Looking a data set over before training: its counts, its sizes and every problem."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from densekit.datamodules import vetting
from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.holdout import copies_across_splits, repeated_images
from densekit.datamodules.own_labels import OwnLabelsDataModule
from densekit.drawing import class_colours, contact_sheet, draw_boxes
from densekit.errors import InputError
from densekit.files.annotations import Annotations, Problem
from densekit.images import is_truncated_jpeg, read_image
from densekit.sizing import Sizing

_SHEET_IMAGES = 12
_SHEET_CELL = 480
_IGNORED_COLOUR = (150, 150, 150)


@dataclass(frozen=True)
class Findings:
    """What `check` found.

    Attributes:
        splits: counts for each of the data set's own splits. `boxes` leaves out the ignored.
        run_splits: the same for the splits that a run would use.
        objects_per_image: the least, the median and the most.
        box_side: the same for the square root of a box's area, in pixels.
        sheet: some images from each split with their boxes, if any can be read.
    """

    format: str
    classes: dict[str, int]
    splits: dict[str, dict[str, int]]
    run_splits: dict[str, dict[str, int]]
    objects_per_image: dict[str, float]
    box_side: dict[str, float]
    problems: list[Problem]
    sheet: np.ndarray | None

    def as_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "sheet"}
        return fields | {"problems": [vars(x) | {"file": str(x.file)} for x in self.problems]}


def check(datamodule: DenseDataModule) -> Findings:
    """Read all the labels and decode every image."""
    parts = datamodule.labelled
    everything = Annotations.join(list(parts.values()))
    objects = everything.of_boxes(~everything.ignored)
    problems = [*everything.problems, *_image_problems(everything)]
    problems += _box_problems(everything, isinstance(datamodule, OwnLabelsDataModule))
    problems += filter(None, map(vetting.nearly_all_ignored, parts.values()))
    problems += [x for found in copies_across_splits(parts).values() for x in found.values()]
    problems += [x for part in parts.values() for x in repeated_images(part)]
    try:
        run_parts = datamodule.arrange()
    except InputError:  # its cause is among the problems
        run_parts = {}
    class_counts = np.bincount(objects.labels, minlength=len(objects.class_names)).tolist()
    return Findings(
        format=datamodule.format_name,
        classes=dict(zip(objects.class_names, class_counts, strict=True)),
        splits={name: _counts(part) for name, part in parts.items()},
        run_splits={name: _counts(part) for name, part in run_parts.items()},
        objects_per_image=_spread(np.bincount(objects.image_index, minlength=len(objects.images))),
        box_side=_spread(np.sqrt(objects.boxes[:, 2:] - objects.boxes[:, :2]).prod(axis=1)),
        problems=list(dict.fromkeys(problems)),
        sheet=_sheet(parts),
    )


def _counts(part: Annotations) -> dict[str, int]:
    ignored = int(part.ignored.sum())
    return {"images": len(part.images), "boxes": len(part.boxes) - ignored, "ignored": ignored}


def _spread(values: np.ndarray) -> dict[str, float]:
    quantiles = np.quantile(values, (0, 0.5, 1)).tolist() if len(values) else [0, 0, 0]
    return {key: round(x, 1) for key, x in zip(("min", "median", "max"), quantiles, strict=True)}


def _image_problems(annotations: Annotations) -> list[Problem]:
    def inspect(path: Path) -> Problem | None:
        if error := vetting.decoding_error(path):
            return Problem("unreadable image", path, None, error.removesuffix("."))
        if is_truncated_jpeg(path):
            return Problem(
                "truncated image", path, None, "it is truncated; the missing part is grey"
            )
        return None

    paths = [image.path for image in annotations.images if image.path]
    return list(filter(None, vetting.for_each_file(inspect, paths, "Checking images")))


def _box_problems(annotations: Annotations, is_own_labels: bool) -> list[Problem]:
    """Faults that are left in. Benchmarks let boxes cross the edge on purpose."""
    faults = [
        (vetting.boxes_outside, "box outside the image", "is outside the image"),
        (vetting.duplicate_boxes, "duplicate box", "is a duplicate"),
    ]
    if is_own_labels:
        faults = [(vetting.boxes_crossing, "box partly outside", "is partly outside the image")]
    return [
        problem
        for find, kind, complaint in faults
        for problem in annotations.box_problems(
            find(annotations), kind, f"{complaint}, and is kept"
        )
    ]


def _sheet(parts: dict[str, Annotations]) -> np.ndarray | None:
    pictures, captions = [], []
    for split, part in parts.items():
        paths = [(index, image.path) for index, image in enumerate(part.images) if image.path]
        count = min(len(paths), _SHEET_IMAGES // len(parts))
        for position in np.linspace(0, len(paths) - 1, count).round().astype(int):
            index, path = paths[position]
            if vetting.decoding_error(path):
                continue
            pixels, size = read_image(path, Sizing(short_side=_SHEET_CELL, long_side=_SHEET_CELL))
            own = part.of_boxes(part.image_index == index)
            colours = np.where(own.ignored[:, None], _IGNORED_COLOUR, class_colours(own.labels))
            scales = np.tile(np.divide(pixels.shape[1::-1], size), 2)
            pictures.append(draw_boxes(pixels, own.boxes * scales, colours))
            captions.append(f"{part.images[index].name} ({split}, {(~own.ignored).sum()} objects)")
    return contact_sheet(pictures, captions, cell_width=_SHEET_CELL) if pictures else None
