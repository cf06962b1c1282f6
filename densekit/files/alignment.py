"""Bringing detections and truth from separate files onto one numbering."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from densekit.detections import Detections, DetectionSet, Truth, TruthSet
from densekit.errors import InputError
from densekit.files.annotations import LARGEST_FRACTION, UNNAMED_CLASS
from densekit.files.limits import check_counts
from densekit.files.names import NameIndex

_ENOUGH_BOXES = 20


@dataclass(frozen=True)
class Aligned:
    """Detections and truth that share image and class indices. Show `notes` to the user."""

    detections: Detections
    truth: Truth
    image_names: list[str]
    class_names: list[str]
    notes: list[str]


def align(detections: DetectionSet, truth: TruthSet, *, only_named: bool = False) -> Aligned:
    """Renumber the detections' images and classes to the truth's, keeping their order.

    With `only_named`, true images that the detections don't name are left out instead of missed.

    Raises:
        InputError: the two don't describe the same images, classes or coordinates.
    """
    notes = list(truth.notes)
    found = detections.detections
    positions = _image_positions(detections, truth)
    found = replace(found, image_index=_renumbered(found.images, positions))
    labelled = replace(truth.truth, image_index=truth.truth.images)
    image_names = truth.image_names
    if unseen := sorted(set(range(len(image_names))) - set(positions)):
        notes.append(
            f"{len(unseen):,} of the truth's {len(image_names):,} images have no detections "
            f"({_some([image_names[index] for index in unseen])}). "
            + ("They are left out." if only_named else "Their objects count as missed.")
        )
        if only_named:
            named = torch.ones(len(image_names), dtype=torch.bool)
            named[unseen] = False
            found, labelled = found.of_images(named), labelled.of_images(named)
            image_names = [image_names[position] for position in sorted(positions)]
    _check_coordinates(found, labelled, notes)

    if (matched := _match_classes(detections, truth, notes)) is None:
        found = replace(found, labels=torch.zeros_like(found.labels))
        labelled = replace(labelled, labels=torch.zeros_like(labelled.labels))
        own_names = truth.class_names or []
        class_names = own_names if len(own_names) == 1 else [UNNAMED_CLASS]
    else:
        labels, class_names = matched
        found = replace(found, labels=_renumbered(found.labels, labels))
    check_counts(len(image_names), len(class_names), "The truth, with the detections,")
    return Aligned(found, labelled, image_names, class_names, notes)


def match_images(names: Sequence[str], truth: TruthSet, by_id: bool = False) -> list[list[int]]:
    """For each name, the truth's images that it could mean."""
    index_of = {id_: index for index, id_ in enumerate(truth.image_ids or ())}
    are_numbers = all(name.isdecimal() for name in names) and set(names).isdisjoint(
        truth.image_names
    )
    if index_of and (by_id or are_numbers) and any(name in index_of for name in names):
        return [[index_of[name]] if name in index_of else [] for name in names]
    index = NameIndex(truth.image_names)
    return [index.matches(name) for name in names]


def _image_positions(detections: DetectionSet, truth: TruthSet) -> list[int]:
    names = detections.image_names
    matches = match_images(names, truth, detections.by_id)
    unknown = [name for name, found in zip(names, matches, strict=True) if not found]
    if names and len(unknown) == len(names):
        raise InputError(
            f"The detections and the truth share no image. The detections name {_some(names)}; "
            f"the truth names {_some(truth.image_names)}. Give the truth of the same images"
            + (", as the COCO JSON that these ids come from." if detections.by_id else ".")
        )
    if unknown:
        raise InputError(
            f"The detections are for {len(unknown):,} images that the truth lacks "
            f"({_some(unknown)}). Remove those detections, or add the images to the truth. In a "
            "CSV file, an image without objects is a row with its name and no coordinates."
        )
    claimed: dict[int, str] = {}
    for name, found in zip(names, matches, strict=True):
        if len(found) > 1:
            raise InputError(
                f"The detections' image {name!r} could be any of the truth's "
                f"{_some([truth.image_names[index] for index in found])}. Name its folder too."
            )
        if claimed.setdefault(found[0], name) != name:
            raise InputError(
                f"The detections' images {claimed[found[0]]!r} and {name!r} both match the truth's "
                f"{truth.image_names[found[0]]!r}. Use the truth's names."
            )
    return [found[0] for found in matches]


