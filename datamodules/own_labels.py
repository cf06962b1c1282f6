"""What the formats of labelling tools share. Unlike a benchmark's, their labels are tidied."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from densekit.datamodules import vetting
from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.folder import DataFolder
from densekit.datamodules.holdout import copies_across_splits
from densekit.errors import InputError
from densekit.files.annotations import LARGEST_FRACTION, Annotations, ImageRecord, Problem


@dataclass(kw_only=True, eq=False)
class OwnLabelsDataModule(DenseDataModule):
    """Users' own data. Repeated boxes, and boxes wholly outside their image, are left out.

    Args:
        count_ignored: treat boxes marked `iscrowd` or `difficult` as ordinary objects.
        unlabelled: whether an image that the labels don't mention holds no object (`empty`), or
            has not been labelled yet (`skip`). None means empty, unless most images are such.
    """

    count_ignored: bool = False
    unlabelled: Literal["empty", "skip"] | None = None

    def vet(self, annotations: Annotations, folder: DataFolder) -> Annotations:
        annotations = super().vet(annotations, folder)
        _refuse_fractions(annotations)
        _refuse_images_labelled_twice(annotations.images)
        if self.count_ignored:
            annotations = replace(annotations, ignored=np.zeros_like(annotations.ignored))
        annotations = annotations.dropping(
            vetting.boxes_outside(annotations), "box outside the image", "is outside the image"
        )
        return annotations.dropping(
            vetting.duplicate_boxes(annotations), "duplicate box", "is a duplicate"
        )

    def given_splits(self) -> dict[str, Annotations]:
        """Leave out training images that are copies of val or test images."""
        parts = super().given_splits()
        if "train" not in parts:
            return parts
        train = parts["train"]
        if problem := vetting.nearly_all_ignored(train):
            raise InputError(f"{problem}.")
        leaks = copies_across_splits(parts)["train"] if len(parts) > 1 else {}
        # With every image on both sides, the aim is to overfit.
        if len(leaks) < len(train.images):
            kept = [index not in leaks for index in range(len(train.images))]
            notices = [
                replace(x, message=f"{x.message}; not training on it") for x in leaks.values()
            ]
            parts["train"] = train.of_images(kept).with_problems(notices)
        return parts

    def with_unmentioned(
        self, annotations: Annotations, images: Iterable[ImageRecord]
    ) -> Annotations:
        """Add images that have no labels as empty ones, or leave them out. Report either."""
        images = list(images)
        are_few = len(images) <= len(annotations.images)
        if self.unlabelled == "empty" or (self.unlabelled is None and are_few):
            annotations = replace(annotations, images=[*annotations.images, *images])
            outcome = "counts as holding no object (set unlabelled to skip if it does)"
        else:
            outcome = "is left out (set unlabelled to empty if it holds no object)"
        return annotations.with_problems(
            Problem(
                "unlabelled image",
                image.path or image.source,
                None,
                f"has no labels, and {outcome}",
            )
            for image in images
        )

    def with_neighbours(
        self, parts: dict[str, Annotations], folder: DataFolder
    ) -> dict[str, Annotations]:
        """For formats that can't list an empty image: consider those beside the labelled ones."""
        parts = {name: folder.locate(part) for name, part in parts.items()}
        labelled = {image.path for part in parts.values() for image in part.images}
        owners: dict[Path, dict[str, ImageRecord]] = {}
        for name, part in parts.items():
            for image in part.images:
                if image.path:
                    owners.setdefault(image.path.parent, {}).setdefault(name, image)
        neighbours: dict[str, list[ImageRecord]] = {name: [] for name in parts}
        for path in folder.images:
            if path not in labelled and path.parent in owners:
                # In a folder that several splits share, the first of them takes it.
                name, sibling = next(iter(owners[path.parent].items()))
                prefix = sibling.name[: sibling.name.rfind("/") + 1]
                neighbours[name].append(ImageRecord(prefix + path.name, sibling.source, path=path))
        return {name: self.with_unmentioned(part, neighbours[name]) for name, part in parts.items()}


def _refuse_fractions(annotations: Annotations) -> None:
    boxes = annotations.of_images([bool(image.path) for image in annotations.images]).boxes
    if len(boxes) and boxes.max() <= LARGEST_FRACTION:
        raise InputError(
            f"The boxes in {annotations.images[0].source} look normalised: no coordinate is above "
            f"{boxes.max():.3g}. Multiply them by each image's width and height."
        )


def _refuse_images_labelled_twice(images: list[ImageRecord]) -> None:
    first_with: dict[Path, ImageRecord] = {}
    for image in images:
        if image.path and (first := first_with.setdefault(image.path, image)) is not image:
            raise InputError(
                f"{image.path} is labelled twice: as {first.name} in {first.source}, and as "
                f"{image.name} in {image.source}. Keep one, or restore the image that is missing."
            )
