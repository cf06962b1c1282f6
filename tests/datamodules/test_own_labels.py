"""Users' folders as they really are."""

import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from densekit.datamodules.check import check
from densekit.errors import InputError
from densekit.images import read_image
from tests.datamodules import formats


def edit_coco(root, split, change):
    path = root / split / "_annotations.coco.json"
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def problems(datamodule):
    return [(x.kind, x.file.name, x.line) for x in check(datamodule).problems]


def test_one_bad_box_costs_only_that_box(root, load):
    formats.write_csv(root)
    name = "étagère tr 0.jpg"
    bad = ["5,5,5,20", "5,5,n/a,20", "200,5,220,20", "5,5", "1,1,9,9", "1,1,9,9", "90,5,120,20"]
    with (root / "train/_annotations.csv").open("a", encoding="utf-8") as file:
        file.writelines(f"{name},96,64,bottle,{box}\n" for box in bad)
    datamodule = load()
    assert len(datamodule.splits["train"].truth) == 20 + 2
    assert {(kind, line) for kind, _, line in problems(datamodule) if line} == {
        ("box without area", 22),
        ("unreadable box", 23),
        ("box outside the image", 24),
        ("unreadable box", 25),
        ("duplicate box", 27),
        ("box partly outside", 28),
    }


def test_bad_yolo_rows_are_reported_by_line(root, load):
    formats.write_yolo(root)
    rows = ["0 0.5 0.5 0.2 0.2", "7 0.5 0.5 0.2 0.2", "0 0.5 0.5", "1 0,25 0,25 0,5 0,5"]
    formats.write(root / "train/labels/empty tr.txt", rows)
    datamodule = load()
    assert problems(datamodule) == [
        ("unknown class", "empty tr.txt", 2),
        ("unreadable box", "empty tr.txt", 3),
    ]
    assert datamodule.splits["train"].truth_of(0).boxes[1].tolist() == [0, 0, 48, 32]


def test_yolo_labels_in_pixels_are_refused(root, load):
    formats.write_yolo(root)
    formats.write(root / "train/labels/empty tr.txt", ["0 40 30 20 20"])
    with pytest.raises(InputError, match=r"empty tr\.txt, line 1: these look like pixels"):
        _ = load().splits


def test_yolo_without_class_names_numbers_its_classes(root, load):
    formats.write_yolo(root)
    (root / "data.yaml").unlink()
    assert load().class_names == ["0", "1"]
    assert {name: len(split) for name, split in load().splits.items()} == formats.SIZES


def test_pictures_elsewhere_in_a_yolo_folder_are_not_trained_on(root, load):
    formats.EXPORTS["label-studio-yolo"][1](root)
    formats.photo("overlay").save(root / "runs")
    assert len(load().labelled["train"].images) == 11


def test_a_yolo_split_that_lost_all_its_images_is_not_replaced(root, load):
    formats.write_yolo(root)
    shutil.rmtree(root / "test/images")
    with pytest.raises(InputError, match=r"A test image .* is not in"):
        _ = load().splits


def test_data_yaml_decides_the_splits_and_runs_nothing(root, load):
    for folder in "monday", "tuesday":
        for shot in formats.photos(folder + "{}", 4):
            shot.save(root / "images" / folder)
            formats.write(root / "labels" / folder / f"{shot.stem}.txt", formats.yolo_lines(shot))
    settings = ["path: /home/x", "train: C:\\x\\images\\tuesday", "val: images/monday"]
    formats.write(root / "shop.yaml", [*settings, "names: {0: a, 1: b}", "download: exit(1)"])
    assert load().splits["val"].image_names == [f"monday/monday{n}.jpg" for n in range(4)]

    formats.write(root / "shop.yaml", ["train: images", "val: images", "names: [a, b]"])
    assert [len(split) for split in load().splits.values()] == [4, 2, 2]


