"""Predicting on many files: decoding and drawing go on beside the network."""

from __future__ import annotations

import glob
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image
from tqdm import tqdm

from densekit.detections import Detections, DetectionSet
from densekit.drawing import class_colours, draw_boxes
from densekit.errors import InputError
from densekit.files import atomic_path, write_detections, write_table
from densekit.images import IMAGE_SUFFIXES, find_images, read_image
from densekit.modules.predictor import Predictor
from densekit.sizing import Sizing

Item = TypeVar("Item")
Result = TypeVar("Result")

_OVERLAYS = "overlays"
_OVERLAY_SIZING = Sizing(long_side=4096)
_FILES_AHEAD = 4


class Outcome(NamedTuple):
    images: int
    objects: int
    failures: list[str]


def find_sources(source: str, out: Path) -> dict[str, Path]:
    """The images by name: their paths below the folder that holds them all."""
    if Path(source).is_dir():
        paths, root = find_images(source), Path(source)
    else:
        matches = [source] if Path(source).is_file() else glob.glob(source, recursive=True)  # noqa: PTH207
        paths = sorted(
            Path(m).absolute() for m in matches if Path(m).suffix.lower() in IMAGE_SUFFIXES
        )
        root = Path(os.path.commonpath([os.path.normpath(path.parent) for path in paths] or ["."]))
    # An earlier prediction's overlays are no input, and no input may be drawn over.
    overlays = (out / _OVERLAYS).resolve()
    paths = [path for path in paths if not path.resolve().is_relative_to(overlays)]
    if not paths:
        raise InputError(
            f"There are no images at {source}. Give a file, a folder or a quoted glob, with "
            f"names that end in {', '.join(sorted(IMAGE_SUFFIXES))}."
        )
    return {Path(os.path.relpath(path, root)).as_posix(): path for path in paths}


def predict_files(
    predictor: Predictor,
    files: dict[str, Path],
    out: Path,
    *,
    all_boxes: bool = False,
    coco: bool = False,
    overlays: bool = True,
) -> Outcome:
    found: dict[str, Detections] = {}
    failures = []
    with ThreadPoolExecutor(2) as pool:
        decoded = _ahead(pool, lambda path: read_image(path, predictor.sizing), files.values())
        drawings: deque[Future[None]] = deque()
        for name, image in zip(tqdm(files, "Predicting", unit="image"), decoded, strict=True):
            try:
                merged = predictor.predict_resized(*image.result())
            except InputError as error:
                failures.append(str(error))
                continue
            assert merged.counted is not None
            found[name] = merged if all_boxes else merged[merged.counted]
            if overlays:
                target = out / _OVERLAYS / f"{name}.jpg"
                drawings.append(pool.submit(_write_overlay, files[name], found[name], target))
        for drawing in drawings:
            drawing.result()
    if not found:
        return Outcome(0, 0, failures)

    batch, names = Detections.batch(list(found.values())), list(found)
    classes = list(predictor.class_names)
    for file in ["detections.csv", *(["detections.json"] if coco else [])]:
        write_detections(out / file, DetectionSet(batch, names, classes))
    counts = predictor.merger.count_table(batch, names, classes)
    write_table(out / "counts.csv", counts)
    return Outcome(len(names), sum(counts["count"]), failures)


def _ahead(
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Future[Result]]:
    """Like `pool.map`, but it stays only a few items ahead, so that memory is bounded."""
    started: deque[Future[Result]] = deque()
    for item in items:
        started.append(pool.submit(work, item))
        if len(started) > _FILES_AHEAD:
            yield started.popleft()
    yield from started


def _write_overlay(source: Path, found: Detections, target: Path) -> None:
    pixels, size = read_image(source, _OVERLAY_SIZING)
    boxes = found.boxes.numpy() * np.tile(np.divide(pixels.shape[1::-1], size), 2)
    with atomic_path(target) as temporary:
        picture = Image.fromarray(draw_boxes(pixels, boxes, class_colours(found.labels)))
        picture.save(temporary, quality=90, subsampling=0)
