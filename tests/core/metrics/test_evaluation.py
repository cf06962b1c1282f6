from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from densekit.detections import Detections, Truth
from densekit.metrics.bootstrap import bootstrap
from densekit.metrics.evaluation import Evaluation
from tests.scenes import candidates_for, random_truth


def as_coco(rows, images, classes, **columns):
    annotations = [
        {
            "id": row + 1,
            "image_id": int(rows.images[row]),
            "category_id": int(rows.labels[row]),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
        }
        | {name: values[row].item() for name, values in columns.items()}
        for row, (x1, y1, x2, y2) in enumerate(rows.boxes.tolist())
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def pycocotools_curves(detections, truth, images, classes, cap):
    oracle = COCOeval(
        as_coco(truth, images, classes, iscrowd=truth.ignored.int()),
        as_coco(detections, images, classes, score=detections.scores),
        "bbox",
    )
    oracle.params.maxDets, oracle.params.areaRng = [cap], [[0, 1e10]]
    oracle.evaluate()
    oracle.accumulate()
    precision, recall = oracle.eval["precision"][..., 0, 0], oracle.eval["recall"][..., 0, 0]
    return np.where(precision < 0, np.nan, precision), np.where(recall < 0, np.nan, recall)


@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([5, 300]), st.booleans())
def test_the_scores_equal_pycocotools(seed, classes, cap, with_ties):
    truth = random_truth(seed, objects=12, images=3, classes=classes, ignored=0.2)
    detections = candidates_for(truth, seed, per_object=3)
    if with_ties:
        truth = replace(truth, boxes=(truth.boxes / 6).round())
        boxes, scores = (detections.boxes / 6).round(), detections.scores.round(decimals=1)
        detections = replace(detections, boxes=boxes, scores=scores)
    precision, recall = pycocotools_curves(detections, truth, 4, classes + 1, cap)

    evaluation = Evaluation(detections, truth, 4, class_count=classes + 1, cap=cap)

    for name, cells in {
        "ap": precision,
        "ap50": precision[0],
        "ap75": precision[5],
        "p_at_r50": precision[5, 50],
        "ar": recall,
    }.items():
        assert evaluation.metric(name) == pytest.approx(np.nanmean(cells), abs=1e-9)
    by_class = [figures["ap"] for figures in evaluation.per_class()]
    np.testing.assert_allclose(by_class, precision.mean((0, 1)), atol=1e-9)


def test_a_scene_denser_than_the_cap_is_reported_and_counted_whole():
    truth = random_truth(0, objects=400)
    perfect = Detections(boxes=truth.boxes, labels=truth.labels, scores=torch.ones(400))
    evaluation = Evaluation(perfect, truth, 1)
    assert evaluation.images_over_cap == 1
    assert evaluation.metric("ar300") == pytest.approx(0.75)
    assert evaluation.metric("ap_uncapped") == 1
    assert evaluation.metric("mae") == 0


def test_counts_use_the_counted_boxes_outside_ignored_regions():
    a, b, region, elsewhere = [0, 0, 9, 9], [20, 0, 29, 9], [50, 0, 99, 99], [0, 50, 9, 59]
    truth = Truth(
        boxes=torch.tensor([a, b, region, a]).float(),
        labels=torch.zeros(4).long(),
        image_index=torch.tensor([0, 0, 0, 1]),
        ignored=torch.tensor([False, False, True, False]),
    )
    detections = Detections(
        boxes=torch.tensor([a, b, [60, 5, 70, 15], a, elsewhere, elsewhere]).float(),
        scores=torch.tensor([0.9, 0.4, 0.9, 0.5, 0.6, 0.7]),
        labels=torch.zeros(6).long(),
        image_index=torch.tensor([0, 0, 0, 1, 1, 1]),
    )
    by_threshold = Evaluation(detections, truth, 3)
    assert by_threshold.count_errors.tolist() == [-1, 2, 0]
    assert by_threshold.metric("mae") == 1
    assert by_threshold.metric("rmse") == pytest.approx((5 / 3) ** 0.5)
    assert by_threshold.metric("f1") == pytest.approx(2 * 2 / (4 + 3))

    marked = replace(detections, counted=torch.tensor([1, 1, 1, 1, 0, 0]).bool())
    assert Evaluation(marked, truth, 3).metric("f1") == 1


def test_no_detections_score_zero_and_no_truth_is_undefined():
    truth = random_truth(1)
    detections = candidates_for(truth)
    assert Evaluation(detections[:0], truth, 1).metrics()["ap"] == 0
    assert np.isnan(Evaluation(detections, truth[:0], 1).metrics()["ap"])


@pytest.mark.parametrize("name", ["ap", "ar300", "f1", "mae", "rmse", "mr2"])
def test_an_image_weight_equals_repeating_the_image(name):
    truth = random_truth(2, images=3, classes=2, ignored=0.1)
    detections = candidates_for(truth, per_object=2)
    draw = [0, 0, 2]
    repeated = (
        type(rows).batch([rows.unbatch(3)[i] for i in draw]) for rows in (detections, truth)
    )
    weighted = Evaluation(detections, truth, 3).metric(name, np.array([2.0, 0, 1]))
    assert weighted == pytest.approx(Evaluation(*repeated, 3).metric(name), abs=1e-9)


def test_the_bootstrap_interval_of_a_mean_matches_its_standard_error():
    values = np.random.default_rng(1).normal(size=400)
    interval = bootstrap(lambda weights: np.average(values, weights=weights), 400, 2000)
    assert interval.value == pytest.approx(values.mean())
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)


def test_a_networks_output_and_flags_of_0_and_1_are_scored_alike():
    truth = random_truth(0, images=3, ignored=0.2)
    found = candidates_for(truth)
    scores = found.scores.bfloat16()
    found = replace(found, scores=scores.float(), counted=found.scores > 0.7)
    raw = replace(
        found,
        scores=scores.requires_grad_(),
        labels=found.labels.float(),
        counted=found.counted.int(),
    )
    figures = Evaluation(raw, replace(truth, ignored=truth.ignored.long()), 3).metrics()
    assert figures == Evaluation(found, truth, 3).metrics()


@pytest.mark.parametrize(
    ("column", "shift"), [("labels", -1), ("image_index", -1), ("image_index", 1)]
)
def test_images_and_classes_must_be_numbered_from_zero(column, shift):
    truth = random_truth(0, images=3)
    found = candidates_for(truth)
    with pytest.raises(ValueError, match=f"^{column} holds"):
        Evaluation(replace(found, **{column: getattr(found, column) + shift}), truth, 3)
