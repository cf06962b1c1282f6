"""What every merger promises, on the inputs that break other libraries."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision

import densekit
from densekit.detections import Detections
from densekit.inputs import MAX_BOXES, checked_candidates
from densekit.mergers import EmPaper, Greedy, build_merger
from tests.scenes import random_candidates


def kept_boxes(boxes, indices):
    return checked_candidates(boxes, boxes[:, 0], None, None, None).boxes[indices]


def greedy(boxes, scores, **groups):
    return kept_boxes(boxes, densekit.nms(boxes, scores, 0.5, **groups))


def pairwise(boxes, scores, **groups):
    embeddings = torch.zeros(len(boxes), 2)
    return kept_boxes(boxes, densekit.pairwise_nms(boxes, scores, embeddings, 0.5, 1, **groups))


def soft(boxes, scores, **groups):
    return densekit.soft_nms(boxes, scores, score_threshold=0.2, **groups).boxes


def em(boxes, scores, **groups):
    return densekit.em_merge(boxes, scores, **groups).boxes


def em_paper(boxes, scores, labels=None, image_index=None):
    return EmPaper()(checked_candidates(boxes, scores, None, labels, image_index)).boxes


every_merger = pytest.mark.parametrize("merge", [greedy, pairwise, soft, em, em_paper])


def assert_same_boxes(actual, expected, tolerance=1e-3):
    assert len(actual) == len(expected)
    gaps = torch.cdist(actual.cpu().double(), expected.cpu().double(), p=np.inf)
    assert gaps.amin(0).max() <= tolerance
    assert gaps.amin(1).max() <= tolerance


@every_merger
def test_no_boxes(device, merge):
    assert merge(torch.zeros(0, 4, device=device), torch.zeros(0)).shape == (0, 4)


@every_merger
def test_a_lone_box_stays(device, merge):
    box = torch.tensor([[3, 4, 5, 7.0]], device=device)
    assert_same_boxes(merge(box, torch.tensor([0.25])), box)


@every_merger
def test_a_pile_of_identical_boxes_becomes_one(roomy_device, merge):
    box = torch.tensor([[10, 20, 50, 80.0]], device=roomy_device)
    assert_same_boxes(merge(box.expand(100_000, 4), torch.full((100_000,), 0.9)), box)


@every_merger
@pytest.mark.parametrize(
    "odd",
    [
        pytest.param([[1e7, 1e7, 1e7 + 32, 1e7 + 32]], id="far outlier"),
        pytest.param([[-9000, 500, 9000, 9000], [500, -9000, 9000, -500]], id="huge"),
        pytest.param([[-50, -50, -50, -50], [-70, -90, -70, -60]], id="no area"),
    ],
)
def test_odd_boxes_stay_and_change_nothing_else(device, merge, odd):
    scene, odd = random_candidates(0).to(device), torch.tensor(odd, device=device).float()
    boxes = torch.cat([scene.boxes, odd])
    scores = torch.cat([scene.scores, odd.new_full((len(odd),), 0.7)])
    assert_same_boxes(merge(boxes, scores), torch.cat([merge(scene.boxes, scene.scores), odd]))


@every_merger
@pytest.mark.parametrize(("scale", "shift"), [(1 / 4096, 0), (1, 60_000), (512, 0)])
def test_results_follow_the_coordinates(device, merge, scale, shift):
    scene = random_candidates(2).to(device)
    boxes = (scene.boxes * 16).round() / 16  # exact in float32 after the shift too
    moved = merge(boxes * scale + shift, scene.scores)
    assert_same_boxes((moved - shift) / scale, merge(boxes, scene.scores), tolerance=0.02)


@every_merger
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_merged_in_float32(device, merge, dtype):
    scene = random_candidates(3).to(device)
    boxes, scores = (scene.boxes * 20).to(dtype), scene.scores.to(dtype)
    assert_same_boxes(merge(boxes, scores), merge(boxes.float(), scores.float()))


@every_merger
def test_images_and_classes_are_merged_apart(device, merge):
    scene = random_candidates(4, objects=10, images=3, classes=2).to(device)
    labels = scene.labels * 10**12 - 5
    apart = [
        merge(scene.boxes[chosen], scene.scores[chosen])
        for image in range(3)
        for chosen in ((scene.images == image) & (labels == label) for label in labels.unique())
    ]
    together = merge(scene.boxes, scene.scores, labels=labels, image_index=scene.image_index)
    assert_same_boxes(together, torch.cat(apart))


@every_merger
def test_any_memory_layout_is_read_and_left_unchanged(merge):
    scene = random_candidates(5)
    expected = merge(scene.boxes, scene.scores)
    boxes, scores = scene.boxes.numpy(), scene.scores.numpy()
    read_only = boxes.copy()
    read_only.flags.writeable = False
    for layout in (
        np.asfortranarray(boxes),
        boxes[::-1].copy()[::-1],
        np.hstack([boxes, boxes])[:, :4],
        boxes.astype(">f4"),
        read_only,
        scene.boxes.T.contiguous().T.requires_grad_(),
    ):
        assert torch.equal(merge(layout, scores), expected)
    assert torch.equal(scene.boxes, random_candidates(5).boxes)
    assert torch.equal(scene.scores, random_candidates(5).scores)


@every_merger
def test_several_threads_at_once(merge):
    scenes = [random_candidates(seed, objects=200) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scene: merge(scene.boxes, scene.scores), scenes * 3))
    for scene, result in zip(scenes * 3, results, strict=True):
        assert torch.equal(result, merge(scene.boxes, scene.scores))


@pytest.mark.parametrize("method", ["greedy", "soft-linear", "soft-gaussian", "em-paper", "em"])
def test_the_list_is_ranked_and_tied_scores_keep_their_order(device, method):
    corner = torch.arange(40.0)[:, None].flip(0) * 20
    scene = Detections(
        boxes=torch.cat([corner, corner, corner + 8, corner + 8], 1),
        scores=torch.tensor([0.5, 0.75]).repeat(20),
        labels=torch.zeros(40, dtype=torch.int64),
    )
    merged = build_merger(method)(scene.to(device))
    assert torch.equal(merged.boxes.cpu(), torch.cat([scene.boxes[1::2], scene.boxes[::2]]))


def test_a_large_batch_is_merged_in_runs_of_whole_images(device, monkeypatch):
    scene = random_candidates(6, images=7).to(device)
    expected = Greedy()(scene)
    monkeypatch.setattr("densekit.mergers.base.BOXES_AT_ONCE", 400)
    assert torch.equal(Greedy()(scene).boxes, expected.boxes)


def test_indices_come_back_in_the_kind_of_the_input():
    scene = random_candidates(6)
    kept = densekit.nms(scene.boxes.numpy(), scene.scores.numpy(), 0.5)
    assert isinstance(kept, np.ndarray)
    assert kept.dtype == np.int64
    assert kept.tolist() == torchvision.ops.nms(scene.boxes, scene.scores, 0.5).tolist()


def test_the_ranking_mixes_objectness_and_soft_iou():
    scene = random_candidates(7)
    mixed = scene.scores**0.75 * scene.soft_iou**0.25
    kept = torchvision.ops.nms(scene.boxes, mixed, 0.5)
    assert torch.equal(Greedy(soft_iou_weight=0.25)(scene).scores, mixed[kept])


def test_merging_across_classes_keeps_the_better_label():
    twins = random_candidates(8)[torch.tensor([0, 0])]
    twins = replace(twins, labels=torch.tensor([0, 1]), scores=torch.tensor([0.4, 0.6]))
    assert Greedy()(twins).labels.tolist() == [1, 0]
    assert Greedy(across_classes=True)(twins).labels.tolist() == [1]


@pytest.mark.parametrize("name", ["boxes", "scores", "soft_iou"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_named(name, bad):
    scene = random_candidates(9)
    getattr(scene, name)[5] = bad
    with pytest.raises(ValueError, match=f"^{name} holds NaN or infinity"):
        densekit.em_merge(scene.boxes, scene.scores, scene.soft_iou)


BOXES, SCORES = torch.tensor([[0, 0, 1, 1.0]] * 3), torch.ones(3)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("boxes", lambda: densekit.nms(BOXES[:, :3], SCORES, 0.5)),
        ("boxes", lambda: densekit.nms(BOXES[:1].expand(MAX_BOXES + 1, 4), SCORES, 0.5)),
        ("scores", lambda: densekit.nms(BOXES, SCORES[:2], 0.5)),
        ("scores", lambda: densekit.soft_nms(BOXES, -SCORES)),
        ("scores", lambda: densekit.em_merge(BOXES, -SCORES)),
        ("labels", lambda: densekit.nms(BOXES, SCORES, 0.5, labels=SCORES / 2)),
        ("image_index", lambda: densekit.em_merge(BOXES, SCORES, image_index=np.arange(2))),
        ("iou_threshold", lambda: densekit.nms(BOXES, SCORES, 50)),
        ("iou_threshold", lambda: densekit.em_merge(BOXES, SCORES, iou_threshold=np.nan)),
        ("sigma", lambda: densekit.soft_nms(BOXES, SCORES, sigma=0)),
        ("method", lambda: densekit.soft_nms(BOXES, SCORES, method="hard")),
        ("embeddings", lambda: densekit.pairwise_nms(BOXES, SCORES, BOXES[:2], 0.5, 1)),
        ("distance_threshold", lambda: densekit.pairwise_nms(BOXES, SCORES, BOXES, 0.5, -1)),
    ],
)
def test_a_bad_argument_is_named(name, call):
    with pytest.raises(ValueError, match=f"^{name} "):
        call()


@pytest.mark.parametrize("setting", [{"power": -1}, {"iterations": -1}, {"iterations": 2.5}])
def test_a_senseless_em_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        build_merger("em", **setting)


every_class = pytest.mark.parametrize("method", ["greedy", "soft-linear", "em-paper", "em"])


@every_class
def test_a_class_takes_a_networks_output_as_it_comes(method):
    scene, merger = random_candidates(0), build_merger(method)
    boxes = scene.boxes.half()
    raw = replace(scene, boxes=boxes.requires_grad_(), labels=scene.labels.numpy())
    expected = merger(replace(scene, boxes=boxes.detach().float()))
    torch.testing.assert_close(merger(raw).columns(), expected.columns())


@every_class
def test_a_class_names_a_bad_column(method):
    scene = random_candidates(0)
    for name, bad in ("scores", scene.scores[1:]), ("boxes", scene.boxes * np.nan):
        with pytest.raises(ValueError, match=f"^{name} "):
            build_merger(method)(replace(scene, soft_iou=None, **{name: bad}))


def test_columns_of_a_table_that_also_holds_names():
    table = np.array([["a.jpg", 0, 0, 9, 9, 0.5], ["a.jpg", 0, 0, 9, 8, 0.7]], dtype=object)
    assert densekit.nms(table[:, 1:5], table[:, 5], 0.5).tolist() == [1]
    with pytest.raises(ValueError, match=r"^labels must be an array of numbers"):
        densekit.nms(table[:, 1:5], table[:, 5], 0.5, labels=table[:, 0])


def test_classes_in_the_place_of_soft_iou_are_refused():
    with pytest.raises(ValueError, match="pass labels="):
        densekit.em_merge(BOXES, SCORES, torch.tensor([0, 0, 1]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("merge", [greedy, em])
def test_a_trace_that_would_hold_one_result_for_good_is_refused(merge):
    with pytest.raises(ValueError, match="can't be traced"):
        torch.jit.trace(merge, (BOXES, SCORES))


@pytest.mark.parametrize("rows", [2, -1, [], [3, -2], np.array([4, 0]), np.arange(8) % 2 == 0])
def test_detections_are_indexed_as_an_array_is(rows):
    scene = random_candidates(0, objects=1)
    assert scene[rows].boxes.tolist() == scene.boxes.numpy()[rows].reshape(-1, 4).tolist()


@pytest.mark.parametrize("rows", [8, None, torch.tensor([True]), [True]])
def test_an_index_that_does_not_fit_is_refused(rows):
    with pytest.raises(IndexError):
        random_candidates(0, objects=1)[rows]
