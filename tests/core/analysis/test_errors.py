import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from densekit import analysis
from densekit.metrics.evaluation import Evaluation
from tests.core.analysis.by_hand import evaluation_of, random_evaluation, square

FOUND = square(500)
# The boxes and objects of one error, then the false boxes and lost objects that it makes.
ONE_ERROR = [
    ("duplicate", [square(0), square(1)], [square(0)], 1, 0),
    ("wrong class", [square(0, label=1)], [square(0)], 1, 1),
    ("merged", [square(0, width=22)], [square(0), square(12)], 1, 2),
    ("merged", [square(0)], [square(0), square(2)], 0, 1),
    ("poorly placed", [square(6)], [square(0)], 1, 1),
    ("poorly placed", [square(0), square(6)], [square(0)], 1, 0),
    ("background", [square(100)], [], 1, 0),
    ("missed", [], [square(0)], 0, 1),
]


@pytest.mark.parametrize(("kind", "boxes", "objects", "false", "lost"), ONE_ERROR)
def test_a_lone_error_is_named_and_costs_all_the_lost_ap(kind, boxes, objects, false, lost):
    evaluation = evaluation_of([*boxes, FOUND], [*objects, FOUND])
    counts, costs = analysis.error_counts(evaluation), analysis.error_costs(evaluation)["ap50"]

    assert counts.loc[kind].tolist() == [false, lost]
    assert not counts.drop(kind).any(axis=None)
    assert costs[kind] == pytest.approx(1 - evaluation.metric("ap50"))
    assert costs[kind] > 0
    assert not costs.drop(kind).any()


def test_a_loose_box_is_an_error_only_at_strict_thresholds():
    costs = analysis.error_costs(evaluation_of([square(0, width=6.2)], [square(0)]))
    assert costs.loc["poorly placed"].to_dict() == pytest.approx({"ap": 0.7, "ap50": 0, "ap75": 1})


def test_a_box_over_an_object_that_is_already_found_merges_nothing():
    evaluation = evaluation_of([square(0), square(0, width=23)], [square(0), square(12, width=11)])
    assert analysis.error_counts(evaluation).loc["poorly placed"].tolist() == [1, 1]


def test_a_repaired_object_takes_the_rank_of_the_box_at_fault():
    # Repaired, the list reads: background, hit. Precision is 0.5 at every recall.
    costs = analysis.error_costs(evaluation_of([square(100), square(6)], [square(0)]))
    assert costs.loc["poorly placed", "ap50"] == pytest.approx(0.5)


def test_boxes_past_the_cap_explain_nothing():
    evaluation = evaluation_of([FOUND, square(6)], [FOUND, square(0)], cap=1)
    costs = analysis.error_costs(evaluation)["ap50"]
    assert costs["poorly placed"] == 0
    assert costs["missed"] == pytest.approx(1 - evaluation.metric("ap50"))


def test_ignored_regions_are_drawn_but_hold_no_error():
    evaluation = evaluation_of([square(105)], [], ignored=[square(100, width=50)])
    assert analysis.box_outcomes(evaluation)["outcome"].tolist() == ["ignored"]


@pytest.mark.parametrize("seed", range(4))
def test_every_error_has_exactly_one_kind(seed):
    evaluation = random_evaluation(seed, classes=2, ignored=0.1)
    totals = analysis.error_counts(evaluation).sum()
    assert totals["false"] == (evaluation.counts - evaluation.found).sum() > 0
    assert totals["lost"] == (evaluation.objects - evaluation.found).sum() > 0


@pytest.mark.parametrize("seed", range(4))
def test_the_cost_of_duplicates_is_what_deleting_them_gains(seed):
    evaluation = random_evaluation(seed, "soft-gaussian", classes=2)
    found, truth = evaluation.detections, evaluation.truth
    comparable = (found.images[:, None] == truth.images) & (found.labels[:, None] == truth.labels)
    fits = (box_iou(found.boxes, truth.boxes) * comparable).amax(1) >= 0.5
    duplicate = fits & torch.from_numpy(evaluation.matches.outcome[0] < 0)
    gain = Evaluation(found[~duplicate], truth, 6).metric("ap50") - evaluation.metric("ap50")

    assert gain > 0
    assert analysis.error_costs(evaluation).loc["duplicate", "ap50"] == pytest.approx(gain)


def test_the_order_of_the_boxes_does_not_matter():
    evaluation = random_evaluation(0, classes=2)
    backwards = evaluation.detections[torch.arange(len(evaluation.detections)).flip(0)]
    other = Evaluation(backwards, evaluation.truth, 6)
    assert analysis.error_counts(other).equals(analysis.error_counts(evaluation))
    assert analysis.error_costs(other).equals(analysis.error_costs(evaluation))


def test_without_objects_no_cost_is_defined():
    assert np.isnan(analysis.error_costs(evaluation_of([square(0)], []))).all(axis=None)
