import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

from densekit.detections import Truth
from densekit.modules.anchors import anchor_grid, decode, encode
from densekit.modules.assignment import assign_by_overlap, assign_by_quality
from densekit.modules.heads import HeadOutputs
from densekit.modules.pairs import contrastive_loss, label_pairs, sample_pairs
from densekit.modules.soft_iou import SoftIouDesign, detection_losses
from tests.scenes import candidates_for, random_truth

CPU = torch.device("cpu")
POINTS = anchor_grid([4], [(32, 32)], [4.0], [1.0], CPU)


def random_outputs(grid, seed=0):
    torch.manual_seed(seed)
    objectness, deltas, soft_iou, embeddings = torch.randn(1, len(grid.boxes), 6).split(
        [1, 4, 1, 0], 2
    )
    return HeadOutputs(
        *(t.clone().requires_grad_() for t in (objectness - 3, deltas / 3, soft_iou, embeddings))
    )


def truth_of(boxes, ignored=None):
    flags = torch.tensor(ignored or [False] * len(boxes))
    return Truth(boxes=torch.tensor(boxes).float(), labels=flags.long() * 0, ignored=flags)


def test_decoding_undoes_encoding():
    boxes = random_truth(0, objects=1024).boxes
    torch.testing.assert_close(
        decode(encode(boxes, POINTS.boxes), POINTS.boxes), boxes, atol=1e-3, rtol=0
    )


@given(st.integers(0, 999))
def test_assignment_by_overlap_equals_torchvisions_matcher(seed):
    grid = anchor_grid([8, 16], [(14, 14), (7, 7)], [3.0, 4.0], [0.5, 1.0, 2.0], CPU)
    truth = random_truth(seed, objects=12)
    ious = box_iou(truth.boxes, grid.boxes)
    expected = Matcher(0.5, 0.4, allow_low_quality_matches=True)(ious)

    assigned = assign_by_overlap(grid, truth)

    state = torch.full_like(expected, Matcher.BELOW_LOW_THRESHOLD)
    state[assigned.undecided] = Matcher.BETWEEN_THRESHOLDS
    state[assigned.positives] = assigned.objects
    # torchvision hands an object's last resort to whichever object that anchor overlaps most.
    last_resort = (expected >= 0) & (ious.amax(0) < 0.5)
    assert torch.equal(state[~last_resort], expected[~last_resort])
    assert (state[last_resort] >= 0).all()


def test_objects_from_6_to_600_pixels_all_get_anchors_on_their_level():
    grid = anchor_grid([4, 8, 16, 32, 64], [(256 >> n,) * 2 for n in range(5)], [4.0], [1.0], CPU)
    sides = [2, 6, 20, 100, 200, 400, 600]
    truth = truth_of([[301, 301, 301 + side, 301 + side] for side in sides])

    assigned = assign_by_quality(grid, truth, random_outputs(grid))

    strides = (grid.boxes[assigned.positives, 2] - grid.boxes[assigned.positives, 0]) / 4
    pairs = set(zip(assigned.objects.tolist(), strides.tolist(), strict=True))
    assert pairs == set(enumerate([4, 4, 4, 8, 16, 32, 64]))
    assert len(assigned.positives.unique()) == len(assigned.positives)


def test_the_soft_iou_loss_is_the_papers_equation():
    truth, outputs = random_truth(1, objects=20), random_outputs(POINTS)
    terms = []
    for anchor, logit, deltas, guess in zip(
        POINTS.boxes, *(t[0] for t in outputs[:3]), strict=True
    ):
        if logit.sigmoid() > 0.1:
            iou = box_iou(decode(deltas, anchor)[None], truth.boxes).max().item()
            c = guess.sigmoid().item()
            terms.append(-(iou * math.log(c) + (1 - iou) * math.log(1 - c)))

    loss = detection_losses(SoftIouDesign(), outputs, POINTS, truth)["soft_iou"]

    assert loss.item() == pytest.approx(sum(terms) / len(terms), rel=1e-5)


@pytest.mark.parametrize("assignment", ["quality", "overlap"])
def test_an_ignored_region_teaches_nothing(assignment):
    truth = truth_of([[8, 8, 24, 24], [64, 0, 128, 128]], ignored=[False, True])
    outputs = random_outputs(POINTS)

    terms = detection_losses(SoftIouDesign(assignment=assignment), outputs, POINTS, truth)
    sum(terms.values()).backward()

    slopes = torch.cat([t.grad[0] for t in outputs[:3]], 1).abs().sum(1).view(32, 32)
    assert (slopes[:, 16:] == 0).all()
    assert (slopes[16:, :16] > 0).all()


def test_pairs_are_dissimilar_only_on_two_different_objects():
    truth = random_truth(2, objects=40)
    found = candidates_for(truth, per_object=4, noise=0.2)
    fit, nearest = box_iou(found.boxes, truth.boxes).max(1)
    objects = [int(row) if iou >= 0.5 else None for iou, row in zip(fit, nearest, strict=True)]
    overlapping = (box_iou(found.boxes, found.boxes) > 0.3).triu(1).nonzero().tolist()
    expected = {(a, b, len({objects[a], objects[b]} - {None}) < 2) for a, b in overlapping}

    pairs = label_pairs(found.boxes, found.images, truth, 0.3)

    assert set(zip(*(column.tolist() for column in pairs), strict=True)) == expected
    assert sample_pairs(pairs, 32).similar.tolist() == [False] * 8 + [True] * 24


def test_the_contrastive_loss_is_the_papers_equation():
    distances, similar = torch.tensor([0.2, 1.5, 0.3, 1.4]), torch.tensor([1, 1, 0, 0]).bool()
    assert contrastive_loss(distances, similar).item() == pytest.approx((0.2 + 1.5 + 0.7 + 0) / 4)
