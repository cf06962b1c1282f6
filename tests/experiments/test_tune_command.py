import json
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pandas as pd
import pytest

from densekit.detections import DetectionSet, TruthSet
from densekit.files import write_detections, write_truth
from densekit.mergers import METHODS, Merger
from densekit.tuning import TunedMerger
from tests.scenes import candidates_for, random_truth

NAMES = [f"{number}.jpg" for number in range(10)]
TUNE = ["tune", "val.csv", "--truth", "val.json", "--out", "tuned"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, split in enumerate(["val", "test"]):
        truth = random_truth(seed, objects=20, images=len(NAMES))
        write_truth(f"{split}.json", TruthSet(truth, NAMES))
        write_detections(f"{split}.csv", DetectionSet(candidates_for(truth), NAMES))


def test_tune_then_merge_beats_plain_nms_on_new_images(densekit):
    output = densekit(*TUNE, "--method", "greedy", "--method", "learned").stdout
    assert "Against greedy" in output
    assert "Chose learned" in output
    densekit("merge", "test.csv", "--tuned", "tuned", "--out", "ours.csv", "--counts", "counts.csv")
    densekit("merge", "test.csv", "--method", "greedy", "--out", "nms.csv")
    ours, nms = (
        json.loads(densekit("evaluate", name, "--truth", "test.json", "--json").stdout)
        for name in ("ours.csv", "nms.csv")
    )
    assert ours["ap"] > nms["ap"]
    assert ours["f1"] > nms["f1"]
    counts = pd.read_csv("counts.csv")
    assert counts["count"].sum() == pd.read_csv("ours.csv")["counted"].sum()
    assert counts["count"].between(counts["low"], counts["high"]).all()


def test_json_describes_what_was_saved(densekit):
    options = ["--method", "greedy", "--method", "em", "--objective", "f1", "--json"]
    report = json.loads(densekit(*TUNE, *options).stdout)
    rows, saved = report["cross_validated"], TunedMerger.load("tuned").merger
    assert report["best"] == saved.method == max(rows, key=lambda row: rows[row]["f1"])
    assert rows[saved.method]["settings"] == saved.settings()
    gain = rows["em"]["f1"] - rows["greedy"]["f1"]
    assert rows["em"]["against_greedy"]["value"] == pytest.approx(gain)


def test_an_earlier_result_is_replaced_only_on_request(densekit):
    densekit(*TUNE, "--method", "greedy")
    assert "--overwrite" in densekit(*TUNE, "--method", "soft-linear", fails=True).stderr
    assert TunedMerger.load("tuned").merger.method == "greedy"
    densekit(*TUNE, "--method", "soft-linear", "--overwrite")
    assert TunedMerger.load("tuned").merger.method == "soft-linear"


def test_truth_for_other_images_is_refused(densekit, tmp_path):
    write_truth("val.json", TruthSet(random_truth(0), ["elsewhere.jpg"]))
    assert "share no image" in densekit(*TUNE, fails=True).stderr
    assert not (tmp_path / "tuned").exists()


def test_classes_that_tuning_ignored_dont_count_an_object_twice(densekit):
    found = pd.read_csv("val.csv")
    found.to_csv("plain.csv", index=False)
    found.assign(**{"class": ["car", "van"] * (len(found) // 2)}).to_csv("val.csv", index=False)
    densekit(*TUNE, "--method", "greedy")
    for name in ("val", "plain"):
        densekit("merge", f"{name}.csv", "--tuned", "tuned", "--out", f"{name}-merged.csv")
    with_classes, plain = (pd.read_csv(f"{name}-merged.csv") for name in ("val", "plain"))
    assert with_classes["counted"].sum() == plain["counted"].sum() > 0


@dataclass(frozen=True, kw_only=True)
class ScoreCut(Merger):
    method: ClassVar = "score-cut"
    search_space: ClassVar = {"least": (0.1, 0.5, 0.99)}

    least: float = 0.99

    def merge(self, candidates, groups):
        ranked = candidates[candidates.scores.argsort(descending=True)]
        return ranked[ranked.scores >= self.least]


def test_a_merger_that_is_listed_is_tuned_stored_and_applied(densekit, monkeypatch):
    monkeypatch.setitem(METHODS, ScoreCut.method, ScoreCut)
    densekit(*TUNE, "--method", "score-cut")
    least = TunedMerger.load("tuned").merger.least
    densekit("merge", "test.csv", "--tuned", "tuned", "--out", "out.csv")
    assert least < 0.99
    assert len(pd.read_csv("out.csv")) > 0
    unknown = densekit("merge", "test.csv", "--method", "cut", "--out", "out.csv", fails=True)
    assert "score-cut" in unknown.stderr


def test_labelled_images_that_were_never_exported_change_nothing(densekit):
    labels = json.loads(Path("val.json").read_text())
    found = pd.read_csv("val.csv")
    found[found["image_name"].isin(NAMES[1::2])].to_csv("val.csv", index=False)
    assert "They are left out" in densekit(*TUNE, "--method", "greedy").stderr
    with_spare_labels = TunedMerger.load("tuned")

    labels["images"] = labels["images"][1::2]
    labels["annotations"] = [x for x in labels["annotations"] if x["image_id"] % 2 == 0]
    Path("val.json").write_text(json.dumps(labels))
    densekit(*TUNE, "--method", "greedy", "--overwrite")
    assert TunedMerger.load("tuned") == with_spare_labels
