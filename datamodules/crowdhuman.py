"""CrowdHuman: people in crowds (Shao et al., 2018)."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.folder import DataFolder
from densekit.datamodules.label_lines import numbered_lines
from densekit.errors import InputError
from densekit.files.annotations import Annotations, Box, ImageRecord, corners_from_corner
from densekit.files.mot import PERSON

_LABELS = r"annotation_(train|val)\.odgt"


@dataclass(kw_only=True, eq=False)
class CrowdHumanDataModule(DenseDataModule):
    """`Images/` and `annotation_{train,val}.odgt`.

    The test labels are not public, so papers report on val. That is our `test`, and our `val` is a
    slice of train.

    Args:
        box: the full body, its visible part, or the head.
    """

    format_name = "crowdhuman"

    holdout: float = 0.05
    box: Literal["fbox", "vbox", "hbox"] = "fbox"

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        return bool(folder.files(_LABELS))

    def read(self, folder: DataFolder) -> dict[str, Annotations]:
        parts = folder.read_splits(
            folder.files(_LABELS), lambda file: Annotations.collect(self._images(file), [PERSON])
        )
        return {"test" if split == "val" else split: part for split, part in parts.items()}

    def _images(self, path: Path) -> Iterator[tuple[ImageRecord, list[Box]]]:
        for line, text in numbered_lines(path):
            try:
                record = json.loads(text)
                image = ImageRecord(f"{record['ID']}.jpg", path)
                yield image, [self._box(entry, line) for entry in record["gtboxes"]]
            except (ValueError, KeyError, TypeError, AttributeError):
                raise InputError(
                    f"{path}, line {line}: expected one JSON object with ID and gtboxes, each "
                    "tagged person or mask. Correct the line, or download the file again."
                ) from None

    def _box(self, entry: dict[str, Any], line: int) -> Box:
        flags = [entry.get("extra"), entry.get("head_attr") if self.box == "hbox" else None]
        is_mask = {"person": False, "mask": True}[entry["tag"].strip().lower()]
        ignored = is_mask or any(flag and flag.get("ignore") in (1, "1") for flag in flags)
        return Box(corners_from_corner(entry.get(self.box)), PERSON, line, ignored)
