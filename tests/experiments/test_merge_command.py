import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import torch
from torchvision.ops import batched_nms

from densekit.detections import DetectionSet
from densekit.files import read_detections, write_detections
from densekit.mergers import Em, Greedy
from densekit.tuning import TunedMerger
from tests.scenes import random_candidates

NAMES, CLASSES = ["day 1/a.jpg", "=b,c.png"], ["can", "jar"]
FOUND = replace(random_candidates(0, images=2, classes=2), soft_iou=None)


@pytest.fixture(autouse=True)
def boxes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_detections("boxes.csv", DetectionSet(FOUND, NAMES, CLASSES))
    return tmp_path / "boxes.csv"


@pytest.mark.parametrize("out", ["out.csv", "out.csv.gz", "out.json"])
def test_the_whole_list_of_em_is_written_under_the_given_names(densekit, out):
    densekit("merge", "boxes.csv", "--out", out)
    written, expected = read_detections(out), Em()(FOUND)
    assert sorted(written.image_names) == sorted(NAMES)
    torch.testing.assert_close(written.detections.scores.sort(descending=True)[0], expected.scores)
    assert torch.equal(written.detections.counted, written.detections.scores >= 0.5)


def test_settings_and_counts_agree_with_torchvision(densekit):
    options = ["--method", "greedy", "--set", "iou_threshold=0.3", "--counts", "counts.csv"]
    densekit("merge", "boxes.csv", "--out", "out.csv", *options)
    kept = FOUND[batched_nms(FOUND.boxes, FOUND.scores, FOUND.images * 2 + FOUND.labels, 0.3)]
    counted = kept[kept.scores >= 0.5]
    counts = pd.read_csv("counts.csv")
    assert len(pd.read_csv("out.csv")) == len(kept)
    assert sorted(counts["count"]) == sorted(
        (counted.images * 2 + counted.labels).bincount().tolist()
    )
    assert counts["low"].isna().all()


def test_the_untuned_count_can_start_from_another_score(densekit):
    densekit("merge", "boxes.csv", "--out", "out.csv", "--count-from", 0.25)
    merged = pd.read_csv("out.csv")
    assert merged["score"].between(0.25, 0.5).any()
    assert merged["counted"].tolist() == (merged["score"] >= 0.25).tolist()


def test_the_score_to_count_from_is_on_the_detectors_own_scale(densekit):
    boxes = pd.read_csv("boxes.csv")
    boxes.assign(score=100 * boxes["score"]).to_csv("percent.csv", index=False)
    counted = []
    for file, least in ("boxes.csv", 0.25), ("percent.csv", 25):
        densekit("merge", file, "--out", "out.csv", "--method", "greedy", "--count-from", least)
        counted.append(pd.read_csv("out.csv")["counted"].tolist())
    assert counted[0] == counted[1]
    assert 0 < sum(counted[0]) < len(counted[0])


def test_boxes_that_have_been_through_nms_get_a_note(densekit, monkeypatch):
    monkeypatch.setattr("densekit.tuning.unmerged._ENOUGH_BOXES", 20)
    assert not densekit("merge", "boxes.csv", "--out", "once.csv", "--method", "greedy").stderr
    assert "merged already" in densekit("merge", "once.csv", "--out", "twice.csv").stderr


def test_raw_margins_are_counted_from_zero(densekit):
    margins = replace(FOUND, scores=FOUND.scores * 4 - 2)
    write_detections("dpm.csv", DetectionSet(margins, NAMES, CLASSES))
    result = densekit("merge", "dpm.csv", "--out", "out.csv", "--method", "greedy")
    assert "sigmoid" in result.stderr
    assert pd.read_csv("out.csv")["counted"].sum() == (Greedy()(margins).scores >= 0).sum()


def test_a_file_without_boxes_gives_counts_of_zero(densekit, boxes):
    boxes.write_text("image_name,x1,y1,x2,y2,score\na.jpg,,,,,\n")
    densekit("merge", "boxes.csv", "--out", "out.csv", "--counts", "counts.csv")
    assert pd.read_csv("counts.csv")["count"].tolist() == [0]


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("would overwrite", ["--out", "sub/../boxes.csv"]),
        ("would overwrite", ["--out", "link.csv"]),
        ("would overwrite", ["--counts", "boxes.csv"]),
        ("would overwrite", ["--counts", "out.csv"]),
        ("would overwrite", ["--tuned", "tuned", "--out", "tuned/merger.json"]),
        ("is a folder", ["--out", "tuned"]),
        ("Remove --method", ["--tuned", "tuned", "--method", "em"]),
        ("--count-from", ["--tuned", "tuned", "--count-from", "0"]),
        ("between 0 and 1", ["--count-from", "25"]),
        ("written as CSV", ["--counts", "counts.xlsx"]),
        ("holds no merger.json", ["--tuned", "nowhere"]),
        ("with soft_iou", ["--tuned", "tuned"]),
        ("densekit tune", ["--method", "learned"]),
        ("no method", ["--method", "best"]),
        ("em's settings", ["--set", "threshold=1"]),
        ("Can't set sigma", ["--set", "sigma=wide"]),
        ("Can't set power", ["--set", "power=nan"]),
        ("between 0 and 1", ["--set", "iou_threshold=50"]),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(densekit, boxes, message, options):
    TunedMerger(Em(), needs=("soft_iou",)).save("tuned")
    boxes.with_name("link.csv").hardlink_to(boxes)
    before = {path: path.read_bytes() for path in boxes.parent.rglob("*.*")}
    assert (
        message in densekit("merge", "boxes.csv", "--out", "out.csv", *options, fails=True).stderr
    )
    assert {path: path.read_bytes() for path in boxes.parent.rglob("*.*")} == before


def test_merging_loads_nothing_slow():
    script = (
        "import sys; from densekit.experiments.commands.merge import merge;"
        "merge(['boxes.csv', '--out', 'out.csv'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True, text=True
    )
    slow = {"torch._dynamo", "pytorch_lightning", "faster_coco_eval", "pandas", "torchvision"}
    assert slow.isdisjoint(loaded.stdout.split())
