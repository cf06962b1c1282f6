"""Flips, turns and colour changes. This is the only module that imports albumentations."""

from __future__ import annotations

import os
from types import ModuleType

import numpy as np

from densekit.datamodules.crops import Sample


class Augmentation:
    """A random change of a sample that depends on nothing but the generator passed in."""

    def __init__(
        self,
        *,
        horizontal_flip: bool,
        vertical_flip: bool,
        quarter_turns: bool,
        colour_jitter: float,
    ) -> None:
        library = _albumentations()
        spread = (1 - colour_jitter, 1 + colour_jitter)
        steps = [
            (horizontal_flip, library.HorizontalFlip(p=0.5)),
            (vertical_flip, library.VerticalFlip(p=0.5)),
            (quarter_turns, library.RandomRotate90(p=1)),
            # Hue stays, because it may be all that tells two classes apart.
            (colour_jitter > 0, library.ColorJitter(spread, spread, spread, hue=(0, 0), p=0.8)),
        ]
        # Corners travel as keypoints: the library clips or rejects a box that crosses the edge.
        self._pipeline = library.Compose(
            [library.NoOp(), *(step for wanted, step in steps if wanted)],
            keypoint_params=library.KeypointParams("xy", remove_invisible=False),
            strict=True,
        )

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        # Left to its own generator, the pipeline repeats itself in every worker and every epoch.
        self._pipeline.set_random_seed(int(rng.integers(2**31)))
        # Keypoints count from the first pixel's centre, and boxes from its corner.
        changed = self._pipeline(
            image=np.ascontiguousarray(sample.image), keypoints=sample.boxes.reshape(-1, 2) - 0.5
        )
        corners = np.asarray(changed["keypoints"], dtype=np.float32).reshape(-1, 2, 2) + 0.5
        return sample._replace(
            image=changed["image"], boxes=np.sort(corners, axis=1).reshape(-1, 4)
        )


def _albumentations() -> ModuleType:
    """Imported on first use, because that is slow, and asks the network for updates unless told."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations

    return albumentations
