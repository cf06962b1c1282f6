"""Cell nuclei from the 2018 Data Science Bowl (BBBC038), with a mask for each."""

from collections import defaultdict
from pathlib import Path

import cv2

from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.folder import DataFolder
from densekit.datamodules.vetting import for_each_file
from densekit.files.annotations import Annotations, Box, ImageRecord, corners_from_corner
from densekit.images import read_image

_MASKS = r"masks/[^/]+\.png"
_NUCLEUS = "nucleus"


class NucleiDataModule(DenseDataModule):
    """`<id>/images/<id>.png` and `<id>/masks/*.png`. A box is a mask's extent."""

    format_name = "nuclei-masks"

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        return bool(folder.files(r"([^/]+)/images/\1\.png") and folder.files(_MASKS))

    def read(self, folder: DataFolder) -> dict[str, Annotations]:
        masks = folder.files(_MASKS)
        boxes: dict[Path, list[Box]] = defaultdict(list)
        for mask, corners in zip(
            masks, for_each_file(_extent, masks, "Reading masks"), strict=True
        ):
            boxes[mask.parent].append(Box(corners, _NUCLEUS, line=0))
        images = [(ImageRecord(f"{x.parent.name}.png", x), found) for x, found in boxes.items()]
        return {"train": Annotations.collect(images, [_NUCLEUS])}


def _extent(mask: Path) -> list[float]:
    pixels, _ = read_image(mask)
    return corners_from_corner(list(cv2.boundingRect(cv2.extractChannel(pixels, 0))))
