"""Predicting on many files: decoding and drawing go on beside the network."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from densekit.detections import Detections, DetectionSet
from densekit.drawing import class_colours, draw_boxes
from densekit.errors import InputError
from densekit.files import atomic_path, write_detections, write_table
from densekit.images import read_image
from densekit.modules.predictor import Predictor
from densekit.sizing import Sizing
from densekit.sources import COUNTS_FILE, OVERLAYS
from densekit.suffixes import VIDEO_SUFFIXES
from densekit.video import Video, video_writer

_OVERLAY_SIZING = Sizing(long_side=4096)
_DRAWING_THREADS = 2


class Outcome(NamedTuple):
    images: int
    objects: int
    failures: list[str]


def predict_files(
    predictor: Predictor,
    files: dict[str, Path],
    out: Path,
    *,
    all_boxes: bool = False,
    coco: bool = False,
    overlays: bool = True,
) -> Outcome:
    """Images come first, then each video's frames as `NAME#1`, `NAME#2`..."""
    videos = {name: path for name, path in files.items() if path.suffix.lower() in VIDEO_SUFFIXES}
    images = {name: path for name, path in files.items() if name not in videos}
    drawn = out / OVERLAYS if overlays else None
    found, failures = _predict_images(predictor, images, drawn, all_boxes)
    for name, path in videos.items():
        try:
            found |= _predict_video(predictor, name, Video(path), drawn, all_boxes)
        except InputError as error:
            failures.append(str(error))
    if not found:
        return Outcome(0, 0, failures)

    batch, names = Detections.batch(list(found.values())), list(found)
    classes = list(predictor.class_names)
    # An earlier prediction's JSON would contradict the new tables.
    coco = coco or ((out / COUNTS_FILE).is_file() and (out / "detections.json").is_file())
    for file in ["detections.csv", *(["detections.json"] if coco else [])]:
        write_detections(out / file, DetectionSet(batch, names, classes))
    counts = predictor.model.merger.count_table(batch, names, classes)
    write_table(out / COUNTS_FILE, counts)
    return Outcome(len(names), sum(counts["count"]), failures)


def _predict_images(
    predictor: Predictor, files: dict[str, Path], drawn: Path | None, all_boxes: bool
) -> tuple[dict[str, Detections], list[str]]:
    found, failures, drawings = {}, [], []
    outcomes = predictor.stream(files.values(), all_boxes=all_boxes)
    names = tqdm(files, "Predicting", unit="image", disable=not files)
    with ThreadPoolExecutor(_DRAWING_THREADS) as pool:
        for name, outcome in zip(names, outcomes, strict=True):
            if isinstance(outcome, InputError):
                failures.append(str(outcome))
                continue
            found[name] = outcome
            if drawn:
                target = drawn / f"{name}.jpg"
                drawings.append(pool.submit(_write_overlay, files[name], outcome, target))
    # An overlay that can't be written must not cost the boxes.
    return found, failures + [str(error) for job in drawings if (error := job.exception())]


def _predict_video(
    predictor: Predictor, name: str, video: Video, drawn: Path | None, all_boxes: bool
) -> dict[str, Detections]:
    found, unanswered = {}, deque[np.ndarray]()

    def frames() -> Iterator[np.ndarray]:
        for frame in video:
            unanswered.append(frame)
            yield frame

    outcomes = predictor.stream(frames(), all_boxes=all_boxes, one_scene=True)
    with video_writer(drawn / f"{name}.mp4", video.rate) if drawn else nullcontext() as append:
        progress = tqdm(outcomes, name, video.expected_frames or None, unit="frame")
        for number, boxes in enumerate(progress, 1):
            if isinstance(boxes, InputError):
                raise boxes
            found[f"{name}#{number}"], frame = boxes, unanswered.popleft()
            if append:
                append(draw_boxes(frame, boxes.boxes, class_colours(boxes.labels)))
    return found


def _write_overlay(source: Path, found: Detections, target: Path) -> None:
    pixels, size = read_image(source, _OVERLAY_SIZING)
    boxes = found.boxes.numpy() * np.tile(np.divide(pixels.shape[1::-1], size), 2)
    with atomic_path(target) as temporary:
        picture = Image.fromarray(draw_boxes(pixels, boxes, class_colours(found.labels)))
        picture.save(temporary, quality=90, subsampling=0)
