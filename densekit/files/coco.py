"""Boxes as COCO JSON: whole documents, and results lists that name no image."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch

from densekit.detections import Detections, DetectionSet, Truth, TruthSet
from densekit.errors import InputError
from densekit.files.annotations import (
    UNNAMED_CLASS,
    Annotations,
    ImageRecord,
    Problem,
    around_turned,
    class_name,
    corners_from_corner,
    corners_from_xywh,
    extent,
    is_inverted,
    number,
    stated_size,
)
from densekit.files.atomic import atomic_path
from densekit.files.folders import natural_order
from densekit.files.text import open_to_write, read_json

Entry = dict[str, Any]

# Our key in an annotation, for each optional column of Detections.
_KEYS = {"scores": "score", "soft_iou": "soft_iou", "counted": "counted", "embeddings": "embedding"}


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """JSON holds no cycles, and searching millions of new entries for some doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def read_coco_annotations(path: Path) -> Annotations:
    """Labelled boxes. `iscrowd` marks a region to ignore, and a polygon stands in for a box."""
    document = read_json(path)
    if not isinstance(document, dict) or "images" not in document:
        raise InputError(
            f"{path} lists no images, so it is not COCO labels. If it holds detections, give it as "
            "the detections; otherwise export the labels as COCO JSON."
        )
    with _expecting_coco(path):
        return _annotations(path, document)


@_without_garbage_collection()
def read_coco_detections(path: Path) -> DetectionSet:
    document = read_json(path)
    by_id = isinstance(document, list)
    with _expecting_coco(path):
        if by_id:
            document = _around_results(document)
        located, entries = _annotations(path, document), document["annotations"]
        if problems := located.problems:
            raise InputError(f"{problems[0]}. Correct the file.")
        columns = {"boxes": located.boxes, "scores": np.empty(0, dtype=np.float32)}
        for column, key in _KEYS.items():
            if entries and (key == "score" or key in entries[0]):
                dtype = bool if column == "counted" else np.float32
                columns[column] = np.array([entry[key] for entry in entries], dtype=dtype)
    for column, values in columns.items():
        if len(faulty := np.argwhere(~np.isfinite(values))):
            raise InputError(
                f"{path}, annotation {faulty[0, 0] + 1}: its {_KEYS.get(column, 'bbox')} is not "
                "made of finite numbers. Correct it."
            )
    if (inverted := is_inverted(located.boxes)).any():
        raise InputError(
            f"{path}, annotation {inverted.argmax() + 1}: its bbox has a negative size. Correct it."
        )
    columns |= {"labels": located.labels, "image_index": located.image_index}
    return DetectionSet(
        Detections(**{column: torch.from_numpy(values) for column, values in columns.items()}),
        [image.name for image in located.images],
        located.class_names if document.get("categories") else None,
        by_id,
    )


@_without_garbage_collection()
def write_coco_detections(path: Path, found: DetectionSet) -> None:
    """A results list if that is what was read, and otherwise a whole document."""
    present = found.detections.columns()
    extras = {key: present[column].tolist() for column, key in _KEYS.items() if column in present}
    if "counted" in extras:
        extras["counted"] = list(map(int, extras["counted"]))
    if found.by_id:
        image_ids, class_ids = _as_ids(found.image_names), _as_ids(found.class_names or ["1"])
        _write(path, _entries(found.detections, image_ids, class_ids, extras))
    else:
        _write(path, _document(found.detections, found, extras))