@pytest.mark.parametrize("layout", ["roboflow-coco", "roboflow-yolo", "cvat-voc", "sku110k"])
@pytest.mark.parametrize("damage", ["missing", "garbled"])
def test_a_lost_image_is_skipped_in_training_but_stops_scoring(layout, damage, root, load, caplog):
    splits = formats.LAYOUTS[layout][1](root)

    def lose(shot):
        path = next(root.rglob(f"{shot.stem}.jpg"))
        path.unlink() if damage == "missing" else path.write_bytes(b"<html>")

    lose(splits["train"][0])
    assert len(load().splits["train"]) == 5
    assert splits["train"][0].stem in caplog.text
    lose(splits["val"][0])
    with pytest.raises(InputError, match=f"A val image .*{splits['val'][0].stem}"):
        _ = load().splits
    assert [kind for kind, *_ in problems(load())].count(
        "missing image" if damage == "missing" else "unreadable image"
    ) == 2


def test_damage_behind_a_sound_header(root, load, caplog):
    splits = formats.write_carpk(root)

    def truncate(name):
        path = next(root.rglob(name))
        path.write_bytes(path.read_bytes()[:2000])

    lost = load().splits["train"].image_names[0]
    truncate(lost)
    datamodule = load(batch_size=6)
    assert 0 not in next(iter(datamodule.train_dataloader())).image_ids
    assert lost in caplog.text
    assert sum(len(batch.images) for batch in datamodule.eval_dataloader("train")) == 5
    truncate(splits["test"][1].stem + ".png")
    with pytest.raises(InputError, match=f"A test image .*{splits['test'][1].stem}"):
        load().train_dataloader()


def test_splits_with_the_same_file_names_keep_their_own_images(root, load):
    for split in "train", "val":
        chosen = [x._replace(stem=str(n)) for n, x in enumerate(formats.photos(split + "{}", 3))]
        for shot in chosen:
            shot.save(root / f"{split}2017")
        document = json.dumps(formats.coco_document(chosen))
        formats.write(root / f"annotations/instances_{split}2017.json", [document])
    assert {path.parent.name for path in load().splits["val"].paths} == {"val2017"}
    (root / "val2017/1.jpg").unlink()
    with pytest.raises(InputError, match=r"1\.jpg is not in"):
        _ = load().splits


def test_batches_with_the_same_file_names_get_distinct_names(root, load):
    for batch in "monday", "tuesday":
        shot = formats.photo(batch)._replace(stem="1")
        shot.save(root / batch)
        formats.write(root / batch / "1.xml", formats.voc_lines(shot))
    assert load(holdout=0).splits["train"].image_names == ["monday/1.jpg", "tuesday/1.jpg"]


def test_links_and_upper_case_suffixes(root, load, tmp_path):
    formats.write_coco(tmp_path / "store")
    root.mkdir()
    (root / "valid").symlink_to(tmp_path / "store/valid")
    (root / "loop").symlink_to(root)
    (root / "train").mkdir()
    for path in (tmp_path / "store/train").iterdir():
        (root / "train" / path.name.replace(".jpg", ".JPG")).symlink_to(path)
    assert [len(part.images) for part in load().labelled.values()] == [6, 2]
    assert problems(load()) == []


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_the_stored_pixels_follow_the_exif_rotation(orientation, root, load):
    shot = formats.write_coco(root)["test"][0]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(shot.pixels).save(root / "test" / f"{shot.stem}.jpg", exif=exif, quality=95)
    test = load().splits["test"]
    pixels, size = read_image(test.paths[0])
    assert size == (formats.HEIGHT, formats.WIDTH)
    for x1, y1, x2, y2 in test.truth_of(0).boxes.int().tolist():
        assert pixels[y1:y2, x1:x2, 0].min() > 150


def test_an_image_resized_after_labelling_needs_a_decision(root, load):
    shot = formats.write_coco(root)["test"][0]
    Image.fromarray(shot.pixels).resize((48, 32)).save(root / "test" / f"{shot.stem}.jpg")
    with pytest.raises(InputError, match=r"is 48×32, but its labels say 96×64.*wrong_size"):
        _ = load().splits
    rescaled = load(wrong_size="rescale").splits["test"].truth_of(0).boxes
    np.testing.assert_allclose(rescaled, np.divide(shot.boxes, 2))


def test_labels_that_are_all_crowds(root, load):
    formats.write_coco(root)
    edit_coco(root, "train", lambda x: [box.update(iscrowd=1) for box in x["annotations"][1:]])
    assert problems(load()) == [("nearly all ignored", "_annotations.coco.json", None)]
    with pytest.raises(InputError, match=r"19 of 20 boxes are marked to ignore.*count_ignored"):
        _ = load().splits
    assert not load(count_ignored=True).splits["train"].truth.ignored.any()


