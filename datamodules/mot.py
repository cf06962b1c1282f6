"""MOTChallenge 15, 16, 17 and 20: pedestrians in video."""

import re
from dataclasses import dataclass

import numpy as np

from densekit.datamodules.base import DenseDataModule
from densekit.datamodules.folder import SPLITS, DataFolder
from densekit.datamodules.holdout import cut
from densekit.files.annotations import Annotations
from densekit.files.mot import read_mot_annotations

_LABELS = r"gt/gt\.txt"
_SHARES = {"val": 0.1, "test": 0.4}


@dataclass(kw_only=True, eq=False)
class MotDataModule(DenseDataModule):
    """Every `<sequence>/gt/gt.txt`. Each sequence is cut in time, 5:1:4 for train, val and test.

    Args:
        min_visibility: ignore people who are less visible than this. The MOT17Det leaderboard
            uses 0.5, and MOT20Det 0.25.
    """

    format_name = "mot"

    min_visibility: float = 0.0

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        return bool(folder.files(_LABELS))

    def read(self, folder: DataFolder) -> dict[str, Annotations]:
        # MOT17 holds each video three times, once for each of its public detectors.
        videos = {
            re.sub(r"-(DPM|FRCNN|SDP)$", "", file.absolute().parents[1].name): file
            for file in reversed(folder.files(_LABELS))
        }
        pieces: dict[str, list[Annotations]] = {split: [] for split in SPLITS}
        for _, file in sorted(videos.items()):
            sequence = read_mot_annotations(file, self.min_visibility)
            frames = range(len(sequence.images))
            for split, chosen in cut(frames, _SHARES).items():
                pieces[split].append(sequence.of_images(np.isin(frames, chosen)))
        return {split: Annotations.join(parts) for split, parts in pieces.items()}
