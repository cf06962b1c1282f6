from dataclasses import replace

import pytest
import torch

from densekit.detections import Detections, DetectionSet, Truth, TruthSet
from densekit.errors import InputError
from densekit.files import align, read_detections, read_truth

BOXES = torch.tensor([[x, 40, x + 30, 90.0] for x in range(40, 280, 40)])


def spread_over(names):
    return torch.arange(len(BOXES)) % len(names or [0])


def truth(images=("a.jpg", "b.jpg"), classes=None, boxes=BOXES, **ids):
    ignored = torch.zeros(len(boxes), dtype=torch.bool)
    rows = Truth(
        boxes=boxes, labels=spread_over(classes), image_index=spread_over(images), ignored=ignored
    )
    return TruthSet(rows, list(images), classes, **ids)


def found(images=("a.jpg", "b.jpg"), classes=None, boxes=BOXES, by_id=False):
    scores = torch.ones(len(boxes))
    rows = Detections(
        boxes=boxes, scores=scores, labels=spread_over(classes), image_index=spread_over(images)
    )
    return DetectionSet(rows, list(images), classes, by_id)


def test_images_and_classes_take_the_truths_numbers():
    aligned = align(found(["b.jpg", "a.jpg"], ["Car", "van", "bus"]), truth(classes=["bus", "car"]))
    assert aligned.detections.image_index.tolist() == [1, 0] * 3
    assert aligned.detections.labels.tolist() == [1, 2, 0] * 2
    assert aligned.class_names == ["bus", "car", "van"]
    assert ["no class 'van'" in note for note in aligned.notes] == [True]


@pytest.mark.parametrize("name", ["é.jpg", "/data/y/é.jpg", "y\\é.JPG", "y/e\u0301.jpg", "é"])
def test_other_spellings_of_an_image(name):
    aligned = align(found([name]), truth(["x/a.jpg", "y/é.jpg"]))
    assert aligned.detections.image_index.unique().tolist() == [1]
    assert "1 of the truth's 2 images have no detections" in aligned.notes[0]


@pytest.mark.parametrize("by_id", [True, False])
def test_ids_are_ids_even_where_file_names_are_numbers(by_id):
    labelled = truth(["1.jpg", "2.jpg"], ["bus", "car"], image_ids=["2", "1"], class_ids=["7", "3"])
    aligned = align(found(["1", "2"], ["3", "7"], by_id=by_id), labelled)
    assert (
        aligned.detections.image_index.tolist() == aligned.detections.labels.tolist() == [1, 0] * 3
    )


@pytest.mark.parametrize(
    ("ours", "theirs"), [(["object"], ["a", "b"]), (["a", "b"], ["object"]), (None, ["a", "b"])]
)
def test_a_single_class_that_meets_no_other_is_scored_without_classes(ours, theirs):
    aligned = align(found(classes=ours), truth(classes=theirs))
    assert not aligned.detections.labels.any()
    assert not aligned.truth.labels.any()
    assert len(aligned.class_names) == 1
    assert "without classes" in aligned.notes[0]


def test_no_detections_is_a_score_not_an_error():
    nothing = replace(found([]), detections=found().detections[:0])
    assert align(nothing, truth(classes=["a", "b"])).class_names == ["a", "b"]


CORNERS_AS_SIZES = torch.cat([BOXES[:, :2], BOXES[:, :2] + BOXES[:, 2:]], dim=1)
WITH_IDS = truth(classes=["a", "b"], image_ids=["1", "2"], class_ids=["1", "2"])


@pytest.mark.parametrize(
    ("detections", "labelled", "message"),
    [
        (found(["x.jpg"]), truth(), "share no image.*'x.jpg'.*'a.jpg'"),
        (found(["x/1.jpg"]), truth(["y/1.jpg"]), "share no image"),
        (found(["a.jpg", "x.jpg"]), truth(), "1 images that the truth lacks.*'x.jpg'"),
        (found(["1.jpg"]), truth(["x/1.jpg", "y/1.jpg"]), "could be any of"),
        (found(["x/a.jpg", "y/a.jpg"]), truth(), "both match"),
        (found(["1"], by_id=True), truth(), "COCO JSON that these ids come from"),
        (found(classes=["a", "b"]), truth(classes=["c", "d"]), "no name in common"),
        (found(["1"], ["0", "1"], by_id=True), WITH_IDS, "count from another number"),
        (found(classes=["0", "1"]), truth(classes=["1", "2"]), "count from another number"),
        (found(boxes=BOXES / 300), truth(), "detections' coordinates look normalised"),
        (found(), truth(boxes=BOXES / 300), "truth's coordinates look normalised"),
        (found(boxes=CORNERS_AS_SIZES), truth(), "xyxy.*xywh"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(detections, labelled, message):
    with pytest.raises(InputError, match=message):
        align(detections, labelled)


def test_the_tobacco_benchmark_aligns_as_it_is(real_data):
    folder = real_data / "shelf-benchmark"
    detections = read_detections(folder / "tobacco-predictions.csv")
    missed, classless = align(detections, read_truth(folder / "tobacco-truth.csv")).notes
    assert missed.startswith("3 of the truth's 354 images")
    assert classless.startswith("Scored without classes")
