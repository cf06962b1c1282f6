from dataclasses import replace

import pytest
import torch
from torchvision.ops import box_iou

from densekit.detections import Detections, Truth
from densekit.errors import InputError
from densekit.mergers import Greedy
from densekit.metrics.evaluation import Evaluation
from densekit.tuning import Row, tune
from densekit.tuning.labelled import Labelled
from tests.scenes import candidates_for, random_truth

TRUTH = random_truth(0, objects=20, images=10)
FOUND = candidates_for(TRUTH, per_object=5)


def rows(*methods):
    return {method: Row(method) for method in methods}


def test_every_method_is_fitted_and_the_choice_holds_on_new_images():
    tuning = tune(FOUND, TRUTH, 10)
    assert set(tuning.mergers) == {
        "greedy",
        "soft-linear",
        "soft-gaussian",
        "em-paper",
        "em",
        "learned",
    }
    assert all(low <= value <= high for value, low, high in tuning.scores.values())
    assert tuning.notes == []
    new = random_truth(1, objects=20, images=30)
    best, greedy = (
        Evaluation(tuning.mergers[row](candidates_for(new, per_object=5)), new, 30).metric("ap")
        for row in (tuning.best, "greedy")
    )
    assert best > greedy + 0.03
    assert best == pytest.approx(tuning.scores[tuning.best].value, abs=0.06)


@pytest.mark.parametrize(
    ("objective", "sign"), [("ap", 1), ("ap50", 1), ("f1", 1), ("mr2", -1), ("mae", -1)]
)
def test_each_objective_prefers_a_searched_row_to_a_crippled_one(objective, sign):
    crippled = Row("greedy", {"iou_threshold": 0.0})
    tuning = tune(
        FOUND, TRUTH, 10, rows={"crippled": crippled} | rows("greedy"), objective=objective
    )
    assert tuning.best == "greedy"
    assert sign * tuning.scores["greedy"].value > sign * tuning.scores["crippled"].value
    assert tuning.mergers["crippled"].merger.iou_threshold == 0


def test_the_search_comes_close_to_the_whole_grid():
    def ap(merger):
        return Evaluation(merger(FOUND), TRUTH, 10).metric("ap")

    grid = [
        Greedy(iou_threshold=threshold, soft_iou_weight=weight)
        for threshold in Greedy.search_space["iou_threshold"]
        for weight in (0, 0.5, 1)
    ]
    found = tune(FOUND, TRUTH, 10, rows=rows("greedy")).mergers["greedy"]
    assert ap(found) >= max(map(ap, grid)) - 0.002


def test_pairwise_gains_from_good_embeddings_and_loses_nothing_to_bad_ones():
    behind = replace(TRUTH, boxes=TRUTH.boxes + 1)[::2]
    truth = Truth.cat([TRUTH, behind])
    found = candidates_for(truth, per_object=5, noise=0.04)
    overlap = box_iou(found.boxes, truth.boxes) * (found.images[:, None] == truth.images)
    noise = torch.rand(len(found), 4, generator=torch.Generator().manual_seed(0))
    candidates = {
        "greedy": found,
        "good": replace(found, embeddings=overlap.argmax(1, keepdim=True).float()),
        "bad": replace(found, embeddings=noise),
    }
    both = rows("greedy") | {"good": Row("pairwise"), "bad": Row("pairwise")}
    tuned = tune(candidates, truth, 10, rows=both, objective="ap50").mergers
    ap50 = {row: Evaluation(tuned[row](candidates[row]), truth, 10).metric("ap50") for row in tuned}
    assert ap50["good"] > ap50["greedy"] + 0.01
    assert ap50["bad"] >= ap50["greedy"] - 0.001


@pytest.mark.parametrize("method", ["greedy", "learned"])
def test_a_product_is_not_counted_under_two_look_alike_names(method):
    truth = random_truth(2, objects=12, images=10, classes=2)
    found = candidates_for(truth, noise=0.03)
    echo = replace(found, labels=1 - found.labels, scores=found.scores * 0.97)
    found = replace(Detections.cat([found, echo]), soft_iou=None)
    tuned = tune(found, truth, 10, rows=rows(method), class_count=2).mergers[method]
    assert tuned.merger.across_classes
    assert Evaluation(tuned(found), truth, 10).metric("f1") > 0.9


@pytest.mark.parametrize("images", [1, 3])
def test_with_too_few_images_a_simpler_method_is_chosen(images):
    truth = random_truth(3, images=images)
    tuning = tune(candidates_for(truth), truth, images, rows=rows("greedy", "learned"))
    assert tuning.best == "greedy"
    assert any("too few labelled images" in note for note in tuning.notes)


def test_frames_of_a_video_are_worth_less_and_kept_from_their_neighbours_fold():
    still = random_truth(4)
    frames = Truth.batch([replace(still, boxes=still.boxes + 2 * step) for step in range(30)])
    video = Labelled(candidates_for(frames, per_object=3), frames, 30, 1, 300)
    middle = video.folds[2]
    assert video.independent_images < 10
    assert video.outside(middle).sum() == 30 - 6 - 2 * 3
    assert any(
        "unrelated" in n for n in tune(video.candidates, frames, 30, rows=rows("greedy")).notes
    )
    assert Labelled(FOUND, TRUTH, 10, 1, 300).independent_images == 10


def test_merged_candidates_are_noticed():
    notes = tune(Greedy(iou_threshold=0.7)(FOUND), TRUTH, 10, rows=rows("greedy")).notes
    assert any("merged already" in note for note in notes)


def test_logits_are_tuned_as_well_as_probabilities():
    plain = replace(FOUND, soft_iou=None)
    logits = replace(plain, scores=plain.scores.logit() * 10)
    expected, actual = (tune(found, TRUTH, 10, rows=rows("greedy")) for found in (plain, logits))
    assert actual.scores["greedy"] == pytest.approx(expected.scores["greedy"], abs=1e-3)
    assert Evaluation(actual.mergers["greedy"](logits), TRUTH, 10).metric("f1") > 0.7


def test_whole_pixels_help_where_small_objects_are_labelled_so():
    truth = replace(TRUTH, boxes=(TRUTH.boxes / 3).round())
    found = candidates_for(truth, noise=0.04)
    exact, rounded = (
        tune(found, truth, 10, rows=rows("greedy"), whole_pixels=whole) for whole in (False, True)
    )
    boxes = rounded.mergers["greedy"](found).boxes
    assert torch.equal(boxes, boxes.round())
    assert rounded.scores["greedy"].value > exact.scores["greedy"].value


def test_a_detector_that_found_nothing_scores_zero():
    tuning = tune(FOUND[:0], TRUTH, 10)
    assert {score.value for score in tuning.scores.values()} == {0}
    assert len(tuning.mergers["learned"](FOUND[:0])) == 0


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("no objective", {"objective": "speed"}),
        ("no method", {"rows": rows("best")}),
        ("no row", {"rows": {}}),
        ("no boxes", {"truth": TRUTH[:0]}),
        ("image_index", {"image_count": 4}),
        ("embedding", {"rows": rows("pairwise")}),
    ],
)
def test_mistakes_are_named(message, arguments):
    with pytest.raises(InputError, match=message):
        tune(**{"candidates": FOUND, "truth": TRUTH, "image_count": 10} | arguments)
