from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.ops import nms

from densekit.detections import Detections
from densekit.mergers import Greedy
from densekit.metrics.evaluation import Evaluation
from densekit.tuning import Counting, Row, TunedMerger, tune
from densekit.tuning.count_fitting import Ramps
from tests.scenes import candidates_for, random_candidates, random_truth


def apart(scores):
    corner = 10 * torch.arange(len(scores))[:, None].float()
    return Detections(
        boxes=torch.cat([corner, corner, corner + 5, corner + 5], 1),
        scores=torch.tensor(scores),
        labels=torch.zeros(len(scores), dtype=torch.int64),
    )


def test_untuned_counting_is_a_threshold_at_one_half():
    assert Counting()(apart([0.9, 0.5, 0.49])).counted.tolist() == [True, True, False]


def test_four_doubtful_boxes_count_as_two():
    assert Counting(0, 1)(apart([0.48] * 4)).counted.tolist() == [True, True, False, False]


@pytest.mark.parametrize("repeats_add", [False, True])
def test_a_batch_is_counted_as_a_loop_over_images_and_classes_would(repeats_add):
    merged = Greedy(iou_threshold=0.7)(random_candidates(0, images=3, classes=2))
    expected = torch.zeros(len(merged), dtype=torch.bool)
    for cell in range(6):
        rows = ((merged.images * 2 + merged.labels == cell) & (merged.scores > 0.6)).nonzero()[:, 0]
        distinct = rows[nms(merged.boxes[rows], merged.scores[rows], 0.4)]
        scores = merged.scores[rows if repeats_add else distinct].tolist()
        expected[distinct[: round(sum(min(1, (s - 0.6) / 0.39) for s in scores))]] = True
    assert torch.equal(Counting(0.6, 0.99, 0.4, repeats_add)(merged).counted, expected)


def test_the_fitted_ramp_is_as_good_as_a_brute_force_search():
    truth = random_truth(1, images=12)
    merged = Greedy()(candidates_for(truth))

    def error(low, high):
        return Evaluation(Counting(low, high)(merged), truth, 12).metric("mae")

    grid = np.linspace(0, 1, 11)
    least = min(error(low, high) for low in grid for high in grid if low <= high)
    ramps = Ramps(Evaluation(merged, truth, 12))
    assert ramps.least_error(np.ones(12, bool)) / 12 <= least
    assert error(*ramps.best(np.ones(12, bool))) <= least + 0.25


def test_boxes_in_ignored_regions_do_not_raise_the_threshold():
    truth = random_truth(2, images=8, ignored=0.4)
    found = candidates_for(truth, per_object=1, noise=0.01)
    tuned = tune(found, truth, 8, rows={"nms": Row("greedy")}).mergers["nms"]
    assert Evaluation(tuned(found), truth, 8).metric("recall") > 0.95


def test_intervals_cover_about_nine_in_ten_new_counts():
    old, new = random_truth(3, images=80), random_truth(4, images=300)
    row = Row("greedy", {"iou_threshold": 0.5, "soft_iou_weight": 0.5})
    tuned = tune(candidates_for(old, per_object=3), old, 80, rows={"nms": row}).mergers["nms"]
    table = tuned.count_table(tuned(candidates_for(new, per_object=3)), ["a"] * 300, None)
    true = new.images.bincount().numpy()
    assert 0.84 <= np.mean((table["low"] <= true) & (true <= table["high"])) <= 0.97


def test_the_table_has_every_image_and_class():
    tuned = TunedMerger(Greedy(), Counting(margin=1.0))
    found = replace(apart([0.9] * 3), image_index=torch.tensor([1, 1, 1]))
    assert tuned.count_table(tuned(found), ["empty", "full"], ["can", "jar"]) == {
        "image_name": ["empty", "empty", "full", "full"],
        "class": ["can", "jar", "can", "jar"],
        "count": [0, 0, 3, 0],
        "low": [0, 0, 1, 0],
        "high": [1, 1, 5, 1],
    }
