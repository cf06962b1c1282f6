"""Generated shelves, for the demo and the tests."""

from __future__ import annotations

import atexit
import json
import shutil
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from densekit.datamodules.coco import CocoDataModule
from densekit.datamodules.folder import SPLITS
from densekit.datamodules.shelf_scenes import SHAPES, draw_shelves
from densekit.detections import Truth, TruthSet
from densekit.errors import InputError
from densekit.files import atomic_path, write_truth
from densekit.files.annotations import Annotations

_SETTINGS_FILE = "generated.json"
_SETTINGS = [
    "train_images",
    "val_images",
    "test_images",
    "image_width",
    "image_height",
    "classes",
    "seed",
]
_SMALLEST_SIDE = 48


@dataclass(kw_only=True, eq=False)
class ShelvesDataModule(CocoDataModule):
    """Pictures of shop shelves, written to `root` as `images/<split>/` and COCO JSON.

    Args:
        root: a new folder, or one generated with the same settings. By default, a temporary
            folder that lasts as long as the process.
        train_images: the number of pictures to train on.
        val_images: the number to tune on.
        test_images: the number to test on.
        image_width: in pixels. Products keep their size, so larger pictures hold more of them.
        image_height: in pixels.
        classes: the number of kinds of product.
        seed: the same seed gives the same pictures.
    """

    root: str = ""
    train_images: int = 96
    val_images: int = 24
    test_images: int = 24
    image_width: int = 384
    image_height: int = 288
    classes: int = 1
    seed: int = 0

    @cached_property
    def labelled(self) -> dict[str, Annotations]:
        self.generate()
        return super().labelled

    def generate(self) -> Path:
        """Write the data set unless it is there already, and return its folder."""
        if min(self.image_width, self.image_height) < _SMALLEST_SIDE or self.classes < 1:
            raise InputError(f"Shelves need a class, and sides of {_SMALLEST_SIDE} pixels or more.")
        if not self.root:
            self.root = tempfile.mkdtemp(prefix="densekit-shelves-")
            atexit.register(shutil.rmtree, self.root, ignore_errors=True)
        root, settings = Path(self.root), json.dumps({key: getattr(self, key) for key in _SETTINGS})
        marker = root / _SETTINGS_FILE
        if not root.exists() or (root.is_dir() and not any(root.iterdir())):
            try:
                with atomic_path(root.resolve()) as staging:
                    for split in SPLITS:
                        self._write_split(staging, split)
                    (staging / _SETTINGS_FILE).write_text(settings)
            except OSError:
                if not marker.is_file():  # otherwise another rank finished first
                    raise
        if not marker.is_file() or marker.read_text() != settings:
            raise InputError(
                f"{root} holds other files than these generated shelves. Give a new folder, or use "
                "the quick recipe to train on data of your own."
            )
        return root

    def _write_split(self, root: Path, split: str) -> None:
        size = (self.image_width, self.image_height)
        count = getattr(self, f"{split}_images")
        names = [f"{split}_{index:04}.jpg" for index in range(count)]
        folder = root / "images" / split
        folder.mkdir(parents=True)
        truths = []
        for index, name in enumerate(names):
            rng = np.random.default_rng([self.seed, SPLITS.index(split), index])
            image, boxes, labels = draw_shelves(*size, self.classes, rng)
            Image.fromarray(image).save(folder / name, quality=92, subsampling=0)
            ignored = torch.zeros(len(boxes), dtype=torch.bool)
            truths.append(
                Truth(boxes=torch.tensor(boxes), labels=torch.tensor(labels), ignored=ignored)
            )
        if truths:
            labelled = TruthSet(Truth.batch(truths), names, self._product_names(), [size] * count)
            write_truth(root / "annotations" / f"{split}.json", labelled)

    def _product_names(self) -> list[str]:
        if self.classes <= len(SHAPES):
            return ["product"] if self.classes == 1 else list(SHAPES[: self.classes])
        return [f"{SHAPES[label % len(SHAPES)]} {label}" for label in range(self.classes)]
