"""What loaders hand to networks."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from densekit.detections import Truth


class Batch(NamedTuple):
    """Images of one size. Evaluation batches are never padded, so that an image's result does
    not depend on its companions.

    Attributes:
        images: (B, 3, H, W) uint8 RGB.
        truth: flat, with `image_index` from 0 to B - 1, in pixels of the original images
            (in training, of the augmented images).
        scales: (B, 2) float32, pixels of `images` for each pixel of `truth`, along x and y.
        image_ids: (B,) int64, each image's position in its split.
    """

    images: Tensor
    truth: Truth
    scales: Tensor
    image_ids: Tensor
