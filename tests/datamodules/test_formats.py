"""One contract for every format, then what is particular to each benchmark."""

import shutil

import numpy as np
import pytest
import torch

from densekit.datamodules import MotDataModule
from densekit.datamodules.check import check
from densekit.datamodules.recognise import FORMATS, recognise
from densekit.errors import InputError
from densekit.images import read_image
from tests.datamodules import formats


def snapshot(root):
    return {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}


def test_every_format_has_a_sample():
    assert {x.format_name for x in FORMATS} == {name for name, _ in formats.LAYOUTS.values()}


@pytest.mark.parametrize("layout", formats.LAYOUTS)
def test_each_box_is_read_onto_its_own_image(layout, root, load):
    format_name, write = formats.LAYOUTS[layout]
    expected = write(root)
    before = snapshot(root)
    datamodule = load()

    assert datamodule.format_name == format_name
    assert list(datamodule.labelled) == list(expected)
    for split, part in datamodule.labelled.items():
        unmatched = list(expected[split])
        for index, image in enumerate(part.images):
            pixels = read_image(image.path)[0].astype(int)
            nearest = np.argmin([np.abs(shot.pixels - pixels).mean() for shot in unmatched])
            boxes = part.boxes[(part.image_index == index) & ~part.ignored]
            wanted = np.reshape(unmatched.pop(nearest).boxes, (-1, 4))
            np.testing.assert_allclose(boxes, wanted, atol=1e-3)
        assert not unmatched
    assert {problem.kind for problem in check(datamodule).problems} <= {"unlabelled image"}
    assert list(datamodule.splits) == (
        ["train", "val", "test"] if "train" in expected else ["test"]
    )
    assert snapshot(root) == before


@pytest.mark.parametrize("layout", formats.EXPORTS)
def test_the_same_labels_give_the_same_records_in_every_export(layout, root, load):
    formats.EXPORTS[layout][1](root)
    datamodule = load()
    records = {
        split.paths[index].name: [datamodule.class_names[x] for x in split.truth_of(index).labels]
        for split in datamodule.splits.values()
        for index in range(len(split))
    }
    assert datamodule.class_names == formats.CLASSES
    assert records == {
        f"{shot.stem}.jpg": [name for *_, name in shot.objects]
        for chosen in formats.own_photos().values()
        for shot in chosen
    }


@pytest.mark.parametrize("layout", formats.LAYOUTS)
def test_labels_saved_on_windows_read_the_same(layout, root, load):
    formats.LAYOUTS[layout][1](root)
    clean = load().labelled
    for path in root.rglob("*"):
        if path.is_file() and path.suffix not in (".jpg", ".png"):
            text = path.read_text(encoding="utf-8") + "\n\n"
            path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    for split, part in load().labelled.items():
        assert part.images == clean[split].images
        np.testing.assert_array_equal(part.boxes, clean[split].boxes)


@pytest.mark.parametrize(("layout", "ignored"), [("mot15", 2), ("mot17", 1), ("crowdhuman", 22)])
def test_regions_to_ignore_are_marked(layout, ignored, root, load):
    formats.LAYOUTS[layout][1](root)
    assert sum(int(split.truth.ignored.sum()) for split in load().splits.values()) == ignored


@pytest.mark.parametrize(("sequence", "ignored"), [("MOT16-02", 0), ("MOT20-01", 1)])
def test_only_mot20_ignores_class_six(sequence, ignored, root, load):
    formats.write_mot_sequence(root / sequence, "1,1,1", ["1,9,5,40,30,20,0,6,1"])
    train = load().splits["train"].truth
    assert (len(train), train.ignored.sum()) == (20 + ignored, ignored)


def test_mot_can_ignore_people_who_are_hardly_visible(root, load):
    formats.write_mot_sequence(root / "MOT17-02", "1,1,0.5", ["1,9,5,40,30,20,1,1,0.49"])
    assert load().splits["train"].truth.ignored.sum() == 0
    assert load(min_visibility=0.5).splits["train"].truth.ignored.sum() == 1


@pytest.mark.parametrize("ending", ["1, 1, 0.8", "1,1,", "1,1,1,,", "1,3,7,0", "1,-1,-1,-1", "1"])
def test_mot_rows_end_in_a_class_or_in_world_coordinates(ending, root, load):
    formats.write_mot_sequence(root / "street", ending)
    assert len(load().splits["train"].truth) == 20


