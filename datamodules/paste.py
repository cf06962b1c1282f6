"""Making overlaps that training data lacks, by pasting objects beside one another."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from densekit.datamodules.crops import Sample
from densekit.images import resize

# How far a pasted object's centre lies from its partner's, in the partner's widths and heights.
_SIDEWAYS, _UP_OR_DOWN = (0.15, 0.5), 0.12
_SIZE_JITTER = 1.12
_MOST_PASTES = 12
_DONOR_TRIES = 4


@dataclass(frozen=True)
class PasteBeside:
    """Puts an object from another crop beside each of a `share` of the objects, overlapping it.

    The lower of the two stands in front, as it would before a camera that looks down.
    """

    share: float

    def __call__(
        self, sample: Sample, another: Callable[[], Sample], rng: np.random.Generator
    ) -> Sample:
        partners = _whole_objects(sample)
        partners = rng.permutation(partners[rng.random(len(partners)) < self.share])[:_MOST_PASTES]
        donors = (another() for _ in range(_DONOR_TRIES if len(partners) else 0))
        donor = next((donor for donor in donors if len(_whole_objects(donor))), None)
        if donor is None:
            return sample
        image, boxes, labels = sample.image.copy(), [], []
        for partner in partners:
            source = rng.choice(_whole_objects(donor))
            own, given = (
                b.round().astype(int) for b in (sample.boxes[partner], donor.boxes[source])
            )
            box = _beside(own, (given[2] - given[0]) / (given[3] - given[1]), rng)
            if (box[:2] < 0).any() or (box[2:] > image.shape[1::-1]).any():
                continue
            _blend(_inside(image, box), _inside(donor.image, given))
            if box[3] < own[3]:
                _blend(_inside(image, own), _inside(sample.image, own))
            boxes.append(box)
            labels.append(donor.labels[source])
        return Sample(
            image,
            np.vstack([sample.boxes, *boxes]).astype(np.float32),
            np.append(sample.labels, labels).astype(np.int64),
            np.append(sample.ignored, np.zeros(len(labels), bool)),
        )


def _whole_objects(sample: Sample) -> np.ndarray:
    low, high = sample.boxes[:, :2], sample.boxes[:, 2:]
    inside = (low >= 1) & (high <= np.array(sample.image.shape[1::-1]) - 1) & (high - low >= 4)
    return np.flatnonzero(inside.all(1) & ~sample.ignored)


def _inside(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    return image[box[1] : box[3], box[0] : box[2]]


def _beside(partner: np.ndarray, aspect: float, rng: np.random.Generator) -> np.ndarray:
    """A whole-pixel box about as tall as its partner, as a neighbour at that depth would be."""
    size = partner[2:] - partner[:2]
    shift = rng.uniform(*_SIDEWAYS) * rng.choice([-1, 1]), rng.uniform(-_UP_OR_DOWN, _UP_OR_DOWN)
    centre = (partner[:2] + partner[2:]) / 2 + size * shift
    half = np.maximum(np.array([aspect, 1]) * size[1] * _SIZE_JITTER ** rng.uniform(-1, 1) / 2, 1)
    return np.concatenate([centre - half, centre + half]).round().astype(int)


def _blend(target: np.ndarray, patch: np.ndarray) -> None:
    """Through a soft, rounded mask: a box's corners are background, and an edge gives it away."""
    height, width = target.shape[:2]
    y, x = np.abs(np.linspace(-1, 1, height))[:, None], np.abs(np.linspace(-1, 1, width))
    opacity = np.clip(5 * (1 - ((x / 0.75) ** 3 + (y / 1.15) ** 3) ** (1 / 3)), 0, 1)[..., None]
    target[...] = (opacity * resize(patch, (width, height)) + (1 - opacity) * target).round()
