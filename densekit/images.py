"""The one image decoder, shared by training, evaluation and prediction."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError

from densekit.errors import InputError
from densekit.sizing import Sizing
from densekit.suffixes import UNREADABLE_SUFFIXES

MAX_PIXELS = 400_000_000

Picture = Image.Image | np.ndarray | torch.Tensor

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "AVIF")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AS_IT_IS = Sizing()

# Pillow's own guard would refuse images that are well inside our limit, and warn before we do.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_image(path: str | Path, sizing: Sizing = _AS_IT_IS) -> tuple[np.ndarray, tuple[int, int]]:
    """Return (H, W, 3) uint8 RGB pixels, upright and resized, and the upright original size.

    Sizes are (width, height). The missing part of a truncated JPEG is grey.

    Raises:
        InputError: the file is missing, is no image, or holds more than `MAX_PIXELS`.
    """
    pixels, size = decode(path, sizing)
    return resize(pixels, sizing.resized(*size)), size


def decode(
    path: str | Path, sizing: Sizing = _AS_IT_IS, *, allow_truncated: bool = True
) -> tuple[np.ndarray, tuple[int, int]]:
    """`read_image` without its resize: a JPEG is shrunk only as far as that comes for free."""
    with _opened(path, finish_jpeg=allow_truncated) as image:
        size = _upright_size(image)
        image.draft("RGB", sizing.resized(*image.size))
        return as_rgb(image), size


def image_size(path: str | Path) -> tuple[int, int]:
    """The upright (width, height), from the header alone."""
    with _opened(path) as image:
        return _upright_size(image)


def exif_orientation(path: str | Path) -> int:
    """How the stored pixels are turned to stand upright, as EXIF numbers it. 1 is no turn."""
    with _opened(path) as image:
        return _orientation(image)


def is_truncated_jpeg(path: str | Path) -> bool:
    """Whether a JPEG stops before its last pixels."""
    data = Path(path).read_bytes()
    if not data.startswith(_JPEG_START) or data.endswith(_JPEG_END):
        return False
    try:  # a whole one may have more after its end, as a phone's motion photo has a video
        decode(path, Sizing(1 / 8), allow_truncated=False)
    except InputError:
        return True
    return False


def as_rgb(image: Image.Image) -> np.ndarray:
    """A Pillow image of any mode as upright (H, W, 3) uint8 RGB. Transparency is dropped."""
    if (turn := _TO_UPRIGHT.get(_orientation(image))) is not None:
        image = image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        return cv2.cvtColor(_to_eight_bits(np.asarray(image)), cv2.COLOR_GRAY2RGB)
    if image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns when a palette loses its alpha directly
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def as_array(image: Picture) -> np.ndarray:
    """An image in memory as (H, W, 3) uint8 RGB. It is a copy, which its owner can't change."""
    if isinstance(image, torch.Tensor) and image.ndim == 3:
        values = image.detach().cpu()
        if values.is_floating_point() and ((values >= 0) & (values <= 1)).all():
            values = (values * 255).round().byte()
        image = values.permute(1, 2, 0).squeeze(2).numpy() if values.dtype == torch.uint8 else image
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size:
        if image.shape[2:] == (3,):
            return image.copy()
        if image.ndim == 2 or image.shape[2:] == (4,):
            image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise InputError(
            "image must be a file, a Pillow image, an (H, W, 3) uint8 array, or a (3, H, W) tensor "
            "of uint8 or of floats from 0 to 1."
        )
    return as_rgb(image)


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height). An array that has this size already is returned as it is."""
    height, width = pixels.shape[:2]
    if (width, height) == size:
        return pixels
    # Bilinear sampling is several times faster, and skips no pixel until the image is halved.
    skips_pixels = width > 2 * size[0] or height > 2 * size[1]
    method = cv2.INTER_AREA if skips_pixels else cv2.INTER_LINEAR
    return cv2.resize(pixels, size, interpolation=method)


@contextmanager
def _opened(path: str | Path, *, finish_jpeg: bool = False) -> Iterator[Image.Image]:
    if (suffix := Path(path).suffix.lower()) in UNREADABLE_SUFFIXES:
        raise InputError(f"Can't read the image {path}: it is a {suffix} file. Convert it to JPEG.")
    too_large = f"it has more than {MAX_PIXELS // 10**6} megapixels. Cut it into parts"
    try:
        with Path(path).open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if finish_jpeg and image.format in ("JPEG", "MPO"):
                # An end marker makes libjpeg finish a truncated file. Pillow's switch for this
                # is global, and would also pass damaged files of every other format.
                file.seek(0)
                yield Image.open(io.BytesIO(file.read() + _JPEG_END))
            else:
                yield image
    except Image.DecompressionBombError:
        raise InputError(f"Can't read the image {path}: {too_large}.") from None
    except UnidentifiedImageError:
        raise InputError(
            f"Can't read the image {path}: it is damaged, or is not one of "
            f"{', '.join(_FORMATS)}. Replace or convert it."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Can't read the image {path}: {cause}. Replace the file.") from None


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":
        return 1  # Pillow has turned it already
    # PNG's own getexif() decodes the whole image to look behind the pixels.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    on_its_side = _orientation(image) in (5, 6, 7, 8)
    return (image.height, image.width) if on_its_side else image.size


def _to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale by the depth in use: a 12-bit camera's 16-bit file would otherwise be black."""
    is_float = values.dtype.kind == "f"
    widened_from_eight = not is_float and not (values % 257).any()
    levels = np.nan_to_num(values.astype(np.float32), posinf=0).clip(min=0)
    brightest = float(levels.max())
    if is_float and brightest <= 1:
        white = 1.0
    else:
        depths = (16,) if widened_from_eight else (8, 10, 12, 14, 16)
        white = next((2**bits - 1 for bits in depths if brightest < 2**bits), brightest)
    return cv2.convertScaleAbs(levels, alpha=255 / white)
