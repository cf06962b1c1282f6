"""One LightningDataModule for each data set and label format, on one base."""

from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.coco import CocoDataModule
from densekit.datamodules.shelves import ShelvesDataModule
from densekit.datamodules.split import Split

__all__ = ["CocoDataModule", "DenseDataModule", "ShelvesDataModule", "Split"]