@_without_garbage_collection()
def write_coco_truth(path: Path, labelled: TruthSet) -> None:
    truth = labelled.truth
    extras = {
        "area": (truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(dim=1).tolist(),
        "iscrowd": truth.ignored.int().tolist(),
    }
    document = _document(truth, labelled, extras, labelled.image_ids, labelled.class_ids)
    for image, (width, height) in zip(document["images"], labelled.image_sizes or (), strict=False):
        image.update(width=width, height=height)
    _write(path, document)


@contextmanager
def _expecting_coco(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(
            f"{path}: an entry has no {error}, which COCO JSON needs. Add it."
        ) from None
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is not laid out as COCO JSON ({error}). Export it again."
        ) from None


def _annotations(path: Path, document: Entry) -> Annotations:
    entries = document.get("annotations") or []
    images = [
        ImageRecord(
            str(image["file_name"]),
            path,
            stated_size(image.get("width"), image.get("height")),
            id=_id(image["id"]),
        )
        for image in document["images"]
    ]
    for what, values in ("id", [x.id for x in images]), ("file_name", [x.name for x in images]):
        if repeated := [value for value, count in Counter(values).items() if count > 1]:
            raise InputError(f"{path}: two images have the {what} {repeated[0]}. Keep one of them.")
    index_of = {image.id: index for index, image in enumerate(images)}
    image_index = np.array([index_of.get(_id(x["image_id"]), -1) for x in entries], dtype=np.int64)
    category_ids = [_id(entry.get("category_id", 1)) for entry in entries]
    name_of = _class_names(document.get("categories") or [], set(category_ids))
    class_names = list(dict.fromkeys(name_of.values()))
    position = {name: label for label, name in enumerate(class_names)}
    label_of = {id_: position[name] for id_, name in name_of.items()}
    labels = np.array([label_of.get(id_, -1) for id_ in category_ids], dtype=np.int64)
    annotations = Annotations(
        images=images,
        class_names=class_names,
        class_ids={name: id_ for id_, name in name_of.items()},
        boxes=_with_rotations(_boxes(entries), entries),
        labels=labels,
        image_index=image_index,
        ignored=np.array([entry.get("iscrowd") in (1, "1") for entry in entries], dtype=bool),
        lines=np.arange(1, len(entries) + 1),
    )
    problems = [
        Problem(kind, path, row + 1, f"its {key} {entries[row].get(key)} is not listed in the file")
        for kind, key, indices in [
            ("unknown image", "image_id", image_index),
            ("unknown class", "category_id", labels),
        ]
        for row in np.flatnonzero(indices < 0).tolist()
    ]
    return annotations.of_boxes((image_index >= 0) & (labels >= 0)).with_problems(problems)


def _id(value: object) -> str:
    """Ids that have been through a tensor of floats are written 3.0, and mean 3."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _class_names(categories: list[Entry], used_ids: set[str]) -> dict[str, str]:
    """Each category id's name, without the empty parent category that Roboflow adds."""
    if not categories:
        ids = sorted(used_ids, key=natural_order)
        return {id_: id_ if len(ids) > 1 else UNNAMED_CLASS for id_ in ids}
    children = Counter(category.get("supercategory") for category in categories)
    return {
        _id(category["id"]): _category_name(category)
        for category in sorted(categories, key=lambda category: natural_order(_id(category["id"])))
        if _id(category["id"]) in used_ids
        or category.get("supercategory") != "none"
        or not children[category["name"]]
    }


def _category_name(category: Entry) -> str:
    return class_name(category["id"] if category["name"] in (None, "") else category["name"])


def _boxes(entries: list[Entry]) -> np.ndarray:
    try:
        xywh = np.array([entry["bbox"] for entry in entries], dtype=np.float64)
        return corners_from_xywh(xywh.reshape(len(entries), 4))
    except (KeyError, TypeError, ValueError):  # the same, entry by entry
        return np.array([_corners(entry) for entry in entries], dtype=np.float32)


def _with_rotations(boxes: np.ndarray, entries: list[Entry]) -> np.ndarray:
    """CVAT writes a turned rectangle as it lay before, with its angle among the attributes."""
    for row, entry in enumerate(entries):
        attributes = entry.get("attributes")
        if isinstance(attributes, dict) and not entry.get("segmentation"):
            boxes[row] = around_turned(boxes[row].tolist(), number(attributes.get("rotation")))
    return boxes


def _corners(entry: Entry) -> list[float]:
    bbox, polygons = entry.get("bbox"), entry.get("segmentation")
    if bbox:
        return corners_from_corner(bbox)
    points = [number(x) for part in polygons for x in part] if isinstance(polygons, list) else []
    return extent(points[::2], points[1::2])


def _around_results(results: list[Entry]) -> Entry:
    """A whole document, in which ids stand in for the names."""
    image_ids = dict.fromkeys(_id(result["image_id"]) for result in results)
    class_ids = {_id(result["category_id"]) for result in results if "category_id" in result}
    return {
        "images": [{"id": id_, "file_name": id_} for id_ in image_ids],
        "categories": [{"id": id_, "name": id_} for id_ in class_ids],
        "annotations": results,
    }


def _as_ids(names: Sequence[str]) -> list[int | str]:
    return [int(name) if name.isdecimal() and str(int(name)) == name else name for name in names]


def _entries(
    rows: Detections | Truth,
    image_ids: Sequence[int | str],
    class_ids: Sequence[int | str],
    extras: dict[str, Any],
) -> list[Entry]:
    corners = rows.boxes.cpu().double()  # so that x + width gives back the float32 corner
    columns = {
        "image_id": [image_ids[index] for index in rows.images.tolist()],
        "category_id": [class_ids[label] for label in rows.labels.tolist()],
        "bbox": torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2]], dim=1).tolist(),
        **extras,
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _document(
    rows: Detections | Truth,
    names: DetectionSet | TruthSet,
    extras: dict[str, Any],
    image_ids: list[str] | None = None,
    class_ids: list[str] | None = None,
) -> Entry:
    class_names = names.class_names or [UNNAMED_CLASS]
    images = _as_ids(image_ids) if image_ids else range(1, len(names.image_names) + 1)
    classes = _as_ids(class_ids) if class_ids else range(1, len(class_names) + 1)
    return {
        "images": [
            {"id": id_, "file_name": name}
            for id_, name in zip(images, names.image_names, strict=True)
        ],
        "categories": [
            {"id": id_, "name": name} for id_, name in zip(classes, class_names, strict=True)
        ],
        "annotations": _entries(rows, images, classes, {"id": range(1, len(rows) + 1), **extras}),
    }


def _write(path: Path, content: Entry | list[Entry]) -> None:
    with atomic_path(path) as temporary, open_to_write(temporary) as file:
        file.write(orjson.dumps(content))
