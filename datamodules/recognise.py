"""Telling which DataModule reads a folder, and finding the truth in one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from densekit import datamodules
from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.folder import ARCHIVE_SUFFIXES, SPLITS, DataFolder
from densekit.detections import TruthSet
from densekit.errors import InputError
from densekit.files import read_truth
from densekit.files.alignment import match_images
from densekit.files.annotations import Annotations
from densekit.files.folders import find_files
from densekit.suffixes import UNREADABLE_SUFFIXES

# In the order that the package imports them. Generated shelves come from no folder.
FORMATS: tuple[type[DenseDataModule], ...] = tuple(
    member
    for member in vars(datamodules).values()
    if isinstance(member, type)
    and issubclass(member, DenseDataModule)
    and member not in (DenseDataModule, datamodules.ShelvesDataModule)
)


def recognise(root: str | Path) -> type[DenseDataModule]:
    """The DataModule that reads this folder."""
    folder = DataFolder(root)
    for datamodule in FORMATS:
        if datamodule.recognises(folder):
            return datamodule
    if not folder.images and (archives := find_files(folder.root, ARCHIVE_SUFFIXES)):
        raise InputError(f"{root} holds no images. Unpack {archives[0]} first.")
    if not folder.images and (photos := find_files(folder.root, UNREADABLE_SUFFIXES)):
        raise InputError(
            f"Can't read the images in {root}, such as {photos[0].name}. Convert them to JPEG."
        )
    raise InputError(
        f"{root} holds {len(folder.images):,} images, and no labels in a format that densekit "
        f"reads ({', '.join(datamodule.format_name for datamodule in FORMATS)}). Give the unpacked "
        "folder that holds both images and labels, or export the labels as COCO JSON."
    )


def truth_for(path: str | Path, image_names: Sequence[str]) -> TruthSet:
    """The truth to score detections on these images against, from a box file or a data folder.

    From a folder, it is the whole split that holds the images, so that one without detections
    still counts. If they lie in several splits, it is those splits' images in the same folders:
    a whole unsplit data set, or one MOTChallenge sequence.
    """
    if not Path(path).is_dir():
        return read_truth(path)
    datamodule = recognise(path)(root=str(path))
    parts = dict(datamodule.labelled)
    if not image_names:
        return parts.get("test", next(iter(parts.values()))).truth_set()
    holders = _holders(parts, image_names)
    if len(holders) > 1:
        raise InputError(
            f"The {' and '.join(holders)} splits of {path} both have images with these names. "
            "Give the split's own folder or label file as the truth."
        )
    if holders == ["train"] and len(parts) < len(SPLITS):
        # A run takes its missing splits from these images.
        made = {name: part for name, part in datamodule.arrange().items() if name not in parts}
        if held_out := _holders(made, image_names):
            return made[held_out[0]].truth_set()
    if holders:
        return parts[holders[0]].truth_set()
    return _around(list(parts.values()), image_names).truth_set()


def _found(part: Annotations, names: Sequence[str]) -> list[list[int]]:
    return match_images(names, part.truth_set())


def _holders(parts: dict[str, Annotations], names: Sequence[str]) -> list[str]:
    """The splits that hold every name; among several, any that hold nothing else."""
    holders = [split for split, part in parts.items() if all(_found(part, names))]
    return [split for split in holders if len(parts[split].images) == len(names)] or holders


def _around(parts: list[Annotations], names: Sequence[str]) -> Annotations:
    """The images that share both a split and a folder with a named one; failing that, all."""
    pieces = []
    for part in parts:
        folders = [image.name.rpartition("/")[0] for image in part.images]
        named = {folders[index] for found in _found(part, names) for index in found}
        if named:
            pieces.append(part.of_images([folder in named for folder in folders]))
    return Annotations.join(pieces or parts)
