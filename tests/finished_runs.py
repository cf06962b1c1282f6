"""A finished run that took no training: generated shelves, and candidates made from their truth.

Its names are those that break careless pages and charts.
"""

import json
import shutil
from dataclasses import replace
from functools import wraps
from unittest import mock

import numpy as np
import torch
import yaml
from click.testing import CliRunner
from PIL import Image

from densekit.datamodules.shelf_scenes import draw_shelves
from densekit.detections import Detections, DetectionSet, Truth, TruthSet
from densekit.experiments.cli import cli
from densekit.files import write_detections, write_truth
from densekit.metrics.occlusion import most_overlapped
from densekit.runs import Run
from tests.scenes import candidates_for

SIZE, IMAGES = (192, 144), 6
CLASS_NAMES = ["</script><b>x</b>", "tin"]
ODD_ROW = "_$a$ <b>x</b>"
ROWS = {
    "greedy": {"iou_threshold": 0.5},
    "em": {"iou_threshold": 0.5, "power": 3.0, "sigma": 1.0},
    ODD_ROW: {"method": "pairwise", "iou_threshold": 0.3},
}


def once(build):
    """Like a session fixture, for tests in several folders."""
    built = []

    @wraps(build)
    def shared(tmp_path_factory):
        if not built:
            built.append(build(tmp_path_factory))
        return built[0]

    return shared


@once
def inputs(tmp_path_factory):
    """A folder with `data/`, `proposals.csv` and `recipe.yaml`."""
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    names, proposals = [], []
    for seed, split in enumerate(("train", "val", "test")):
        labels = _write_split(folder / "data", split, rng)
        found = candidates_for(labels.truth, seed, per_object=4, noise=0.16)
        objects = torch.from_numpy(most_overlapped(found, labels.truth)[0])
        embeddings = torch.from_numpy(rng.random((len(labels.truth), 4), np.float32))[objects]
        proposals.append(
            replace(found, embeddings=embeddings, image_index=found.images + len(names))
        )
        names += labels.image_names
    everything = DetectionSet(Detections.cat(proposals), names, CLASS_NAMES)
    write_detections(folder / "proposals.csv", everything)
    recipe = {
        "data": {"root": str(folder / "data")},
        "proposals": str(folder / "proposals.csv"),
        "trainer": {"accelerator": "cpu"},
        "rows": ROWS,
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    return folder


@once
def finished_run(tmp_path_factory):
    """Made once for all tests, so change only a `copy_of` it."""
    out = tmp_path_factory.mktemp("runs") / "shelves"
    words = ["run", str(inputs(tmp_path_factory) / "recipe.yaml"), "--out", str(out)]
    with mock.patch.dict("os.environ", WANDB_MODE="offline"):
        result = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return Run(out)


def copy_of(run, folder):
    shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("wandb"))
    return Run(folder)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def without_images(run, folder):
    copy = copy_of(run, folder)
    edit_json(copy.record_file, images={"test": [f"gone/{n}.jpg" for n in range(IMAGES)]})
    return copy


def _write_split(root, split, rng):
    scenes = [draw_shelves(*SIZE, len(CLASS_NAMES), rng) for _ in range(IMAGES)]
    names = [f"{split}_{number} <img src=x>.jpg" for number in range(IMAGES)]
    (root / "images" / split).mkdir(parents=True)
    for scene, name in zip(scenes, names, strict=True):
        Image.fromarray(scene.image).save(root / "images" / split / name)
    truths = [
        Truth(
            boxes=torch.tensor(scene.boxes).float(),
            labels=torch.tensor(scene.labels).long(),
            ignored=torch.zeros(len(scene.boxes), dtype=torch.bool),
        )
        for scene in scenes
    ]
    labels = TruthSet(Truth.batch(truths), names, CLASS_NAMES, [SIZE] * IMAGES)
    write_truth(root / "annotations" / f"{split}.json", labels)
    return labels
