import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from densekit.errors import InputError
from densekit.mergers import Em, Pairwise
from densekit.tuning import Counting, Row, TunedMerger, load_merger, tune
from densekit.tuning.scale import ScoreScale
from tests.scenes import candidates_for, random_truth

TRUTH = random_truth(0, objects=20, images=6)
FOUND = candidates_for(TRUTH)


@pytest.fixture(scope="module")
def learned():
    return tune(FOUND, TRUTH, 6, rows={"learned": Row("learned")}).mergers["learned"]


@pytest.fixture
def saved(learned, tmp_path):
    learned.save(tmp_path)
    return tmp_path


def test_a_learned_merger_reads_back_exactly_and_takes_arrays(learned, saved):
    arrays = [column.numpy() for column in (FOUND.boxes, FOUND.scores, FOUND.soft_iou)]
    merged = load_merger(saved).merge(*arrays, image_index=FOUND.images.numpy())
    torch.testing.assert_close(merged.columns(), learned(FOUND).columns(), atol=0, rtol=0)
    assert {path.name for path in saved.iterdir()} == {"merger.json", "merger.safetensors"}


def test_every_field_is_stored_and_a_run_folder_is_accepted(tmp_path):
    counting = Counting(0.1, 0.7, 0.4, False, 1.5)
    tuned = TunedMerger(
        Pairwise(iou_threshold=0.3), counting, ScoreScale(1, 2), ("embeddings",), True
    )
    tuned.save(tmp_path / "model")
    assert TunedMerger.load(tmp_path) == tuned


def test_an_image_is_counted_alike_alone_and_in_a_batch(learned):
    for alone, batched in zip(FOUND.unbatch(6), learned(FOUND).unbatch(6), strict=True):
        assert torch.equal(learned(alone).counted, batched.counted)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("format version 2", {"format_version": 2}),
        ("no method", {"method": "magic"}),
        ("damaged", {"counting": {"none_below": "low"}}),
        ("damaged", {"settings": {"iou_threshold": float("nan")}}),
        ("damaged", {"settings": None}),
    ],
)
def test_a_newer_or_damaged_file_is_refused(saved, message, change):
    path = saved / "merger.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        TunedMerger.load(saved)


@pytest.mark.parametrize("damage", ["missing", "cut short", "wrong shape", "not finite"])
def test_damaged_weights_are_refused(saved, damage):
    path = saved / "merger.safetensors"
    weights, content = {k: v.clone() for k, v in load_file(path).items()}, path.read_bytes()
    path.unlink()
    if damage == "cut short":
        path.write_bytes(content[:-100])
    elif damage != "missing":
        centre = weights["centre"][1:] if damage == "wrong shape" else weights["centre"] / 0
        save_file(weights | {"centre": centre}, path)
    with pytest.raises(InputError, match="damaged"):
        TunedMerger.load(saved)


def test_candidates_unlike_those_it_was_tuned_on_are_refused(learned):
    with pytest.raises(InputError, match="tuned on candidates with soft_iou"):
        learned(replace(FOUND, soft_iou=None))
    with pytest.raises(InputError, match="between 0 and 1"):
        learned(replace(FOUND, scores=FOUND.scores * 100))


@pytest.mark.parametrize("raw", [lambda s: s * 100, lambda s: s * 5 - 1], ids=["percent", "margin"])
def test_raw_scores_keep_their_order(raw):
    found = replace(FOUND, scores=raw(torch.linspace(0, 1, len(FOUND))))
    scores = TunedMerger.untuned(Em(), found).scale(found.scores)
    assert 0 < scores[0] < scores[-1] < 1
    assert (scores.diff() > 0).all()


def test_soft_iou_that_tuning_never_saw_changes_nothing():
    plain = replace(FOUND, soft_iou=None)
    tuned = tune(plain, TRUTH, 6, rows={"greedy": Row("greedy")}).mergers["greedy"]
    assert torch.equal(tuned(FOUND).scores, tuned(plain).scores)
