"""Cutting a training sample out of an image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from densekit.images import resize

# An object with less than this share of it left in a crop becomes a region to ignore.
MIN_VISIBILITY = 0.5


class Sample(NamedTuple):
    """One image and its boxes on their way through augmentation. Don't write into its arrays.

    Attributes:
        image: (H, W, 3) uint8 RGB.
        boxes: (N, 4) float32 xyxy, in pixels of `image`. They may cross its edge.
        labels: (N,) int64.
        ignored: (N,) bool.
    """

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray


def random_crop(
    sample: Sample,
    size: tuple[float, float],
    side: int | None,
    rng: np.random.Generator,
    *,
    on_object: bool = False,
) -> Sample:
    """A square of at most `side` pixels from the image as it would be at `size` (width, height).

    Only that square is resized. Without a `side`, this is the whole image. With `on_object`, it
    holds the centre of a random object, if there is one.
    """
    source = np.array(sample.image.shape[1::-1])
    target = np.maximum(np.round(size), 1)
    output = target if side is None else np.minimum(target, side)
    window = np.clip(np.round(output * source / target), 1, source).astype(int)
    if on_object and len(objects := sample.boxes[~sample.ignored]):
        centre = objects[rng.integers(len(objects))].reshape(2, 2).mean(axis=0)
        start = (centre - window * rng.uniform(0.1, 0.9, 2)).astype(int)
    else:  # a start past the edge is pulled back in, so that the borders are seen often enough
        start = rng.integers(-(window // 4), source - window + window // 4 + 1)
    start = start.clip(0, source - window)
    cropped = crop(sample, (*start, *(start + window)))
    return cropped._replace(
        image=resize(cropped.image, (int(output[0]), int(output[1]))),
        boxes=cropped.boxes * np.tile(output / window, 2).astype(np.float32),
    )


def crop(sample: Sample, window: tuple[int, ...]) -> Sample:
    """The part inside an xyxy window. Boxes are cut where the window cuts the image.

    At the image's own edge they are left whole, as they will be when the detector is scored.
    """
    left, top, right, bottom = window
    height, width = sample.image.shape[:2]
    in_window = _area_inside(sample.boxes, window)
    kept = in_window > 0
    boxes = sample.boxes[kept]
    mostly_cut = in_window[kept] < MIN_VISIBILITY * _area_inside(boxes, (0, 0, width, height))
    low = [left or -np.inf, top or -np.inf]
    high = [right if right < width else np.inf, bottom if bottom < height else np.inf]
    return Sample(
        image=sample.image[top:bottom, left:right],
        boxes=(boxes.clip(low * 2, high * 2) - (left, top, left, top)).astype(np.float32),
        labels=sample.labels[kept],
        ignored=sample.ignored[kept] | mostly_cut,
    )


def _area_inside(boxes: np.ndarray, window: tuple[int, ...]) -> np.ndarray:
    sides = np.minimum(boxes[:, 2:], window[2:]) - np.maximum(boxes[:, :2], window[:2])
    return sides.clip(min=0).prod(axis=1)
