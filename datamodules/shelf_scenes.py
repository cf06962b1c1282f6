"""Drawing shop shelves: rows of touching, near-identical products."""

from __future__ import annotations

import colorsys
import itertools
from typing import NamedTuple

import cv2
import numpy as np

SHAPES = ("carton", "bottle", "can")

_SHELF_HEIGHT = 58
_BOARD_HEIGHT = 7
_OVERSAMPLING = 3


class Scene(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def draw_shelves(width: int, height: int, classes: int, rng: np.random.Generator) -> Scene:
    """One picture. Products keep their size in pixels, so a larger picture holds more of them.

    With several classes, a product's shape tells its class, and past three its label's colour too.
    """
    canvas = np.empty((height, width, 3), dtype=np.float32)
    wall, board = rng.uniform(50, 120) * rng.uniform(0.9, 1.1, 3), rng.uniform(175, 235)
    shelves = max(1, round(height / _SHELF_HEIGHT * rng.uniform(0.85, 1.1)))
    edges = np.linspace(0, height, shelves + 1).round().astype(int)
    rows: list[tuple[int, ...]] = []
    for top, bottom in itertools.pairwise(edges):
        floor = bottom - _BOARD_HEIGHT
        canvas[top:floor] = wall * np.linspace(0.3, 1, floor - top)[:, None, None]
        _draw_board(canvas[floor:bottom], board, rng)
        rows += _stock_shelf(canvas, top, floor, classes, rng)
    found = np.array(rows, dtype=np.int64).reshape(-1, 5)
    return Scene(_photographed(canvas, rng), found[:, :4].astype(np.float32), found[:, 4])


def _draw_board(strip: np.ndarray, shade: float, rng: np.random.Generator) -> None:
    strip[:] = shade * np.linspace(1, 0.8, len(strip))[:, None, None]
    for left in rng.integers(0, strip.shape[1], strip.shape[1] // 50):
        strip[1:-1, left : left + 13] = (255, 225, 60) if rng.random() < 0.4 else (252, 252, 252)
        strip[3:5, left + 3 : left + 9] = 70


def _stock_shelf(
    canvas: np.ndarray, top: int, floor: int, classes: int, rng: np.random.Generator
) -> list[tuple[int, ...]]:
    """Fill a shelf with runs of one product each. Returns each box with its label."""
    rows: list[tuple[int, ...]] = []
    left, room = int(rng.integers(0, 6)), floor - top - 2
    while left < canvas.shape[1]:
        label = int(rng.integers(classes))
        shape = SHAPES[label % len(SHAPES) if classes > 1 else rng.integers(len(SHAPES))]
        width = int(rng.integers(14, 21) if shape == "bottle" else rng.integers(16, 34))
        height = round(room * (rng.uniform(0.38, 0.6) if shape == "can" else rng.uniform(0.6, 1)))
        band_hue = label / classes if classes > len(SHAPES) else None
        colours, alpha = _product(shape, width, height, band_hue, rng)
        for _ in range(rng.integers(2, 7)):
            if left + width > canvas.shape[1]:
                return rows
            sold_out = rng.random() < 0.05
            for level in range(0 if sold_out else rng.integers(1, room // height + 1)):
                y = floor - (level + 1) * height
                place = canvas[y : y + height, left : left + width]
                place += alpha * (colours * rng.uniform(0.85, 1.08) - place)
                rows.append((left, y, left + width, y + height, label))
            left += width + int(rng.random() < 0.3)
        left += int(rng.integers(0, 4))
    return rows


def _product(
    shape: str, width: int, height: int, band_hue: float | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A product's colours and opacity, drawn large and shrunk for smooth edges."""
    w, h = width * _OVERSAMPLING, height * _OVERSAMPLING
    y, x = np.linspace(0, 1, h)[:, None], np.linspace(-1, 1, w)[None, :]
    body, accent = _colour(rng.random(), rng), _colour(rng.random(), rng)
    band = _colour(band_hue, rng) if band_hue is not None else rng.uniform(215, 255, 3)
    colours = np.empty((h, w, 3), dtype=np.float32)
    colours[:] = body
    band_top = round(h * rng.uniform(0.42, 0.55))
    colours[band_top : band_top + round(h * 0.3)] = band
    for line in range(2):  # lettering
        for start in rng.integers(w // 6, w * 3 // 4, 4):
            colours[band_top + h * (1 + 2 * line) // 16 :][: h // 16, start : start + w // 9] = 45

    half_width, shading = np.ones_like(y), 1 - 0.5 * np.abs(x) ** 2.5
    if shape == "bottle":
        half_width = np.interp(y, (0, 0.16, 0.38, 0.96, 1), (0.36, 0.36, 1, 1, 0.85))
        colours[: h // 10] = accent
    elif shape == "can":
        colours[: h // 10] = colours[-h // 14 :] = 205
    else:
        cv2.circle(colours, (w // 2, h // 4), min(w // 4, h // 7), accent.tolist(), cv2.FILLED)
        shading = 1 - 0.45 * ((x > 0.86) | (y < 0.025)) - 0.2 * (x < -0.92)
    if shape != "carton":
        colours += 60 * np.exp(-(((x + 0.35) / 0.14) ** 2))[..., None]  # a highlight
    layers = np.dstack([colours * shading[..., None], np.abs(x) <= half_width]).astype(np.float32)
    small = cv2.resize(layers, (width, height), interpolation=cv2.INTER_AREA)
    return small[..., :3], small[..., 3:]


def _colour(hue: float, rng: np.random.Generator) -> np.ndarray:
    return 255 * np.array(colorsys.hsv_to_rgb(hue, rng.uniform(0.5, 0.95), rng.uniform(0.6, 0.95)))


def _photographed(canvas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Uneven light, a little blur, and sensor noise."""
    light = cv2.resize(rng.uniform(0.8, 1.1, (3, 3)).astype(np.float32), canvas.shape[1::-1])
    blurred = cv2.GaussianBlur(canvas * light[..., None], (3, 3), rng.uniform(0.3, 0.6))
    noise = 3 * rng.standard_normal((*canvas.shape[:2], 1), dtype=np.float32)
    return (blurred + noise).clip(0, 255).astype(np.uint8)
