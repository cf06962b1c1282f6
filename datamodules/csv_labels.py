"""CSV with a row for each box, one file for each split or one for all."""

from pathlib import Path

from densekit.datamodules.folder import DataFolder
from densekit.datamodules.own_labels import OwnLabelsDataModule
from densekit.files.annotations import Annotations
from densekit.files.csv_boxes import csv_layout, read_csv_annotations

_TABLES = r".*\.[ct]sv"


class CsvDataModule(OwnLabelsDataModule):
    """Any table that `read_truth` takes, with its images anywhere under the root."""

    format_name = "csv"

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        return bool(_label_files(folder))

    def read(self, folder: DataFolder) -> dict[str, Annotations]:
        parts = folder.read_splits(_label_files(folder), read_csv_annotations)
        return self.with_neighbours(parts, folder)


def _label_files(folder: DataFolder) -> list[Path]:
    """Tables of boxes, but not of detections. One named as labels is read, to say what it lacks."""
    layouts = {file: csv_layout(file) for file in folder.files(_TABLES)}
    named = folder.files(r"_?(annotations?|labels)?_?(train|val|valid|test)?_?(labels)?\.[ct]sv")
    return [
        file
        for file, layout in layouts.items()
        if file in named or (layout and "score" not in layout.names)
    ]
