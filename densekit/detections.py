"""The containers that every stage passes on: detected boxes and true boxes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class _BoxRows:
    """Tensors with one row for each box. A batch is flat: `image_index` tells its images apart."""

    boxes: Tensor
    labels: Tensor
    image_index: Tensor | None = None

    def __len__(self) -> int:
        return self.boxes.shape[0]

    def __getitem__(self, rows: Tensor | ArrayLike | slice) -> Self:
        """Select by slice, boolean mask or indices. One index gives a container of one box."""
        if isinstance(rows, slice):
            return self._map(lambda column: column[rows])
        indices = self._indices(rows)
        return self._map(lambda column: column.index_select(0, indices))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return self._map(lambda column: column.to(device, non_blocking=non_blocking))

    def columns(self) -> dict[str, Tensor]:
        """The tensors that are present, by field name."""
        return {name: column for name, column in vars(self).items() if column is not None}

    @property
    def images(self) -> Tensor:
        """Each box's image: `image_index`, or zeros for a single image."""
        return torch.zeros_like(self.labels) if self.image_index is None else self.image_index

    def unbatch(self, image_count: int) -> list[Self]:
        """One container for each image, with its boxes in their present order."""
        sizes = self.images.bincount(minlength=image_count).tolist()
        by_image = replace(self, image_index=None)[self.images.argsort(stable=True)]
        pieces = {name: column.split(sizes) for name, column in by_image.columns().items()}
        return [
            replace(by_image, **{name: parts[image] for name, parts in pieces.items()})
            for image in range(image_count)
        ]

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        """Join one or more containers, leaving `image_index` as it is."""
        names = parts[0].columns()
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in names})

    @classmethod
    def batch(cls, images: Sequence[Self]) -> Self:
        """Join single images into a flat batch, numbering them from 0."""
        return cls.cat(
            [
                replace(image, image_index=torch.full_like(image.labels, index))
                for index, image in enumerate(images)
            ]
        )

    def of_images(self, chosen: Tensor) -> Self:
        """The boxes of the images that a boolean mask chooses, with those images renumbered."""
        selected = self[chosen[self.images]]
        return replace(selected, image_index=(chosen.cumsum(0) - 1)[selected.images])

    def _indices(self, rows: Tensor | ArrayLike | None) -> Tensor:
        if rows is None:
            raise IndexError("The index is None, as `counted` is until a tuned merger sets it.")
        if not isinstance(rows, Tensor):
            chosen = np.arange(len(self))[cast(Any, rows)]
            return torch.as_tensor(chosen, device=self.boxes.device).reshape(-1)
        if rows.dtype != torch.bool:
            return rows
        if rows.shape != (len(self),):
            raise IndexError(
                f"A mask of shape {tuple(rows.shape)} can't choose among {len(self):,} boxes."
            )
        return rows.nonzero()[:, 0]

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{name: change(column) for name, column in self.columns().items()})


@dataclass(frozen=True, eq=False, kw_only=True)
class Detections(_BoxRows):
    """Boxes that a detector found. Candidates are Detections that have not been merged yet.

    Attributes:
        boxes: (N, 4) float32, `x1, y1, x2, y2` in pixels of the original image.
        scores: (N,) float32. Objectness for candidates; after a merger, what it ranked by.
        labels: (N,) int64 class indices.
        image_index: (N,) int64, or None for a single image.
        soft_iou: (N,) float32, each box's predicted IoU with its object, where known.
        embeddings: (N, D) float32, close together for boxes on one object, where known.
        counted: (N,) bool, true for one box on each object, once a counting rule has run.
    """

    scores: Tensor
    soft_iou: Tensor | None = None
    embeddings: Tensor | None = None
    counted: Tensor | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Truth(_BoxRows):
    """Labelled boxes.

    Attributes:
        boxes: (N, 4) float32, `x1, y1, x2, y2` in pixels of the original image.
        labels: (N,) int64 class indices.
        image_index: (N,) int64, or None for a single image.
        ignored: (N,) bool. Such a region is neither a positive nor a negative.
    """

    ignored: Tensor


@dataclass(frozen=True)
class DetectionSet:
    """Detections on named images, as a box file holds them.

    `class_names` is None when the file names no class; every label is then 0. `by_id` says
    that the names are the image and category ids of a COCO results list.
    """

    detections: Detections
    image_names: list[str]
    class_names: list[str] | None = None
    by_id: bool = False


@dataclass(frozen=True)
class TruthSet:
    """The truth on named images, including those that hold no object.

    Attributes:
        image_sizes: each image's (width, height), where all are known.
        image_ids: each image's id, where the labels give ids.
        class_ids: each class's id, where the labels give ids.
        notes: what the user should know about how the labels were read.
    """

    truth: Truth
    image_names: list[str]
    class_names: list[str] | None = None
    image_sizes: list[tuple[int, int]] | None = None
    image_ids: list[str] | None = None
    class_ids: list[str] | None = None
    notes: tuple[str, ...] = ()
