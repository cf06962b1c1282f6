"""SKU-110K: shop shelves (Goldman et al., CVPR 2019)."""

from dataclasses import dataclass

from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.folder import DataFolder
from densekit.datamodules.vetting import WrongSize
from densekit.files.annotations import Annotations
from densekit.files.csv_boxes import csv_layout, read_csv_annotations

_LABELS = r"annotations_(train|val|test)\.csv"


@dataclass(kw_only=True, eq=False)
class Sku110kDataModule(DenseDataModule):
    """`images/` and `annotations/annotations_{train,val,test}.csv`, with the official splits."""

    format_name = "sku110k"

    wrong_size: WrongSize = "keep"  # the benchmark is its boxes as they were published

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        layouts = filter(None, map(csv_layout, folder.files(_LABELS)))
        return any(not has_header and "image_width" in names for names, has_header in layouts)

    def read(self, folder: DataFolder) -> dict[str, Annotations]:
        return folder.read_splits(folder.files(_LABELS), read_csv_annotations)
