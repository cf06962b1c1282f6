"""Boxes that stand in for a detector: files, as DPM's arrive, or a monkey's guesses."""

import glob
from dataclasses import replace

import torch

from densekit.datamodules import DenseDataModule, Split
from densekit.detections import Detections, Truth, TruthSet
from densekit.errors import InputError
from densekit.files import align, read_detections
from densekit.files.alignment import match_images
from densekit.geometry import boxes_around, sizes
from densekit.modules.detector import Proposer, StoredProposals

MONKEY = "monkey"


def box_files(pattern: str | None) -> list[str]:
    if pattern in (None, MONKEY):
        return []
    return sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207  (it may be absolute)


def read_proposals(pattern: str, data: DenseDataModule) -> dict[str, Proposer]:
    """Each split's share of the boxes in the files that match `pattern`.

    Boxes on images outside the data set are left out: a detector's file may cover more frames.
    """
    if pattern == MONKEY:
        train = data.splits["train"]
        return {
            name: StoredProposals(_random_boxes(train, split), len(split))
            for name, split in data.splits.items()
        }
    paths = box_files(pattern)
    if not paths:
        raise InputError(f"No file matches --proposals {pattern}. Name a box file, or a glob.")
    # Against all splits at once, so that a name can't be taken for a look-alike in another split.
    splits = data.splits
    everything = TruthSet(
        Truth.batch([s.truth_of(image) for s in splits.values() for image in range(len(s))]),
        [name for split in splits.values() for name in split.image_names],
        data.class_names,
    )
    parts = []
    for path in paths:
        found = read_detections(path)
        known = [bool(matches) for matches in match_images(found.image_names, everything)]
        if any(known):
            names = [name for name, kept in zip(found.image_names, known, strict=True) if kept]
            boxes = found.detections.of_images(found.detections.labels.new_tensor(known).bool())
            parts.append(align(replace(found, detections=boxes, image_names=names), everything))
    if not parts:
        raise InputError(f"{pattern} names none of the images in {data.root}. Check both paths.")
    candidates = Detections.cat([part.detections for part in parts])

    proposers: dict[str, Proposer] = {}
    first = 0
    for name, split in splits.items():
        own = candidates[(candidates.images >= first) & (candidates.images < first + len(split))]
        if not len(own) and name != "train":
            raise InputError(f"{pattern} has no boxes on the {name} images. Add their files.")
        proposers[name] = StoredProposals(replace(own, image_index=own.images - first), len(split))
        first += len(split)
    return proposers


def _random_boxes(train: Split, split: Split) -> Detections:
    """As many boxes as a random training image has, of random training boxes' relative sizes."""
    objects = train.truth[~train.truth.ignored]
    counts = objects.images.bincount(minlength=len(train))[torch.randint(len(train), (len(split),))]
    images = torch.arange(len(split)).repeat_interleave(counts)
    models = objects[torch.randint(len(objects), (len(images),))]
    extent = torch.from_numpy(split.sizes).float()[images]
    size = sizes(models.boxes) / torch.from_numpy(train.sizes)[models.images] * extent
    centre = size / 2 + torch.rand(len(images), 2) * (extent - size)
    return Detections(
        boxes=boxes_around(centre, size),
        scores=torch.rand(len(images)),
        labels=models.labels,
        image_index=images,
    )
