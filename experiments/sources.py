"""Which files `densekit predict` reads, and what it calls them."""

import glob
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from densekit.errors import InputError
from densekit.files.folders import find_files
from densekit.images import IMAGE_SUFFIXES, PHOTO_SUFFIXES
from densekit.video import VIDEO_SUFFIXES

OVERLAYS, COUNTS_FILE = "overlays", "counts.csv"
# Photos that we can't read are taken too, so that they are named and not silently left out.
_SUFFIXES = PHOTO_SUFFIXES | VIDEO_SUFFIXES


def find_sources(sources: Sequence[str], out: Path) -> dict[str, Path]:
    """The images and videos by name: their paths below the folder that holds them all."""
    own_overlays = (out / OVERLAYS).resolve()

    @cache
    def holds_overlays(folder: Path) -> bool:
        """A prediction's overlays are no input, and no input may be drawn over."""
        if folder.name == OVERLAYS and folder.with_name(COUNTS_FILE).is_file():
            return True
        return folder == own_overlays or (folder != folder.parent and holds_overlays(folder.parent))

    paths, folders = [], []
    for source in sources:
        found = [path for path in _files_of(source) if not holds_overlays(path.resolve().parent)]
        if not found:
            raise InputError(
                f"There are no images at {source}. Give a file, a folder or a glob, with names "
                f"that end in {', '.join(sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))}."
            )
        paths += found
        folders += [Path(source)] if Path(source).is_dir() else [path.parent for path in found]
    root = os.path.commonpath([os.path.normpath(folder.absolute()) for folder in folders])
    return {Path(os.path.relpath(path, root)).as_posix(): path for path in paths}


def _files_of(source: str) -> list[Path]:
    if Path(source).is_dir():
        return find_files(Path(source), _SUFFIXES)
    matches = [source] if Path(source).is_file() else glob.glob(source, recursive=True)  # noqa: PTH207
    return sorted(Path(match) for match in matches if Path(match).suffix.lower() in _SUFFIXES)
