"""Files as text and JSON, with failures that name the file."""

import codecs
import gzip
import json
import zlib
from pathlib import Path
from typing import IO, Any, cast

from bs4.dammit import UnicodeDammit

from densekit.errors import InputError

MAX_FILE_BYTES = 2_000_000_000


def content_suffix(path: Path) -> str:
    """The lower-case suffix that tells the format: `.csv` for `boxes.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path) -> str:
    """The text of a file, gzipped or not, in UTF-8, UTF-16 with its mark, or Windows-1252."""
    if not (data := _read_bytes(path)).removeprefix(codecs.BOM_UTF8):
        return ""  # the decoder would take an empty result for a failure, and log it
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON "
            f"({error.msg}). Correct it, or export the file again."
        ) from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a box file.") from None


def open_to_write(path: Path) -> IO[bytes]:
    if _is_gzipped(path):
        # Level 1 is several times faster than the default, for files about a tenth larger.
        return cast(IO[bytes], gzip.open(path, "wb", compresslevel=1))
    return path.open("wb")


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _read_bytes(path: Path) -> bytes:
    try:
        _check_size(path, path.stat().st_size)
        if not _is_gzipped(path):
            return path.read_bytes()
        with gzip.open(path) as file:
            blocks, size = [], 0
            while block := file.read(1 << 24):
                blocks.append(block)
                size += len(block)
                _check_size(path, size)
            return b"".join(blocks)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Can't read {path}: {cause}. Check the file, or copy it again.") from None


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} holds more than {MAX_FILE_BYTES / 1e9:g} GB of text, the limit for one file. "
            "Split it by image."
        )