def test_voc_difficult_parts_polygons_and_renamed_files(root, load):
    formats.write_voc(root)
    corners = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    points = "<x1>5</x1><y1>9</y1><x2>20</x2><y2>6</y2><x3>9</x3><y3>30</y3>"
    lines = [
        "<annotation><filename>étagère tr 1.jpg</filename>",
        f"<object><part><name>cap</name>{corners.replace('30', '9')}</part>",
        f"<name>bottle</name><difficult>1</difficult>{corners}</object>",
        f"<object><name>bottle</name><polygon>{points}</polygon></object></annotation>",
    ]
    formats.write(root / "train/empty tr.xml", lines)
    train = load().splits["train"]
    truth = train.truth_of(train.image_names.index("empty tr.jpg"))
    assert truth.boxes.tolist() == [[1, 2, 30, 40], [5, 6, 20, 30]]
    assert truth.ignored.tolist() == [True, False]


def test_a_folder_that_is_mostly_unlabelled_does_not_become_background(root, load):
    formats.write_voc(root)
    for shot in formats.photos("to do {}", 10):
        shot.save(root / "train")
    assert len(load().splits["train"]) == 6
    assert len(load(unlabelled="empty").splits["train"]) == 16


def test_a_training_copy_of_a_test_image_is_reported_and_not_trained_on(root, load):
    splits = formats.write_voc(root)
    for suffix in ".jpg", ".xml":
        shutil.copy(root / "test" / (splits["test"][0].stem + suffix), root / f"train/copy{suffix}")
    assert problems(load()) == [("in two splits", "copy.xml", None)]
    assert "copy.jpg" not in load().splits["train"].image_names


def test_an_export_that_was_unpacked_twice_is_reported(root, load):
    splits = formats.write_coco(root / "export")
    shutil.copytree(root / "export", root / "export (1)")
    assert sorted(problems(load())) == sorted(
        ("repeated image", f"{shot.stem}.jpg", None) for shots in splits.values() for shot in shots
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.update(annotations=[]), "no boxes to learn from"),
        (lambda document: document["images"][0].pop("file_name"), "has no 'file_name'"),
        (
            lambda x: [box.update(bbox=[0.1, 0.1, 0.2, 0.2]) for box in x["annotations"]],
            "normalised",
        ),
    ],
)
def test_unusable_coco_files_name_the_cause(change, message, root, load):
    formats.write_coco(root)
    edit_coco(root, "train", change)
    with pytest.raises(InputError, match=message):
        _ = load().splits


@pytest.mark.parametrize("length", [0, 20, 500])
def test_a_cut_off_coco_file_is_never_passed_over(length, root, load):
    formats.write_coco(root)
    path = root / "valid/_annotations.coco.json"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"valid/_annotations\.coco\.json, line 1.*not valid JSON"):
        _ = load().splits


def test_class_names_that_look_alike(root, load):
    formats.write_csv(root)
    with (root / "test/_annotations.csv").open("a", encoding="utf-8") as file:
        file.writelines(f"empty te.jpg,96,64,{x},1,1,9,9\n" for x in ("cre\u0300me", "Bottle"))
    assert load().class_names == ["bottle", "crème", "Bottle"]
    assert [kind for kind, *_ in problems(load())].count("similar class names") == 1


def test_an_emptied_split_list_is_not_taken_for_no_split(root, load):
    formats.EXPORTS["cvat-voc"][1](root)
    formats.write(root / "ImageSets/Main/val.txt", [])
    with pytest.raises(InputError, match=r"val\.txt lists no image"):
        _ = load().splits


def test_two_label_files_for_one_image_are_refused(root, load):
    formats.write_coco(root)
    shutil.copy(root / "train/_annotations.coco.json", root / "train/backup.json")
    with pytest.raises(InputError, match="labelled twice"):
        _ = load().splits


def boxes_on(datamodule, name):
    (part,) = [x for x in datamodule.labelled.values() if name in x.truth_set().image_names]
    return part.boxes[part.image_index == part.truth_set().image_names.index(name)]


