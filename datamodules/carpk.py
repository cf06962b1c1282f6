"""CARPK and PUCPR+: car parks, from a drone and from a building (Hsieh et al., ICCV 2017)."""

import re
from pathlib import Path

from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.folder import DataFolder
from densekit.datamodules.label_lines import numbered_lines, numbers_in
from densekit.errors import InputError
from densekit.files.annotations import NO_BOX, Annotations, Box, ImageRecord

_LISTS = r"ImageSets/(train|test)\.txt"
_CAR = "car"


class CarpkDataModule(DenseDataModule):
    """`Images/`, `Annotations/` and `ImageSets/`. Val is whole flights from the training list."""

    format_name = "carpk"
    whole_series = True

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        return bool(folder.files(_LISTS) and folder.files(r"Annotations/[^/]+\.txt"))

    def read(self, folder: DataFolder) -> dict[str, Annotations]:
        lists = folder.files(_LISTS)
        if len(kits := sorted({str(file.parents[1]) for file in lists})) > 1:
            raise InputError(f"{folder.root} holds several data sets. Give {' or '.join(kits)}.")
        labels = {file.stem: file for file in folder.files(r"Annotations/[^/]+\.txt")}
        files = {file.stem: file for file in folder.images if file.parent.name.lower() == "images"}

        def read_list(path: Path) -> Annotations:
            images = []
            for line, stem in numbered_lines(path):
                if stem not in labels:
                    raise InputError(
                        f"{path}, line {line}: there is no Annotations/{stem}.txt. "
                        "Unpack the data set again, or remove the line."
                    )
                name = files[stem].name if stem in files else stem
                images.append(
                    (ImageRecord(name, labels[stem], path=files.get(stem)), _cars(labels[stem]))
                )
            return Annotations.collect(images, [_CAR])

        return folder.read_splits(lists, read_list)


class PucprDataModule(CarpkDataModule):
    """CARPK's layout. One camera sees it all, so val is the last frames of each kind of weather."""

    format_name = "pucpr+"
    whole_series = False

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        by_weather = (re.match(r"\d+_(rainy|sunny|cloudy)", x.stem.lower()) for x in folder.images)
        return super().recognises(folder) and any(by_weather)


def _cars(path: Path) -> list[Box]:
    rows = [(line, numbers_in(text)) for line, text in numbered_lines(path)]
    return [
        Box(values[:4] if len(values) in (4, 5) else NO_BOX, _CAR, line) for line, values in rows
    ]
