import json
import shutil

import pytest
import torch
from PIL import Image

import densekit as library
from densekit.metrics.evaluation import REPORTED
from densekit.runs import Run
from tests import wandb_files
from tests.experiments.small_runs import TINY_DEMO, TWO_CLASS_DEMO

ROWS = ["greedy", "soft-linear", "soft-gaussian", "em-paper", "em"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_learns_and_compares_every_row(run):
    metrics = json.loads(run.metrics_file.read_text())
    assert metrics["best"] in metrics["test"]
    assert all(set(metrics["test"][row]) == set(REPORTED) for row in ROWS)
    assert metrics["test"]["em"]["ap50"] > 0.1
    assert "em-paper" in run.report_file.read_text()


def test_wandb_holds_every_metric_and_an_overlay(run):
    history = wandb_files.history(run.path)
    logged = {key: value for entry in history for key, value in entry.items()}
    for row in ROWS:
        for name in REPORTED:
            assert f"val/{row}/{name}" in logged
            assert logged[f"test/{row}/{name}"] == run.metrics["test"][row][name]
    assert {"train/objectness", "train/box", "train/soft_iou"} <= logged.keys()
    assert set(logged["val/overlays.all_boxes"][0]) == {*ROWS, "truth"}
    assert (
        next(run.path.glob("wandb/*/files")).joinpath(logged["val/overlays.filenames"][0]).is_file()
    )


def test_a_finished_run_is_not_repeated(densekit, run):
    before = snapshot(run.path)
    assert "em-paper" in densekit("run", *TWO_CLASS_DEMO, "--out", run.path).stdout
    assert snapshot(run.path) == before


def test_an_out_that_holds_something_else_is_left_alone(densekit, run):
    before = snapshot(run.path)
    other = densekit("run", *TWO_CLASS_DEMO, "--seed", 1, "--out", run.path, fails=True)
    assert "another experiment: seed_everything was 0, and is now 1" in other.stderr
    not_a_run = densekit("run", *TWO_CLASS_DEMO, "--out", run.path / "data", fails=True)
    assert "is no densekit run" in not_a_run.stderr
    assert snapshot(run.path) == before


def test_the_test_stage_scores_tuned_mergers_as_the_run_did(densekit, run, tmp_path):
    densekit("test", "--config", run.config_file, "--tuned", run.path, "--out", tmp_path)
    logged = {key: v for entry in wandb_files.history(tmp_path) for key, v in entry.items()}
    for row, figures in run.metrics["test"].items():
        assert {name: logged[f"test/{row}/{name}"] for name in figures} == pytest.approx(
            figures, abs=1e-5
        )


def test_a_detector_is_not_reused_for_other_classes(densekit, run, tmp_path):
    options = [*TINY_DEMO, "--data.classes=3", "--reuse", run.path, "--out", tmp_path]
    assert "--start_from" in densekit("run", *options, fails=True).stderr


def test_nothing_is_written_into_the_data_folder(densekit, run):
    data = run.path / "data"
    result = densekit("run", "quick", "--data", data, "--out", data / "run", fails=True)
    assert "inside the data folder" in result.stderr
    assert not (data / "run").exists()


def test_fit_then_validate(densekit, tmp_path):
    options = ["--config", *TINY_DEMO, "--trainer.max_steps=2"]
    densekit("fit", *options, "--out", tmp_path / "fit")
    checkpoint = tmp_path / "fit/checkpoints/detector.ckpt"
    scored = densekit("validate", *options, "--ckpt_path", checkpoint, "--out", tmp_path / "val")
    assert "em-paper" in scored.stdout
    untrained = densekit("validate", *options, "--out", tmp_path / "none", fails=True)
    assert "needs trained weights" in untrained.stderr


def test_fine_tuning_starts_from_a_run_with_other_classes(densekit, run, tmp_path):
    options = [
        *TINY_DEMO,
        "--trainer.max_steps=1",
        "--model.optimiser.learning_rate=0",
        "--data.classes=3",
    ]
    densekit("fit", "--config", *options, "--start_from", run.path, "--out", tmp_path)
    tuned = torch.load(tmp_path / "checkpoints/detector.ckpt")["state_dict"]
    heads = library.load(run.path, "cpu").model.detector.heads
    assert torch.equal(tuned["network.heads.box.weight"], heads.box.weight)
    assert len(tuned["network.heads.objectness.weight"]) == 3


@pytest.mark.parametrize("option", ["--start_from", "--reuse"])
def test_another_runs_damaged_weights_are_refused(densekit, run, tmp_path, option):
    copy = Run(shutil.copytree(run.path, tmp_path / "copy"))
    weights = copy.weights_file("detector")
    weights.write_bytes(weights.read_bytes()[:-1000] + bytes(1000))
    words = [*TWO_CLASS_DEMO, option, copy.path, "--out", tmp_path / "new"]
    assert "is damaged" in densekit("run", *words, fails=True).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["demmo"], "Did you mean demo?"),
        (["quick"], "--data DIR"),
        (["quick", "--data", "nowhere"], "nowhere"),
        (["quick", "--data", "malformed"], "not valid JSON"),
        (["quick", "--data", "boxless"], "no boxes"),
        (["demo", "--minutes", "0"], "--minutes must be above 0"),
        (["demo", "--minuts", "3"], "--minuts"),
        (["demo", "--data.bach_size", "3"], "bach_size"),
        ([*TINY_DEMO, "--rows", "{gredy: null}"], "no method 'gredy'"),
        ([*TINY_DEMO, "--rows", "{em: {powr: 2}}"], "no setting 'powr'"),
        ([*TINY_DEMO, "--rows", "{em: {iou_threshold: 50}}"], "between 0 and 1"),
        ([*TINY_DEMO, "--rows", "{em: {sigma: high}}"], "must be a number"),
        ([*TINY_DEMO, "--rows", "{pairwise: null}"], "needs embeddings"),
        ([*TINY_DEMO, "--model.network.backbone", "resnet19"], "timm has no model"),
        (
            [*TINY_DEMO, "--model.pretrained=true", "--model.network.backbone=resnet18.none"],
            "resnet18.none",
        ),
        ([*TINY_DEMO, "--proposals", "absent.csv"], "No file matches"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(
    densekit, tmp_path, monkeypatch, words, message
):
    monkeypatch.chdir(tmp_path)
    images = [{"id": n, "file_name": f"{n}.png", "width": 32, "height": 32} for n in range(9)]
    labels = json.dumps(
        {"images": images, "annotations": [], "categories": [{"id": 1, "name": "a"}]}
    )
    for folder, text in {"boxless": labels, "malformed": labels[:-9]}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "annotations.json").write_text(text)
        for number in range(9):
            Image.new("L", (32, 32), 20 * number).save(tmp_path / folder / f"{number}.png")

    result = densekit("run", *words, "--out", "out", fails=True)

    assert message in result.stderr
    assert not (tmp_path / "out").exists()
