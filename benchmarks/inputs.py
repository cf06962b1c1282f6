"""Candidates to time: a real detector's where they are at hand, or else generated ones."""

from dataclasses import replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import pandas as pd
import torch

from densekit.detections import Detections
from tests.scenes import random_candidates


@cache
def images_of(data: Path | None, name: str) -> list[Detections]:
    """Each image's candidates in `data/candidates/NAME.csv.gz`."""
    if data is None:
        return [replace(random_candidates(seed, 250), image_index=None) for seed in range(30)]
    # pandas, not our reader, so that the GPU benchmark and tests need few of our dependencies.
    table = pd.read_csv(data / "candidates" / f"{name}.csv.gz")
    return [
        Detections(
            boxes=torch.tensor(rows[["x1", "y1", "x2", "y2"]].to_numpy("float32")).contiguous(),
            scores=torch.tensor(rows["score"].to_numpy("float32")),
            soft_iou=torch.tensor(rows["soft_iou"].to_numpy("float32"))
            if "soft_iou" in rows
            else None,
            labels=torch.zeros(len(rows), dtype=torch.int64),
        )
        for _, rows in table.groupby("image_name", sort=False)
    ]


def shelves(data: Path | None, boxes: int) -> list[Detections]:
    """Scenes of exactly this many boxes, made by laying shelf images side by side."""
    images = images_of(data, "shelves")
    scenes = []
    for first in range(min(30, max(1, 100_000 // boxes))):
        parts, left, count = [], 0.0, 0
        for image in islice(cycle(images), first, None):
            parts.append(replace(image, boxes=image.boxes + torch.tensor([left, 0, left, 0])))
            left, count = float(parts[-1].boxes[:, 2].max().ceil()) + 1, count + len(image)
            if count >= boxes:
                break
        scenes.append(Detections.cat(parts)[:boxes])
    return scenes
