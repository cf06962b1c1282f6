from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_iou, clip_boxes_to_image

from densekit.detections import Detections, Truth
from densekit.metrics.crowd import crowdhuman_metrics
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.occlusion import OcclusionScores
from tests.scenes import candidates_for, random_truth

IMAGES, SIDE = 12, 100


def clipped_images(rows):
    return replace(rows, boxes=clip_boxes_to_image(rows.boxes, (SIDE, SIDE))).unbatch(IMAGES)


def naive_ap_and_miss_rate(detections, truth):
    hits = []
    for found, wanted in zip(clipped_images(detections), clipped_images(truth), strict=True):
        found = found[found.scores.argsort(descending=True)]
        ious = box_iou(found.boxes, wanted.boxes).nan_to_num(0)
        for score, row in zip(found.scores.tolist(), ious, strict=True):
            hits.append((score, bool(row.max() > 0.5)))
            if hits[-1][1]:
                ious[:, row.argmax()] = 0
    right = wrong = area = 0
    curve = []
    for _, hit in sorted(hits, reverse=True):
        right, wrong = right + hit, wrong + (not hit)
        curve.append((right / len(truth), right / (right + wrong), wrong / IMAGES))
        if len(curve) > 1:
            area += (curve[-1][0] - curve[-2][0]) * (curve[-1][1] + curve[-2][1]) / 2
    misses = [
        1 - next((point for point in curve if point[2] >= 10**power), curve[-1])[0]
        for power in np.arange(-2, 0.1, 0.25)
    ]
    return area, np.exp(np.log(misses).mean())


def naive_jaccard(detections, truth):
    ratios = []
    for found, wanted in zip(clipped_images(detections), clipped_images(truth), strict=True):
        linked = (box_iou(found.boxes, wanted.boxes) >= 0.5).numpy()
        matched = linked[linear_sum_assignment(linked, maximize=True)].sum()
        ratios.append(matched / (len(found) + len(wanted) - matched))
    return np.mean(ratios)


@pytest.mark.parametrize("seed", range(3))
def test_the_crowdhuman_protocol_equals_naive_loops(seed):
    truth = random_truth(seed, objects=16, images=IMAGES)
    detections = candidates_for(truth, seed, per_object=2, noise=0.2)
    ap50, mr2 = naive_ap_and_miss_rate(detections, truth)
    ji = max(naive_jaccard(detections[detections.scores > cut / 10], truth) for cut in range(10))

    figures = crowdhuman_metrics(detections, truth, np.full((IMAGES, 2), SIDE))

    assert figures == pytest.approx({"ap50": ap50, "mr2": mr2, "ji": ji})


def strip(*spans):
    return torch.tensor([[left, 0, right, 10] for left, right in spans]).float()


def scene(found, wanted, ignored):
    labels = torch.zeros(9).long()
    return (
        Detections(boxes=found, scores=torch.ones(len(found)), labels=labels[: len(found)]),
        Truth(boxes=wanted, ignored=torch.tensor(ignored).bool(), labels=labels[: len(wanted)]),
    )


def test_the_jaccard_index_leaves_out_what_lies_unmatched_in_ignored_regions():
    found, wanted = strip((0, 10), (60, 70), (20, 30)), strip((0, 10), (80, 90), (50, 100))
    figures = crowdhuman_metrics(*scene(found, wanted, [0, 0, 1]), np.array([[100, 10]]))
    assert figures["ji"] == 0.5


def test_objects_and_false_positives_fall_in_the_right_occlusion_bins():
    wanted = strip((0, 100), (30, 130), (200, 300), (200, 300))  # the first two overlap by 0.54
    found = strip((0, 100), (110, 140), (200, 300), (500, 600))
    scores = OcclusionScores(Evaluation(*scene(found, wanted, [0, 0, 0, 1]), 1))

    assert {name: row for name, row in scores.bins().items() if row["objects"]} == {
        "0.00-0.40": {"objects": 1, "f1": 1.0, "recall": 1.0},
        "0.50-0.55": {"objects": 2, "f1": 0.5, "recall": 0.5},
    }