def test_a_mot_frame_without_rows_is_an_empty_image(root, load):
    formats.write_mot_sequence(root / "KITTI-17", "1,-1,-1,-1")
    formats.photo("000011", 0).save(root / "KITTI-17" / "img1")
    test = load().splits["test"]
    assert test.image_names[-1] == "KITTI-17/img1/000011.jpg"
    assert len(test.truth_of(len(test) - 1)) == 0


def test_carpk_validates_on_a_whole_flight(root, load):
    formats.write_carpk(root)
    flights = {name: {x[:12] for x in split.image_names} for name, split in load().splits.items()}
    assert len(flights["val"]) == 1
    assert not flights["val"] & flights["train"]


def test_both_car_parks_in_one_folder_ask_for_a_choice(root, load):
    formats.write_carpk(root)
    formats.write_pucpr(root)
    with pytest.raises(InputError, match=r"CARPK_devkit.* or .*PUCPR"):
        _ = load().splits


def test_pets_passes_over_sequences_whose_frames_were_not_downloaded(root, load):
    formats.write_pets(root)
    shutil.rmtree(root / "Crowd_PETS09/S2/L3")
    assert list(load().labelled) == ["train", "test"]


def test_crowdhuman_offers_the_visible_box(root, load):
    formats.write_crowdhuman(root)
    truth = load(box="vbox").splits["test"].truth
    assert torch.all(truth.boxes[:, 3] - truth.boxes[:, 1] == 8)


def test_training_on_one_data_set_and_testing_on_another(tmp_path):
    formats.write_mot15(tmp_path / "mot")
    crossing = formats.write_tud_crossing(tmp_path / "tud")["test"]
    splits = MotDataModule(root=str(tmp_path / "mot"), test_root=str(tmp_path / "tud")).splits
    assert splits["test"].image_names == [f"{shot.stem}.png" for shot in crossing]
    assert (len(splits["train"]), len(splits["val"])) == (10, 2)


def test_a_test_set_with_other_classes_is_refused(tmp_path):
    formats.write_mot15(tmp_path / "mot")
    formats.write_coco(tmp_path / "shop")
    with pytest.raises(InputError, match="lacks: bottle, crème"):
        _ = MotDataModule(root=str(tmp_path / "mot"), test_root=str(tmp_path / "shop")).splits


def test_a_test_only_data_set_says_how_to_use_it(root, load):
    formats.write_tud_crossing(root)
    assert sum(len(batch.image_ids) for batch in load().test_dataloader()) == 4
    with pytest.raises(InputError, match=r"no train split.*test_root"):
        load().train_dataloader()


def test_folders_without_labels_are_explained(root):
    with pytest.raises(InputError, match="does not exist"):
        recognise(root)
    formats.photo("a").save(root)
    with pytest.raises(InputError, match=r"1 images, and no labels.*coco.*yolo"):
        recognise(root)
    with pytest.raises(InputError, match="is a file"):
        recognise(root / "a.jpg")


def test_an_iphones_photos_are_not_called_missing(root, load):
    for name in ("a.HEIC", "a.txt"):
        formats.write(root / name, ["0 0.5 0.5 0.2 0.2"])
    with pytest.raises(InputError, match=r"a\.HEIC\. Convert them"):
        recognise(root)
    formats.write(root / "labels.csv", ["image_name,x1,y1,x2,y2", "a.HEIC,1,1,9,9"])
    with pytest.raises(InputError, match=r"a\.HEIC can't be read\. Convert it"):
        _ = load().splits


def test_an_export_that_is_still_packed_is_explained(root):
    archive = root / "Shelves.v2i.coco.ZIP"
    formats.write(archive, ["PK"])
    for given in (archive, root):
        with pytest.raises(InputError, match=r"ZIP is an archive\. Unpack|Unpack .*ZIP first"):
            recognise(given)


@pytest.mark.parametrize(
    ("folder", "counts"),
    [
        ("nuclei", [(140, 10356, 0), (56, 3806, 0), (83, 6079, 0)]),
        ("pets", [(180, 2544, 0), (30, 923, 0), (53, 1521, 0)]),
        ("pets/images", [(100, 586, 0), (163, 4402, 0)]),
        ("MOT15", [(396, 2295, 63)]),
        ("MOT16", [(4, 82, 49)]),
        ("tud-crossing-sequence", [(41, 206, 0)]),
    ],
)
def test_real_data_has_its_known_counts(folder, counts, real_data):
    parts = recognise(real_data / folder)(root=str(real_data / folder)).labelled.values()
    found = [(len(part.images), (~part.ignored).sum(), part.ignored.sum()) for part in parts]
    assert (found if len(counts) > 1 else [tuple(np.sum(found, axis=0))]) == counts
