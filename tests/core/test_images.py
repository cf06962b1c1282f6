import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile, ImageOps

from densekit.errors import InputError
from densekit.files.folders import find_files
from densekit.images import (
    as_rgb,
    image_size,
    is_truncated_jpeg,
    read_image,
    resize,
)
from densekit.sizing import Sizing
from densekit.suffixes import IMAGE_SUFFIXES


@pytest.fixture
def picture():
    y, x = np.mgrid[:120, :200]
    return Image.fromarray(np.dstack([x, 2 * y, 255 - x]).astype(np.uint8))


def difference(a, b):
    return np.abs(np.asarray(a, dtype=float) - np.asarray(b, dtype=float)).mean()


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".webp", ".tif", ".avif"])
@pytest.mark.parametrize("orientation", range(9))
def test_images_stand_upright(suffix, orientation, picture, tmp_path):
    path = tmp_path / f"un café{suffix}"
    exif = picture.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(picture)
    picture.save(path, exif=exif)

    pixels, size = read_image(path)
    assert size == image_size(path) == upright.size
    assert difference(pixels, upright) < 3
    assert difference(as_rgb(Image.open(path)), upright) < 3
    small, _ = read_image(path, Sizing(scale=0.25))
    assert difference(small, upright.reduce(4)) < 3


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", ".jpg"),
        ("LA", ".png"),
        ("RGBA", ".png"),
        ("P", ".png"),
        ("1", ".bmp"),
        ("CMYK", ".jpg"),
    ],
)
def test_every_mode_becomes_rgb(mode, suffix, picture, tmp_path):
    picture.convert(mode).save(path := tmp_path / f"a{suffix}")
    pixels, _ = read_image(path)
    assert (pixels.shape, pixels.dtype) == ((120, 200, 3), np.uint8)
    assert difference(pixels, picture.convert(mode).convert("RGB")) < 2


@pytest.mark.parametrize(
    ("factor", "dtype", "suffix"),
    [(257, "u2", ".png"), (256, "u2", ".tif"), (16, "u2", ".png"), (1 / 255, "f4", ".tif")],
)
def test_deep_images_are_scaled_not_clipped(factor, dtype, suffix, picture, tmp_path):
    grey = np.asarray(picture)[..., 2]
    Image.fromarray((grey.astype(float) * factor).astype(dtype)).save(
        path := tmp_path / f"a{suffix}"
    )
    assert difference(read_image(path)[0][..., 1], grey) < 1


@pytest.mark.parametrize("progressive", [False, True])
def test_a_truncated_jpeg_loads_and_is_left_as_it_is(progressive, picture, tmp_path):
    picture.save(path := tmp_path / "a.jpg", progressive=progressive)
    assert not is_truncated_jpeg(path)
    path.write_bytes(cut := path.read_bytes()[:-400])
    assert difference(read_image(path)[0][:32], np.asarray(picture)[:32]) < 4
    assert is_truncated_jpeg(path)
    assert path.read_bytes() == cut
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


def test_unreadable_files_are_named(picture, tmp_path):
    picture.save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:200])
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "empty.jpg").touch()
    for name in "cut.png", "page.jpg", "empty.jpg", "missing.jpg":
        with pytest.raises(InputError, match=name):
            read_image(tmp_path / name)


def test_the_pixel_limit_is_judged_from_the_header(picture, tmp_path, recwarn):
    picture.save(path := tmp_path / "a.png")

    def claim_side(side):
        data = path.read_bytes()
        header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
        path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])

    claim_side(20_000)
    assert image_size(path) == (20_000, 20_000)
    assert not recwarn
    for side in 20_001, 100_000:
        claim_side(side)
        with pytest.raises(InputError, match="more than 400 megapixels"):
            read_image(path)


def test_shrinking_averages_fine_detail():
    stripes = np.zeros((90, 90, 3), dtype=np.uint8)
    stripes[:, ::3] = 255
    assert (resize(stripes, (30, 10)) == 85).all()


def test_finding_images(tmp_path):
    for name in (
        "b/10.jpg",
        "b/9.PNG",
        "a.tif",
        "b/._9.PNG",
        ".git/c.jpg",
        "__MACOSX/a.jpg",
        "a.txt",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/up").symlink_to(tmp_path)
    assert find_files(tmp_path, IMAGE_SUFFIXES) == [
        tmp_path / x for x in ("a.tif", "b/9.PNG", "b/10.jpg")
    ]
