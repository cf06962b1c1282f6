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
from densekit.images import IMAGE_SUFFIXES, image_size

SPLITS = ("train", "val", "test")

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
        if self.root.is_file():
            raise InputError(f"{root} is a file. Give the folder that holds the images and labels.")
        if not self.root.is_dir():
            raise InputError(f"The data folder {root} does not exist. Check the path.")
        self._files = find_files(self.root, [*IMAGE_SUFFIXES, *_LABEL_SUFFIXES])
        self._sizes: dict[Path, tuple[int, int]] = {}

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
        found = [self.images[position] for position in self._index.matches(image.name)]
        if not found:
            beside = image.source.parent / image.name  # a path that leads out of the folder
            if beside.suffix.lower() in IMAGE_SUFFIXES and beside.is_file():
                return beside
            found = self._by_file_name(image)
        if split := self.split_of(image.source):
            has_own_images = split in self._image_splits
            own = [file for file in found if self.split_of(file) == split]
            spelt_out = len(name_parts(image.name)) > 1 or not has_own_images
            found = own or [file for file in found if spelt_out or not self.split_of(file)]
        if len(found) > 1:
            found = self._nearest(found, image)
        return found[0] if found else None

    def _by_file_name(self, image: ImageRecord) -> list[Path]:
        """For a path on the labeller's machine, whose folders were not exported with it."""
        *folders, file = name_parts(image.name)
        if not folders or not re.match(r"/|\.\.|\w+:", image.name.replace("\\", "/")):
            return []
        return [self.images[position] for position in self._index.matches(file)]

    def _nearest(self, files: list[Path], image: ImageRecord) -> list[Path]:
        def closeness(file: Path) -> tuple[int, int, bool]:
            shared = set(file.parents) & set(image.source.parents)
            in_images_folder = file.parent.name.lower() in ("images", "jpegimages")
            return len(shared), -len(file.parts), in_images_folder

        best = max(map(closeness, files))
        nearest = [file for file in files if closeness(file) == best]
        if len(nearest) > 1:
            raise InputError(
                f"{image.source} names the image {image.name}, which could be {nearest[0]} or "
                f"{nearest[1]}. Name its folder in the labels, or move one of them away."
            )
        return nearest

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
