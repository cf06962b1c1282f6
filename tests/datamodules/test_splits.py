"""Making splits, and finding the one that a box file belongs to."""

import json

import pytest

from densekit.datamodules.recognise import truth_for
from densekit.errors import InputError
from densekit.files import align, read_detections
from tests.datamodules import formats


def write_unsplit(root, chosen):
    for shot in chosen:
        shot.save(root)
    formats.write(root / "labels.json", [json.dumps(formats.coco_document(chosen))])


def names_by_split(datamodule):
    return {name: set(split.image_names) for name, split in datamodule.splits.items()}


def test_each_video_gives_up_its_end(root, load):
    write_unsplit(root, formats.photos("north{}", 20) + formats.photos("south{}", 20))
    frames = {"train": range(14), "val": range(14, 17), "test": range(17, 20)}
    assert names_by_split(load()) == {
        split: {f"{video}{n}.jpg" for video in ("north", "south") for n in numbers}
        for split, numbers in frames.items()
    }


def test_the_split_does_not_depend_on_the_order_of_the_labels(root, load):
    chosen = formats.photos("a{}", 5) + [formats.photo(x) for x in "bcdefghij"]
    write_unsplit(root, chosen)
    first = names_by_split(load())
    write_unsplit(root, chosen[::-1])
    assert names_by_split(load()) == first
    assert sum(map(len, first.values())) == len(set.union(*first.values())) == 14


def test_copies_of_a_photo_stay_in_one_split(root, load):
    augmented = [formats.photo(f"{x}_jpg.rf.{copy}f3a") for x in "abcdefg" for copy in range(3)]
    renamed = [formats.photo(x)._replace(stem=stem) for x in "hijk" for stem in (x, f"{x} copy")]
    write_unsplit(root, augmented + renamed)
    photos = [{name[0] for name in names} for names in names_by_split(load()).values()]
    assert len(photos) == 3
    assert sum(map(len, photos)) == 11


@pytest.mark.parametrize(
    ("readme", "trained_on"),
    [
        ("No image augmentation techniques were applied.", {"other", "frame2"}),
        ("The following augmentation was applied to create 2 versions", {"other", "frame2"}),
        ("The following augmentation was applied to create 3 versions", {"frame2"}),
        (None, {"frame2"}),
    ],
)
def test_roboflow_namesakes_are_not_always_one_photo(readme, trained_on, root, load):
    scored = formats.photo("frame1_jpg.rf.scored")
    mirrored = formats.Photo(
        "frame1_jpg.rf.mirrored",
        scored.pixels[:, ::-1],
        [(96 - x2, y1, 96 - x1, y2, name) for x1, y1, x2, y2, name in scored.objects],
    )
    train = [mirrored, *map(formats.photo, ["frame1_jpg.rf.other", "frame2_jpg.rf.frame2"])]
    write_unsplit(root / "train", train)
    write_unsplit(root / "valid", [scored])
    if readme:
        formats.write(root / "README.roboflow.txt", [readme])
    assert {name.split(".")[2] for name in names_by_split(load(holdout=0))["train"]} == trained_on


def test_too_few_images_to_split(root, load):
    write_unsplit(root, formats.photos("{}", 1))
    with pytest.raises(InputError, match="at least three labelled images"):
        load().val_dataloader()


def test_truth_is_the_whole_split_that_holds_the_images(root, load):
    formats.write_yolo(root)
    val = load().splits["val"].image_names
    assert truth_for(root, val[:1]).image_names == val
    assert truth_for(root, [f"/elsewhere/valid/images/{val[0]}"]).image_names == val


def test_truth_from_an_unsplit_folder(root, load):
    write_unsplit(root, formats.photos("{}", 20))
    splits = load().splits
    assert truth_for(root, splits["test"].image_names[1:]).image_names == splits["test"].image_names
    assert len(truth_for(root, [f"{n}.jpg" for n in range(1, 20)]).image_names) == 20


def test_truth_for_one_mot_sequence(root):
    formats.write_mot15(root)
    detections = read_detections(root / "train/TUD-Campus/det/det.txt")
    aligned = align(detections, truth_for(root, detections.image_names))
    assert aligned.notes == []
    assert aligned.detections.boxes.tolist() == aligned.truth.boxes[~aligned.truth.ignored].tolist()


def test_names_that_two_splits_share_are_not_guessed(root):
    for split in "train", "val":
        write_unsplit(root / split, formats.photos("{}", 3))
    with pytest.raises(InputError, match="train and val splits"):
        truth_for(root, ["0.jpg"])
    assert len(truth_for(root / "val", ["0.jpg"]).image_names) == 3
