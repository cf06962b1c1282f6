"""A merger with its counting rule: what tuning produces, and how it is stored."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from densekit.detections import Detections
from densekit.errors import InputError
from densekit.files import atomic_path
from densekit.files.annotations import UNNAMED_CLASS
from densekit.files.text import read_json
from densekit.geometry import sizes
from densekit.inputs import Array, checked_candidates, checked_detections
from densekit.mergers import Merger, build_merger
from densekit.tuning.counting import Counting
from densekit.tuning.scale import ScoreScale, are_fractions

FORMAT_VERSION = 1
SETTINGS_FILE, WEIGHTS_FILE = "merger.json", "merger.safetensors"


@dataclass(frozen=True)
class TunedMerger:
    """Candidates in; the whole ranked list out, with one box on each object marked `counted`.

    Attributes:
        scale: for a detector whose scores don't lie between 0 and 1.
        needs: the optional columns of the candidates that it was tuned to rely on.
        whole_pixels: whether to round the boxes, as the labels are.
    """

    merger: Merger
    counting: Counting = field(default_factory=Counting)
    scale: ScoreScale | None = None
    needs: tuple[str, ...] = ()
    whole_pixels: bool = False

    @classmethod
    def untuned(cls, merger: Merger, candidates: Detections | None = None) -> Self:
        """Count scores of 0.5 or more. Pass the `candidates` if their scores may be raw."""
        return cls(
            merger, scale=None if candidates is None else ScoreScale.suiting(candidates.scores)
        )

    def across_classes(self) -> Self:
        """For candidates whose classes were ignored in tuning: one object, whatever its labels."""
        return replace(
            self,
            merger=replace(self.merger, across_classes=True),
            counting=replace(self.counting, across_classes=True),
        )

    def __call__(self, candidates: Detections) -> Detections:
        return self._on_checked(checked_detections(candidates))

    def merge(
        self,
        boxes: Tensor | Array,
        scores: Tensor | Array,
        soft_iou: Tensor | Array | None = None,
        *,
        embeddings: Tensor | Array | None = None,
        labels: Tensor | Array | None = None,
        image_index: Tensor | Array | None = None,
    ) -> Detections:
        """Merge and count a detector's unmerged boxes: tensors on any device, or NumPy arrays.

        Args:
            boxes: (N, 4) `x1, y1, x2, y2`.
            scores: (N,).
            soft_iou: (N,), if the merger was tuned with it.
            embeddings: (N, D), if the merger was tuned with them.
            labels: (N,) classes.
            image_index: (N,) each box's image, for a batch.

        Returns:
            The whole ranked list, best first. `merged[merged.counted]` has one box an object.
        """
        return self._on_checked(
            checked_candidates(boxes, scores, soft_iou, labels, image_index, embeddings)
        )

    def count_table(
        self, merged: Detections, image_names: Sequence[str], class_names: Sequence[str] | None
    ) -> dict[str, Sequence[Any]]:
        """The columns of `counts.csv`: a row for each image and class.

        `low` and `high` bound about 90% of true counts. Untuned, they are NaN.
        """
        classes = list(class_names or [UNNAMED_CLASS])
        counted = merged.counted if merged.counted is not None else self.counting(merged).counted
        cells = (merged.images * len(classes) + merged.labels)[counted]
        counts = torch.bincount(cells.cpu(), minlength=len(image_names) * len(classes))
        low, high = self.counting.interval(counts)
        return {
            "image_name": [name for name in image_names for _ in classes],
            "class": classes * len(image_names),
            "count": counts.tolist(),
            "low": low.tolist(),
            "high": high.tolist(),
        }

    def save(self, folder: str | Path) -> None:
        """Write `merger.json` and `merger.safetensors`, leaving the folder's other files alone."""
        description = {
            "format_version": FORMAT_VERSION,
            "method": self.merger.method,
            "settings": self.merger.settings(),
            "needs": self.needs,
            "whole_pixels": self.whole_pixels,
            "scale": self.scale and asdict(self.scale),
            "counting": asdict(self.counting),
        }
        with (
            atomic_path(Path(folder, SETTINGS_FILE)) as settings_path,
            atomic_path(Path(folder, WEIGHTS_FILE)) as weights_path,
        ):
            settings_path.write_text(json.dumps(description, indent=2) + "\n")
            weights_path.write_bytes(save(self.merger.weights()))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read what `save` wrote, from that folder or from a run folder. No code is run."""
        path, weights_path = stored_files(Path(folder))
        description = read_json(path)
        try:
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this densekit reads up to version "
                    f"{FORMAT_VERSION}. Upgrade densekit, or tune again with this one."
                )
            merger = build_merger(description["method"], **_numbers(description["settings"]))
            return cls(
                merger.with_weights(load_file(weights_path)),
                Counting(**_numbers(description["counting"])),
                description["scale"] and ScoreScale(**_numbers(description["scale"])),
                tuple(description["needs"]),
                bool(description["whole_pixels"]),
            )
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, OSError, SafetensorError) as error:
            raise InputError(
                f"The tuned merger in {path.parent} is damaged ({type(error).__name__}: {error}). "
                f"Copy {SETTINGS_FILE} and {WEIGHTS_FILE} again, or tune again."
            ) from None

    def _on_checked(self, candidates: Detections) -> Detections:
        merged = self.merger.on_checked(self._prepared(candidates))
        return self.counting(on_whole_pixels(merged) if self.whole_pixels else merged)

    def _prepared(self, candidates: Detections) -> Detections:
        missing = [column for column in self.needs if column not in candidates.columns()]
        if missing and len(candidates):
            raise InputError(
                f"This merger was tuned on candidates with {missing[0]}, and these have none. "
                "Export that column too, or tune again on candidates without it."
            )
        if self.scale:
            return replace(candidates, scores=self.scale(candidates.scores))
        if not are_fractions(candidates.scores):
            raise InputError(
                "This merger expects scores between 0 and 1, and these run from "
                f"{candidates.scores.min():.3g} to {candidates.scores.max():.3g}. "
                "Tune it on candidates from the same detector."
            )
        return candidates


def load_merger(folder: str | Path) -> TunedMerger:
    """The merger that `densekit tune` or `densekit run` saved. Apply it with `.merge(...)`."""
    return TunedMerger.load(folder)


def on_whole_pixels(merged: Detections) -> Detections:
    """Round every box that would keep some area."""
    rounded = merged.boxes.round()
    keeps_area = (sizes(rounded) > 0).all(dim=1, keepdim=True)
    return replace(merged, boxes=torch.where(keeps_area, rounded, merged.boxes))


def stored_files(given: Path) -> tuple[Path, Path]:
    """The settings and weights of the merger in a folder, or in a run's `model/`."""
    for folder in (given, given / "model"):
        if (folder / SETTINGS_FILE).is_file():
            return folder / SETTINGS_FILE, folder / WEIGHTS_FILE
    raise InputError(
        f"{given} holds no {SETTINGS_FILE}. Give the folder that `densekit tune` wrote, or a run."
    )


def _numbers(values: dict[str, Any]) -> dict[str, Any]:
    if not all(value is None or math.isfinite(value) for value in dict(values).values()):
        raise ValueError("a setting is not a finite number")
    return values
