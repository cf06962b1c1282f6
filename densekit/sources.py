"""Which files a prediction reads, and what it calls them."""

import glob
import os
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from densekit.errors import InputError
from densekit.files.folders import find_files
from densekit.suffixes import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, VIDEO_SUFFIXES

OVERLAYS, COUNTS_FILE = "overlays", "counts.csv"
# Photos that we can't read are taken too, so that they are named and not silently left out.
_PHOTO_SUFFIXES = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES


def find_sources(sources: Sequence[str], out: Path) -> dict[str, Path]:
    """The images and videos by name: their paths below the folder that holds them all."""
    own_overlays = (out / OVERLAYS).resolve()  # no input may be drawn over
    paths, folders = [], []
    for source in sources:
        found = _files_of(source, _PHOTO_SUFFIXES | VIDEO_SUFFIXES)
        found = [path for path in found if not path.resolve().is_relative_to(own_overlays)]
        # A shell's `photos/*` also names notes and empty folders, which are passed over.
        if not found and not Path(source).exists():
            raise _no_images(source)
        paths += found
        if found and Path(source).is_dir():
            folders.append(Path(source))
        else:
            folders += [path.parent for path in found]
    if not paths:
        raise _no_images(sources[0])
    root = os.path.commonpath([os.path.normpath(folder.absolute()) for folder in folders])
    return {Path(os.path.relpath(path, root)).as_posix(): path for path in paths}


def find_photos(folder: str | Path) -> list[Path]:
    return _files_of(str(folder), _PHOTO_SUFFIXES)


def _no_images(source: str) -> InputError:
    return InputError(
        f"There are no images at {source}. Give a file, a folder or a glob, with names that end "
        f"in {', '.join(sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))}."
    )


def _files_of(source: str, suffixes: Collection[str]) -> list[Path]:
    """Of a folder, a file or a glob, without any earlier prediction's overlays."""

    @cache
    def in_overlays(folder: Path) -> bool:
        if folder.name == OVERLAYS and folder.with_name(COUNTS_FILE).is_file():
            return True
        return folder != folder.parent and in_overlays(folder.parent)

    if Path(source).is_dir():
        paths = find_files(Path(source), suffixes)
    else:
        matches = [source] if Path(source).is_file() else glob.glob(source, recursive=True)  # noqa: PTH207
        paths = sorted(Path(match) for match in matches if Path(match).suffix.lower() in suffixes)
    return [path for path in paths if not in_overlays(path.absolute().parent)]
