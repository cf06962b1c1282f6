"""Telling when two names mean one image, though one has more folders or another suffix."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from densekit.suffixes import IMAGE_SUFFIX_PATTERN

_IMAGE_SUFFIX = re.compile(rf"\.{IMAGE_SUFFIX_PATTERN}$")
_DEEPEST = 64  # the index grows with the square of a name's parts


def name_parts(name: str) -> tuple[str, ...]:
    """A name's folders and file, the same whichever system wrote its slashes, case and accents."""
    plain = unicodedata.normalize("NFC", name).strip().casefold().replace("\\", "/")
    return tuple(part for part in plain.split("/") if part not in ("", ".", "..")) or ("",)


def has_image_suffix(name: str) -> bool:
    return _IMAGE_SUFFIX.search(name.strip().lower()) is not None


class NameIndex:
    """Finds names in a list by their endings."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._whole: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._endings: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._files: list[str] = []
        for position, name in enumerate(names):
            parts, file = _split(name)
            self._files.append(file)
            self._exact[name].append(position)
            self._whole[parts].append(position)
            for start in range(len(parts)):
                self._endings[parts[start:]].append(position)

    def matches(self, name: str) -> list[int]:
        """Positions of the names that equal this one, or else end it or end in it.

        `a/1.jpg` matches `1.jpg` and `data/a/1.jpg`, but not `b/1.jpg`. The suffix only decides
        between several matches.
        """
        if name in self._exact:
            return self._exact[name]
        parts, file = _split(name)
        shorter = (self._whole.get(parts[start:]) for start in range(1, len(parts)))
        found = (
            self._whole.get(parts) or self._endings.get(parts) or next(filter(None, shorter), [])
        )
        return [position for position in found if self._files[position] == file] or found


def _split(name: str) -> tuple[tuple[str, ...], str]:
    """A name's parts without the suffix, and its file name with it."""
    *folders, file = name_parts(name)[-_DEEPEST:]
    return (*folders, _IMAGE_SUFFIX.sub("", file)), file
