"""The learned merger, fitted once to a detector whose faults are known."""

from dataclasses import replace

import pytest
import torch
from torchvision.ops import box_iou

from densekit.detections import Detections
from densekit.errors import InputError
from densekit.geometry import boxes_around, centres, sizes
from densekit.mergers import Em, Learned, cluster_features
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.matching import match
from densekit.tuning.labelled import Labelled
from densekit.tuning.learning import fit_learned
from tests.scenes import candidates_for, random_truth


def scenes(seed, images, classes=1):
    """The detector draws every box a fifth too wide."""
    truth = random_truth(seed, images=images, classes=classes)
    found = candidates_for(truth, seed)
    wide = boxes_around(centres(found.boxes), sizes(found.boxes) * torch.tensor([1.2, 1]))
    return Labelled(replace(found, boxes=wide), truth, images, classes, 300)


@pytest.fixture(scope="module")
def learned():
    return fit_learned(Learned(uses_soft_iou=True), scenes(0, 20))[0]


def assert_same(actual, expected):
    """Near ties may swap places, so boxes are paired by position."""
    assert len(actual) == len(expected)
    gap, partner = torch.cdist(actual.boxes.cpu().double(), expected.boxes.double()).min(1)
    assert gap.max() < 0.02
    torch.testing.assert_close(actual.scores.cpu(), expected.scores[partner], atol=2e-3, rtol=0)


def test_it_undoes_the_detectors_bias_on_new_images(learned):
    new = scenes(1, 10)
    merged = learned(new.candidates)
    assert (
        new.evaluation(merged).metric("ap")
        > new.evaluation(Em()(new.candidates)).metric("ap") + 0.1
    )
    best = merged[:100]
    overlap = box_iou(best.boxes, new.truth.boxes) * (best.images[:, None] == new.truth.images)
    widths = sizes(best.boxes)[:, 0] / sizes(new.truth.boxes[overlap.argmax(1)])[:, 0]
    assert widths.median() == pytest.approx(1, abs=0.04)


def test_scores_are_the_share_of_thresholds_at_which_boxes_are_right(learned):
    new = scenes(2, 30)
    merged = learned(new.candidates)
    right = torch.from_numpy(match(merged, new.truth).outcome >= 0).float().mean(0)
    assert torch.equal(merged.scores, merged.scores.sort(descending=True).values)
    for promised, delivered in zip(merged.scores.chunk(8), right.chunk(8), strict=True):
        assert promised.mean().item() == pytest.approx(delivered.mean().item(), abs=0.05)


def test_each_device_merges_a_batch_as_it_merges_each_image_and_class(device, learned):
    batch = scenes(3, 2, classes=2).candidates
    apart = [
        learned(replace(image[image.labels == label], image_index=None))
        for image in batch.unbatch(2)
        for label in range(2)
    ]
    together = learned(batch.to(device))
    assert together.boxes.device.type == device
    assert_same(together, Detections.cat(apart))


@pytest.fixture(scope="session")
def compiled_result():
    """Session fixtures come before `device` swaps the compiled loops for tensor operations."""
    merger = fit_learned(Learned(), scenes(0, 5))[0]
    return merger, merger(scenes(4, 3).candidates)


def test_tensor_operations_give_the_compiled_result(compiled_result, device):
    merger, expected = compiled_result
    assert_same(merger(scenes(4, 3).candidates.to(device)), expected)


@pytest.mark.parametrize(("scale", "shift"), [(1 / 4096, 0), (512, 0), (1, 3000)])
def test_the_pixel_scale_does_not_matter(learned, scale, shift):
    found = scenes(5, 1).candidates
    moved = learned(replace(found, boxes=found.boxes * scale + shift))
    assert_same(replace(moved, boxes=(moved.boxes - shift) / scale), learned(found))


def test_a_large_batch_is_described_in_blocks_with_the_same_result(learned, monkeypatch):
    found = scenes(6, 6).candidates
    expected = learned(found)
    monkeypatch.setattr(cluster_features, "BLOCK", 500)
    assert_same(learned(found), expected)


def test_autocast_changes_nothing(learned):
    found = scenes(7, 1).candidates
    with torch.autocast("cpu", torch.bfloat16):
        merged = learned(found)
    assert torch.equal(merged.boxes, learned(found).boxes)
    assert not merged.boxes.is_inference()


@pytest.mark.parametrize(
    ("boxes", "count"),
    [([], 0), ([[1, 2, 9, 9]], 1), ([[1, 2, 9, 9]] * 300, 1), ([[5, 5, 5, 5], [0, 0, 0, 8]], 2)],
    ids=["none", "lone", "pile", "no area"],
)
def test_odd_inputs_give_finite_results(device, learned, boxes, count):
    scores = torch.full((len(boxes),), 0.8)
    found = Detections(
        boxes=torch.tensor(boxes).float().reshape(-1, 4),
        scores=scores,
        soft_iou=scores,
        labels=torch.zeros(len(boxes), dtype=torch.int64),
    )
    merged = learned(found.to(device))
    assert len(merged) == count
    assert merged.boxes.isfinite().all()
    assert ((merged.scores >= 0) & (merged.scores <= 1)).all()


def test_embeddings_tell_close_neighbours_from_repeats():
    def twins(seed):
        truth = random_truth(seed, objects=8, images=25)
        truth = replace(truth, boxes=truth.boxes + 100 * torch.arange(len(truth))[:, None])
        # Every object draws a second cluster beside it, but only half have a neighbour there.
        beside = replace(
            truth, boxes=truth.boxes + sizes(truth.boxes)[:, :1] * torch.tensor([0.3, 0, 0.3, 0])
        )
        real = torch.arange(len(truth)) % 2 == 0
        first, second = (candidates_for(x, seed, noise=0.02) for x in (truth, beside))
        owner = box_iou(second.boxes, beside.boxes).argmax(1)
        found = Detections.cat(
            [
                replace(first, embeddings=torch.zeros(len(first), 1)),
                replace(second, scores=second.scores * 0.8, embeddings=real[owner, None].float()),
            ]
        )
        return Labelled(found, type(truth).cat([truth, beside[real]]), 25, 1, 300)

    new = twins(1)
    blind, seeing = (
        fit_learned(Learned(uses_embeddings=uses), twins(0))[0](new.candidates)
        for uses in (False, True)
    )
    assert new.evaluation(seeing).metric("f1") > 0.98 > 0.9 > new.evaluation(blind).metric("f1")


def test_fitting_is_repeatable_even_where_gradients_are_off():
    data = scenes(8, 5)
    with torch.inference_mode():
        first = fit_learned(Learned(), data)[1]
    second = fit_learned(Learned(), data)[1]
    assert torch.equal(first.scores, second.scores)
    assert Evaluation(first, data.truth, 5).metric("ap50") > 0.5


def test_what_is_missing_is_named(learned):
    found = scenes(9, 1).candidates
    with pytest.raises(InputError, match="densekit tune"):
        Learned()(found)
    with pytest.raises(InputError, match="needs soft_iou"):
        learned(replace(found, soft_iou=None))
