"""One LightningDataModule for each data set and label format, on one base."""

from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.carpk import CarpkDataModule, PucprDataModule
from densekit.datamodules.coco import CocoDataModule
from densekit.datamodules.crowdhuman import CrowdHumanDataModule
from densekit.datamodules.csv_labels import CsvDataModule
from densekit.datamodules.label_studio import LabelStudioDataModule
from densekit.datamodules.mot import MotDataModule
from densekit.datamodules.nuclei import NucleiDataModule
from densekit.datamodules.pets import PetsDataModule
from densekit.datamodules.shelves import ShelvesDataModule
from densekit.datamodules.sku110k import Sku110kDataModule
from densekit.datamodules.split import Split
from densekit.datamodules.tud_crossing import TudCrossingDataModule
from densekit.datamodules.voc import VocDataModule
from densekit.datamodules.yolo import YoloDataModule

__all__ = [
    "CarpkDataModule",
    "CocoDataModule",
    "CrowdHumanDataModule",
    "CsvDataModule",
    "DenseDataModule",
    "LabelStudioDataModule",
    "MotDataModule",
    "NucleiDataModule",
    "PetsDataModule",
    "PucprDataModule",
    "ShelvesDataModule",
    "Sku110kDataModule",
    "Split",
    "TudCrossingDataModule",
    "VocDataModule",
    "YoloDataModule",
]