def _match_classes(
    detections: DetectionSet, truth: TruthSet, notes: list[str]
) -> tuple[list[int], list[str]] | None:
    """Each detected class's new label and all the names, or None to score without classes."""
    ours, theirs = detections.class_names or [], truth.class_names or []
    if not len(detections.detections):
        return ([0] * len(ours), theirs) if theirs else None
    labels = _true_labels(detections, truth, notes)
    if all(label is None for label in labels):
        if len(ours) > 1 and len(theirs) > 1:
            raise InputError(
                f"The detections' classes ({_some(ours)}) and the truth's ({_some(theirs)}) "
                "have no name in common. Rename them, or remove one file's class column."
            )
        if (ours and theirs) or len(ours) > 1 or len(theirs) > 1:
            notes.append(
                f"Scored without classes: the detections' class names ({_some(ours)}) and the "
                f"truth's ({_some(theirs)}) don't meet, and one side has a single class."
            )
        return None
    extra = [name for name, label in zip(ours, labels, strict=True) if label is None]
    if extra:
        notes.append(f"The truth has no class {_some(extra)}, so those detections match nothing.")
    new_labels = iter(range(len(theirs), len(theirs) + len(extra)))
    return [next(new_labels) if label is None else label for label in labels], theirs + extra


def _true_labels(detections: DetectionSet, truth: TruthSet, notes: list[str]) -> list[int | None]:
    """The truth's label for each detected class, found by name or else by category id."""
    ours, theirs = detections.class_names or [], truth.class_names or []
    # Detectors give class numbers as floats, and 3.0 means 3.
    ours = [name if name in theirs else re.sub(r"^(\d+)\.0$", r"\1", name) for name in ours]
    ids = truth.class_ids or []
    if ids and detections.by_id:
        theirs = ids
    elif len(ours) > 1 and set(ours).isdisjoint(theirs) and set(ours) <= set(ids):
        theirs = ids
        notes.append("The detections' classes are numbers, read as the truth's category ids.")
    label_of = {name.casefold(): label for label, name in enumerate(theirs)}
    label_of |= {name: label for label, name in enumerate(theirs)}
    labels = [label_of.get(name, label_of.get(name.casefold())) for name in ours]

    are_numbers = min(len(ours), len(theirs)) > 1 and all(map(str.isdecimal, ours + theirs))
    if are_numbers and None in labels and ("0" in ours) != ("0" in theirs):
        raise InputError(
            f"The detections' class numbers ({_some(ours)}) and the truth's ({_some(theirs)}) seem "
            "to count from another number, which would pair the wrong classes. Use the truth's."
        )
    return labels


def _check_coordinates(found: Detections, truth: Truth, notes: list[str]) -> None:
    if not len(found) or not len(truth):
        return
    found_reach, true_reach = float(found.boxes.max()), float(truth.boxes.max())
    for small, large, side, other in [
        (found_reach, true_reach, "detections'", "truth's"),
        (true_reach, found_reach, "truth's", "detections'"),
    ]:
        if small <= LARGEST_FRACTION and large > 4 * LARGEST_FRACTION:
            raise InputError(
                f"The {side} coordinates look normalised (none is above {small:.3g}), while the "
                f"{other} are pixels. Multiply them by each image's width and height."
            )
    for rows, other_rows, side in (found, truth, "detections"), (truth, found, "true boxes"):
        if _sizes_are_corners(rows.boxes, other_rows.boxes):
            raise InputError(
                f"The {side} grow with their distance from the image's top left, so their corners "
                "(xyxy) seem to have been saved as width and height (xywh). Subtract x and y."
            )
    ratio = float(_sides(found.boxes).median() / _sides(truth.boxes).median())
    if min(len(found), len(truth)) >= _ENOUGH_BOXES and not 0.5 < ratio < 2:
        notes.append(
            f"A typical detection is {ratio:.2g} times the size of a typical true box. Check that "
            "both are in pixels of the original images."
        )


def _sizes_are_corners(boxes: Tensor, others: Tensor) -> bool:
    """Whether every box is wider than its x and taller than its y, though few of the others are."""

    def share(corners: Tensor) -> float:
        return float((corners[:, 2:] >= 2 * corners[:, :2]).all(dim=1).float().mean())

    return len(boxes) >= 5 and share(boxes) > 0.99 and share(others) < 0.5


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).mean(dim=1)


def _renumbered(indices: Tensor, new_indices: list[int]) -> Tensor:
    return torch.tensor(new_indices, dtype=torch.int64, device=indices.device)[indices]


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (", ..." if len(names) > 3 else "") or "none"
