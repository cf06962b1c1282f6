"""Boxes drawn on images, legibly even when there are hundreds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from densekit.images import resize

_PALETTE = np.array(
    [
        (0, 255, 102), (255, 64, 200), (0, 210, 255), (255, 214, 0), (255, 106, 0),
        (170, 130, 255), (255, 60, 60), (190, 255, 60), (70, 130, 255), (255, 190, 190),
    ],
    dtype=np.uint8,
)  # fmt: skip
_LIGHT = 150
_SHEET_BACKGROUND = 24
_CAPTION_HEIGHT = 20
_GAP = 4


def class_colours(labels: ArrayLike) -> np.ndarray:
    """(N, 3) uint8 RGB, a bright colour for each class index. They repeat after ten classes."""
    return _PALETTE[np.asarray(labels, dtype=np.int64) % len(_PALETTE)]


def draw_boxes(image: np.ndarray, boxes: ArrayLike, colours: ArrayLike) -> np.ndarray:
    """Return a copy of an (H, W, 3) uint8 image with the outlines of (N, 4) xyxy boxes.

    `colours` is one RGB colour, or one for each box. Lines follow the size of the objects, and
    carry no text, which would hide the neighbours in a packed scene.
    """
    canvas = np.array(image, order="C")
    corners = np.asarray(boxes, dtype=np.float64).reshape(-1, 4)
    if not len(corners):
        return canvas
    typical_side = np.median((corners[:, 2:] - corners[:, :2]).min(axis=1))
    thickness = max(1, round(min(typical_side / 24, max(canvas.shape) / 400)))
    # A box ends where its last pixel ends. The clip keeps far corners inside OpenCV's integers.
    pixels = (corners.round() - (0, 0, 1, 1)).clip(-(2**14), 2**30).astype(int).tolist()
    box_colours = np.broadcast_to(np.asarray(colours), (len(pixels), 3))
    if thickness > 1:  # where there is room, a dark edge lifts the line off a busy background
        for x1, y1, x2, y2 in pixels:
            cv2.rectangle(canvas, (x1, y1), (x2, y2), (0, 0, 0), thickness + 2)
    elif np.median(canvas[::16, ::16]) > _LIGHT:  # a thin bright line would vanish
        box_colours = box_colours // 2
    for (x1, y1, x2, y2), colour in zip(pixels, box_colours.tolist(), strict=True):
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, thickness)
    return canvas


def contact_sheet(
    images: Sequence[np.ndarray],
    captions: Sequence[str] | None = None,
    *,
    columns: int = 4,
    cell_width: int = 480,
) -> np.ndarray:
    """Lay one or more RGB images out in a grid, each fitted to its cell above its caption."""
    columns = min(columns, len(images))
    tallest = max(image.shape[0] / image.shape[1] for image in images)
    cell_height = math.ceil(cell_width * min(tallest, 1.5))
    step_x, step_y = cell_width + _GAP, cell_height + (_CAPTION_HEIGHT if captions else _GAP)
    shape = (math.ceil(len(images) / columns) * step_y, columns * step_x, 3)
    sheet = np.full(shape, _SHEET_BACKGROUND, dtype=np.uint8)
    for position, image in enumerate(images):
        row, column = divmod(position, columns)
        cell = sheet[row * step_y :, column * step_x :][:step_y, :cell_width]
        factor = min(cell_width / image.shape[1], cell_height / image.shape[0])
        height, width = (max(1, round(side * factor)) for side in image.shape[:2])
        cell[:height, :width] = resize(image, (width, height))
        if captions:
            text = _shortened(captions[position], cell_width // 8)
            cv2.putText(cell, text, (2, height + 14), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (230,) * 3)
    return sheet


def _shortened(text: str, length: int) -> str:
    """The middle goes, which in an exported image's name is a hash."""
    end = length // 2 - 1
    return text if len(text) <= length else f"{text[: end - 1]}...{text[-end:]}"
