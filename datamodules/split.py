"""One split of a data set, ready to load."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from densekit.detections import Truth, TruthSet
from densekit.files.annotations import Annotations


class Split:
    """Images and their truth.

    Boxes lie in a few flat tensors, not in a Python object each. Loader workers therefore share
    them with the main process, instead of copying a page whenever a reference count changes.

    Attributes:
        sizes: (n, 2) int64, each image's upright width and height.
        truth: flat and sorted by image, in pixels of the original images.
    """

    def __init__(self, annotations: Annotations) -> None:
        by_image = annotations.of_boxes(annotations.image_index.argsort(kind="stable"))
        images = annotations.images
        self.truth_set: TruthSet = replace(by_image.truth_set(), notes=())
        self.truth: Truth = self.truth_set.truth
        self.image_names: list[str] = self.truth_set.image_names
        self.paths: list[Path] = [image.path for image in images if image.path]
        self.sizes = np.array([image.size for image in images], dtype=np.int64).reshape(-1, 2)
        self._starts = np.searchsorted(by_image.image_index, np.arange(len(images) + 1))

    def __len__(self) -> int:
        return len(self.image_names)

    def truth_of(self, index: int) -> Truth:
        """One image's truth, as views of the flat tensors."""
        rows = slice(self._starts[index], self._starts[index + 1])
        return replace(self.truth[rows], image_index=None)
