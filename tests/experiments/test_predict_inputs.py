"""`predict` on folders as people have them, with the stored model."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import densekit as library

STORED = Path(__file__).parents[1] / "stored" / "version-1"
PHOTO, OTHER_PHOTO = sorted((STORED / "data/images/test").iterdir())


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(PHOTO, tmp_path / "in/a.jpg")
    return tmp_path / "in"


def counted_names(out):
    return pd.read_csv(out / "counts.csv")["image_name"].unique().tolist()


def test_no_photo_is_left_out_without_a_word(densekit, photos, tmp_path):
    shutil.copy(PHOTO, photos / "b.jfif")
    Image.open(PHOTO).save(photos / "c.avif")
    (photos / "motion.jpg").write_bytes(PHOTO.read_bytes() + b"a video \xff\xda follows")
    (photos / "half.jpg").write_bytes(PHOTO.read_bytes()[: PHOTO.stat().st_size // 2])
    (photos / "phone.HEIC").write_bytes(b"ftypheic")
    Image.open(PHOTO).save(photos / "raw.dng", "TIFF")

    result = densekit("predict", STORED, photos, "--out", tmp_path / "out", fails=True)

    assert counted_names(tmp_path / "out") == ["a.jpg", "b.jfif", "c.avif", "motion.jpg"]
    assert all(name in result.stderr for name in ("half.jpg", "phone.HEIC", "raw.dng"))


def test_the_overlays_of_another_prediction_are_not_counted(densekit, photos):
    for day in "monday", "tuesday":
        densekit("predict", STORED, photos, "--out", photos / day)
    assert counted_names(photos / "tuesday") == ["a.jpg"]
    assert library.load(STORED, "cpu").predict_all(photos).image_names == [str(photos / "a.jpg")]


def test_a_second_prediction_leaves_no_stale_json(densekit, tmp_path):
    densekit("predict", STORED, PHOTO, "--out", tmp_path, "--coco")
    densekit("predict", STORED, OTHER_PHOTO, "--out", tmp_path)
    assert library.read_detections(tmp_path / "detections.json").image_names == [OTHER_PHOTO.name]


def test_several_sources_are_named_below_their_common_folder(densekit, photos, tmp_path):
    shutil.copy(OTHER_PHOTO, tmp_path / "b.jpg")
    densekit("predict", STORED, photos, tmp_path / "b.jpg", "--out", tmp_path / "out")
    assert counted_names(tmp_path / "out") == ["in/a.jpg", "b.jpg"]


def test_a_shells_glob_may_name_other_files_but_a_mistyped_source_is_refused(densekit, photos):
    (photos / "notes.txt").touch()
    for _ in range(2):  # the second time, it also names the first one's output
        densekit("predict", STORED, *photos.iterdir(), "--out", photos / "out")
    assert counted_names(photos / "out") == ["a.jpg"]
    for sources in [photos, photos / "typo"], [photos / "notes.txt"]:
        result = densekit("predict", STORED, *sources, "--out", photos / "out", fails=True)
        assert f"no images at {sources[-1]}" in result.stderr


def test_an_out_that_looks_like_a_table_is_refused(densekit, tmp_path):
    result = densekit("predict", STORED, PHOTO, "--out", tmp_path / "counts.csv", fails=True)
    assert "folder" in result.stderr
    assert not any(tmp_path.iterdir())


def test_weights_that_end_in_zeros_are_refused(tmp_path):
    weights = shutil.copytree(STORED / "model", tmp_path / "model") / "detector.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000] + bytes(1000))
    with pytest.raises(library.InputError, match="is damaged"):
        library.load(tmp_path / "model")