@pytest.mark.parametrize(
    ("database", "expected"),
    [
        ("roboflow.com", [0, 1, 29, 39]),
        ("The VOC2007 Database", [0, 1, 30, 40]),
        ("Unknown", [1, 2, 30, 40]),
    ],
)
def test_voc_pixels_count_as_the_tool_that_wrote_them_does(database, expected, root, load):
    shot = formats.photo("a")._replace(objects=[(1, 2, 30, 40, "tin")])
    first, *rest = formats.voc_lines(shot)
    formats.write(
        root / "a.xml", [first, f"<source><database>{database}</database></source>", *rest]
    )
    assert boxes_on(load(), shot.save(root)).tolist() == [expected]


@pytest.mark.parametrize("degrees", [0, 30, 90, 250.5])
def test_cvat_rectangles_are_turned_by_their_attribute(degrees, root, load):
    shot = formats.photo("a")._replace(objects=[(30, 25, 60, 35, "bottle")])
    name = shot.save(root)
    turned = (np.array([-15 - 5j, 15 - 5j, 15 + 5j, -15 + 5j]) * 1j ** (degrees / 90)) + 45 + 30j
    expected = [[turned.real.min(), turned.imag.min(), turned.real.max(), turned.imag.max()]]

    angle = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    ending = f"<attributes>{angle}</attributes></object>"
    formats.write(root / "a.xml", [x.replace("</object>", ending) for x in formats.voc_lines(shot)])
    np.testing.assert_allclose(boxes_on(load(), name), expected, atol=1e-4)

    document = formats.coco_document([shot])
    document["annotations"][0] |= {"segmentation": [], "attributes": {"rotation": degrees}}
    formats.write(root / "instances_default.json", [json.dumps(document)])
    assert load().format_name == "coco"
    np.testing.assert_allclose(boxes_on(load(), name), expected, atol=1e-4)


def test_voc_trains_on_trainval_when_there_is_no_train_list(root, load):
    formats.EXPORTS["cvat-voc"][1](root)
    (root / "ImageSets/Main/val.txt").unlink()
    (root / "ImageSets/Main/train.txt").rename(root / "ImageSets/Main/trainval.txt")
    assert {name: len(x.images) for name, x in load().labelled.items()} == {"train": 6, "test": 3}


def test_cvats_mot_export_keeps_its_own_classes(root, load):
    formats.write_mot_sequence(root / "task", "1,2,1", ["1,9,5,40,30,20,1,3,1"])
    formats.write(root / "task/gt/labels.txt", ["cat", "dog", "person"])
    assert check(load()).classes == {"cat": 0, "dog": 40, "person": 1}


@pytest.mark.parametrize(
    ("classes", "expected"), [("nc: 2", ["0", "1"]), ("names: [no, 010]", ["no", "010"])]
)
def test_data_yaml_in_its_other_spellings(classes, expected, root, load):
    formats.write_yolo(root)
    formats.write(root / "data.yaml", ["train: train/images", "validation: test/images", classes])
    assert {name: len(x.images) for name, x in load().labelled.items()} == {"train": 6, "val": 3}
    assert load().class_names == expected


def test_label_studio_tasks_as_it_exports_them(root, load):
    size = {"original_width": formats.WIDTH, "original_height": formats.HEIGHT}
    place = {"x": 25, "y": 25, "width": 50, "height": 50, **size}
    regions = [json.dumps([place]), json.dumps([place | {"labels": ["tin"]}])]
    history = json.dumps([{"result": [size]}]) + " " * 3_000_000
    rows = [
        ["annotation_id", "image", "rectangle", "label", "history"],
        [1, "/data/upload/3/0a1b2c3d-a.jpg", *regions, history],
        [2, "/data/local-files/?d=nothing%20here.jpg", "", "", ""],
        ["", "/data/upload/3/12345678-waiting.jpg", "", "", ""],
    ]
    for stem in "a", "nothing here", "waiting":
        formats.photo(stem).save(root / "originals")
    formats.write_rows(root / "project.csv", rows)
    train = load().labelled["train"]

    assert [image.path.stem for image in train.images] == ["a", "nothing here"]
    assert (train.boxes.tolist(), train.class_names) == ([[24, 16, 72, 48]], ["tin"])
    assert problems(load()) == [("unlabelled image", "project.csv", None)]
    assert load(unlabelled="empty").labelled["train"].images[-1].path.stem == "waiting"
