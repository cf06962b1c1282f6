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

# For each suffix, the function for detections and the one for truth.
_CSV_READERS = (csv_boxes.read_csv_detections, csv_boxes.read_csv_annotations)
_READERS = {
    ".csv": _CSV_READERS,
    ".tsv": _CSV_READERS,
    ".json": (coco.read_coco_detections, coco.read_coco_annotations),
    ".txt": (mot.read_mot_detections, mot.read_mot_annotations),
}
_WRITERS = {
    ".csv": (csv_boxes.write_csv_detections, csv_boxes.write_csv_truth),
    ".json": (coco.write_coco_detections, coco.write_coco_truth),
}


def read_detections(path: str | Path) -> DetectionSet:
    """Read CSV, COCO JSON or MOTChallenge text, gzipped or not. Any bad value is an InputError."""
    read, _ = _by_suffix(Path(path), _READERS)
    return read(Path(path))


def read_truth(path: str | Path) -> TruthSet:
    """Read labels in the same formats. A broken box is left out, and named in `notes`."""
    _, read = _by_suffix(Path(path), _READERS)
    labels = read(Path(path)).without_broken_boxes()
    return labels.with_problems(look_alike_classes(labels.class_names, Path(path))).truth_set()


def write_detections(path: str | Path, detections: DetectionSet) -> None:
    """Write CSV or COCO JSON, atomically. Only the JSON lists images that have no box."""
    write, _ = _by_suffix(Path(path), _WRITERS)
    write(Path(path), detections)


def write_truth(path: str | Path, truth: TruthSet) -> None:
    """Write CSV or COCO JSON, atomically. Both list the images that hold no object."""
    _, write = _by_suffix(Path(path), _WRITERS)
    write(Path(path), truth)


def _by_suffix(path: Path, handlers: Mapping[str, _Handler]) -> _Handler:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a box file.")
    if (suffix := content_suffix(path)) not in handlers:
        raise InputError(
            f"Can't tell the format of {path}. A box file's name ends in "
            f"{' or '.join(handlers)}, with .gz after it if it is compressed."
        )
    return handlers[suffix]
