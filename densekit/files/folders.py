"""Listing the files under a folder."""

import os
import re
from collections.abc import Collection
from pathlib import Path


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Every file under a folder with one of these lower-case suffixes, in natural order.

    Links are followed, except back to a folder that contains them. Hidden files and archivers'
    leftovers are skipped.
    """
    endings = tuple(suffixes)
    found: list[Path] = []

    def visit(current: Path, ancestors: frozenset[Path]) -> None:
        real = current.resolve()
        if real in ancestors or not os.access(current, os.R_OK):
            return
        with os.scandir(current) as entries:
            listed = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
        wanted = [
            entry for entry in listed if entry.is_dir() or entry.name.lower().endswith(endings)
        ]
        for entry in sorted(wanted, key=lambda entry: natural_order(entry.name)):
            if entry.is_dir():
                visit(current / entry.name, ancestors | {real})
            else:
                found.append(current / entry.name)

    if folder.is_dir():
        visit(folder, frozenset(folder.resolve().parents))
    return found


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts `frame9` before `frame10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name
