"""PETS 2009, view 1: crowds on a campus, with Anton Milan's boxes."""

from collections.abc import Iterator
from pathlib import Path

from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.folder import SPLITS, DataFolder
from densekit.datamodules.xml_files import line_of, read_xml
from densekit.errors import InputError
from densekit.files.annotations import Annotations, Box, ImageRecord, corners_from_centre, number
from densekit.files.mot import PERSON

# Each sequence's split in the Pairwise-NMS paper, and a pattern for the folder of its frames.
_SEQUENCES = {
    "S1L1-1": ("train", "S1/L1/Time_13-57"),
    "S1L1-2": ("train", "S1/L1/Time_13-59"),
    "S1L2-1": ("train", "S1/L2/Time_14-06"),
    "S1L2-2": ("train", "S1/L2/(?!Time_14-06)[^/]+"),
    "S2L1": ("train", "S2/L1/Time_12-34"),
    "S3MF1": ("train", "S3/Multiple_Flow/Time_12-43"),
    "S2L3": ("val", "S2/L3/Time_14-41"),
    "S2L2": ("test", "S2/L2/Time_14-55"),
}


class PetsDataModule(DenseDataModule):
    """`Crowd_PETS09/` and the `PETS2009-<sequence>.xml` files, split by sequence."""

    format_name = "pets2009"

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        return bool(folder.files(rf"PETS2009-({'|'.join(_SEQUENCES)})\.xml"))

    def read(self, folder: DataFolder) -> dict[str, Annotations]:
        frames: dict[str, list[tuple[ImageRecord, list[Box]]]] = {split: [] for split in SPLITS}
        for sequence, (split, scene) in _SEQUENCES.items():
            labels = folder.files(rf"PETS2009-{sequence}\.xml")
            files = folder.files(rf"{scene}/View_001/frame_\d+\.jpg")
            # The labels come in one archive and the scenes in several, so a scene may be absent.
            if labels and files:
                frames[split] += _frames(labels[0], files, folder)
        return {split: Annotations.collect(found, [PERSON]) for split, found in frames.items()}


def _frames(
    labels: Path, files: list[Path], folder: DataFolder
) -> Iterator[tuple[ImageRecord, list[Box]]]:
    view = folder.name_of(files[0]).rpartition("/")[0]
    file_of = {file.name.lower(): file for file in files}
    for frame in read_xml(labels).iter("frame"):
        if not (position := frame.get("number", "").strip()).isdecimal():
            raise InputError(f"{labels}, line {line_of(frame)}: this frame needs its number.")
        name = f"frame_{int(position):04}.jpg"
        boxes = [
            Box(
                corners_from_centre(*(number(box.get(key)) for key in ("xc", "yc", "w", "h"))),
                PERSON,
                line_of(box),
            )
            for box in frame.iter("box")
        ]
        yield ImageRecord(f"{view}/{name}", labels, path=file_of.get(name)), boxes
