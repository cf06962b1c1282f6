"""Choosing a box file's reader or writer by its suffix."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from densekit.detections import DetectionSet, TruthSet
from densekit.errors import InputError
from densekit.files import coco, csv_boxes, mot
from densekit.files.annotations import look_alike_classes
from densekit.files.text import content_suffix

_Handler = TypeVar("_Handler")


def read_detections(path: str | Path) -> DetectionSet:
    """Read CSV, COCO JSON or MOTChallenge text, gzipped or not. Any bad value is an InputError."""
    readers = {
        ".csv": csv_boxes.read_csv_detections,
        ".tsv": csv_boxes.read_csv_detections,
        ".json": coco.read_coco_detections,
        ".txt": mot.read_mot_detections,
    }
    return _by_suffix(Path(path), readers)(Path(path))


def read_truth(path: str | Path) -> TruthSet:
    """Read labels in the same formats. A broken box is left out, and named in `notes`."""
    readers = {
        ".csv": csv_boxes.read_csv_annotations,
        ".tsv": csv_boxes.read_csv_annotations,
        ".json": coco.read_coco_annotations,
        ".txt": mot.read_mot_annotations,
    }
    labels = _by_suffix(Path(path), readers)(Path(path)).without_broken_boxes()
    return labels.with_problems(look_alike_classes(labels.class_names, Path(path))).truth_set()


def write_detections(path: str | Path, detections: DetectionSet) -> None:
    """Write CSV or COCO JSON, atomically. Only the JSON lists images that have no box."""
    writers = {".csv": csv_boxes.write_csv_detections, ".json": coco.write_coco_detections}
    _by_suffix(Path(path), writers)(Path(path), detections)


def write_truth(path: str | Path, truth: TruthSet) -> None:
    """Write CSV or COCO JSON, atomically. Both list the images that hold no object."""
    writers = {".csv": csv_boxes.write_csv_truth, ".json": coco.write_coco_truth}
    _by_suffix(Path(path), writers)(Path(path), truth)


def _by_suffix(path: Path, handlers: Mapping[str, _Handler]) -> _Handler:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a box file.")
    if (suffix := content_suffix(path)) not in handlers:
        raise InputError(
            f"Can't tell the format of {path}. A box file's name ends in "
            f"{' or '.join(handlers)}, with .gz after it if it is compressed."
        )
    return handlers[suffix]
