"""A data folder as users have it: finding its label files, its images and its splits."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from densekit.errors import InputError
from densekit.files.annotations import Annotations, ImageRecord
from densekit.files.folders import find_files
from densekit.files.names import NameIndex, name_parts
from densekit.images import image_size
from densekit.suffixes import IMAGE_SUFFIXES

SPLITS = ("train", "val", "test")
# What Label Studio puts before the name of each image that it is given.
UPLOAD_PREFIX = r"[0-9a-f]{8}(?:-|__)"
ARCHIVE_SUFFIXES = (".7z", ".rar", ".tar", ".tar.gz", ".tgz", ".zip")

_LABEL_SUFFIXES = [
    ".csv",
    ".idl",
    ".json",
    ".labels",
    ".names",
    ".odgt",
    ".tsv",
    ".txt",
    ".xml",
    ".yaml",
    ".yml",
]
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation|set)?(?![a-z])")


def split_word(path: str) -> str | None:
    """The last split that a path mentions, as in `valid/` or `instances_train2017.json`."""
    words = _SPLIT_WORD.findall(path.lower())
    return words[-1] if words else None


class DataFolder:
    """Lists a folder once, for every reader that looks at it. It never writes."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser()
        if self.root.is_file() and self.root.name.lower().endswith(ARCHIVE_SUFFIXES):
            raise InputError(f"{root} is an archive. Unpack it, and give the folder that it makes.")
        if self.root.is_file():
            raise InputError(f"{root} is a file. Give the folder that holds the images and labels.")
        if not self.root.is_dir():
            raise InputError(f"The data folder {root} does not exist. Check the path.")
        self._files = find_files(self.root, [*IMAGE_SUFFIXES, *_LABEL_SUFFIXES])
        self._sizes: dict[Path, tuple[int, int]] = {}
        self._namesakes: dict[tuple[str, str | None], dict[Path, list[Path]]] = {}

    def files(self, pattern: str) -> list[Path]:
        """The files whose path within the folder ends in a regular expression, in any case."""
        ending = re.compile(f"(?:^|/)(?:{pattern})$", re.IGNORECASE)
        return [file for file, name in self._names.items() if ending.search(name)]

    @cached_property
    def images(self) -> list[Path]:
        return [file for file in self._files if file.suffix.lower() in IMAGE_SUFFIXES]

    def name_of(self, file: Path) -> str:
        """A file's path within the folder; for one outside, its whole path."""
        return self._names.get(file) or file.as_posix()

    def split_of(self, file: Path) -> str | None:
        """The split that a path mentions last. An image's own name doesn't count."""
        name = self.name_of(file)
        if file.suffix.lower() in IMAGE_SUFFIXES or file.suffix.lower() == ".xml":
            name = name.rpartition("/")[0]
        return split_word(name)

    def by_split(self, label_files: Iterable[Path]) -> dict[str, list[Path]]:
        """Label files by split. Those that name none are for training, unless others are."""
        named: dict[str | None, list[Path]] = {}
        for file in label_files:
            named.setdefault(self.split_of(file), []).append(file)
        named.setdefault("train", named.get(None, []))
        return {split: named[split] for split in SPLITS if named.get(split)}

    def read_splits(
        self, label_files: Iterable[Path], read: Callable[[Path], Annotations]
    ) -> dict[str, Annotations]:
        """Read label files that each describe many images, and join them by split."""

        def read_some(file: Path) -> Annotations:
            if not (annotations := read(file)).images:
                raise InputError(f"{file} lists no image. Export it again, or remove it.")
            return annotations

        files = self.by_split(label_files)
        return {split: Annotations.join(list(map(read_some, files[split]))) for split in files}

    def image_size(self, path: Path) -> tuple[int, int]:
        if path not in self._sizes:
            self._sizes[path] = image_size(path)
        return self._sizes[path]

    def locate(self, annotations: Annotations) -> Annotations:
        """Give each image the path of its file, where there is one."""
        images = [
            image._replace(path=image.path or self.find(image)) for image in annotations.images
        ]
        return replace(annotations, images=images)

    def find(self, image: ImageRecord) -> Path | None:
        """The file that a name means: the nearest to its labels, and never another split's."""
        key = image.name, self.split_of(image.source)
        if key not in self._namesakes:
            found = self._matches(image.name)
            beside = image.source.parent / image.name  # a path that leads out of the folder
            if not found and beside.suffix.lower() in IMAGE_SUFFIXES and beside.is_file():
                return beside
            found = self._open_to(found or self._by_file_name(image.name), *key)
            if len(found) < 2:
                return found[0] if found else None
            # Hundreds of videos may each have a 000001.jpg, so these are sorted out only once.
            self._namesakes[key] = _by_ancestor(found)
        below = self._namesakes[key]
        return _nearest(next(below[x] for x in image.source.parents if x in below), image)

    def _matches(self, name: str) -> list[Path]:
        return [self.images[position] for position in self._index.matches(name)]

    def _by_file_name(self, name: str) -> list[Path]:
        """For a path on the labeller's machine, and for a name that Label Studio added to."""
        *folders, file = name_parts(name)
        is_foreign = folders and re.match(r"/|\.\.|\w+:", name.replace("\\", "/"))
        if is_foreign and (found := self._matches(file)):
            return found
        upload = re.fullmatch(f"{UPLOAD_PREFIX}(.+)", file)
        return self._matches(upload[1]) if upload else []

    def _open_to(self, files: list[Path], name: str, split: str | None) -> list[Path]:
        """The files that a split's labels may mean."""
        if split is None:
            return files
        own = [file for file in files if self.split_of(file) == split]
        spelt_out = len(name_parts(name)) > 1 or split not in self._image_splits
        return own or [file for file in files if spelt_out or not self.split_of(file)]

    @cached_property
    def _names(self) -> dict[Path, str]:
        depth = len(self.root.parts)
        return {file: "/".join(file.parts[depth:]) for file in self._files}

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(map(self.name_of, self.images))

    @cached_property
    def _image_splits(self) -> set[str | None]:
        return set(map(self.split_of, self.images))


def _by_ancestor(files: list[Path]) -> dict[Path, list[Path]]:
    below: dict[Path, list[Path]] = {}
    for file in files:
        for folder in file.parents:
            below.setdefault(folder, []).append(file)
    return below


def _nearest(files: list[Path], image: ImageRecord) -> Path:
    def distance(file: Path) -> tuple[int, bool]:
        return len(file.parts), file.parent.name.lower() not in ("images", "jpegimages")

    first, *others = sorted(files, key=distance)
    if others and distance(others[0]) == distance(first):
        raise InputError(
            f"{image.source} names the image {image.name}, which could be {first} or "
            f"{others[0]}. Name its folder in the labels, or move one of them away."
        )
    return first
