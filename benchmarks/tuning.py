"""How long tuning takes, and applying the learned merger."""

import time
from pathlib import Path

import torchvision

from benchmarks.accuracy import DATA_SETS, load, tuned_on
from benchmarks.inputs import shelves
from benchmarks.timing import in_fresh_process, milliseconds, print_table, side_by_side
from densekit.metrics.evaluation import PAPER_CAP
from densekit.tuning import Row, tune
from densekit.tuning.labelled import Labelled
from tests.scenes import candidates_for, random_truth

SKU_110K_VAL_IMAGES = 588


def generated(images: int) -> Labelled:
    """Images as dense as SKU-110K's: 147 objects, with about 2,000 candidates."""
    truth = random_truth(0, objects=147, images=images)
    return Labelled(candidates_for(truth, per_object=14), truth, images, 1, PAPER_CAP)


def seconds_to_tune(data: Path | None, name: str) -> float:
    val = load(data, name, "val") if name in DATA_SETS else generated(SKU_110K_VAL_IMAGES)
    start = time.perf_counter()
    tuned_on(val)
    return time.perf_counter() - start


def time_tuning(data: Path | None) -> None:
    names = [*(DATA_SETS if data else ()), f"{SKU_110K_VAL_IMAGES} generated images"]
    print_table(
        "Tuning every method",
        ["Val set", "Seconds", "Peak MB"],
        ([n, *(f"{x:,.0f}" for x in in_fresh_process(seconds_to_tune, data, n))] for n in names),
    )


def time_applying(data: Path | None) -> None:
    # The shelf candidates have no labels or Soft-IoU. Time doesn't depend on what was learned.
    val, row = generated(5), Row("learned", {"uses_soft_iou": False, "soft_iou_weight": 0.0})
    tuned = tune(val.candidates, val.truth, 5, rows={"learned": row}).mergers["learned"]
    calls = {
        "torchvision NMS": lambda scene: torchvision.ops.nms(scene.boxes, scene.scores, 0.5),
        "learned": tuned.merger,
        "learned, with checks and counting": lambda scene: tuned.merge(scene.boxes, scene.scores),
    }
    print_table(
        "Applying the learned merger, in milliseconds",
        ["Boxes", *calls],
        (
            [f"{size:,}", *map(milliseconds, side_by_side(calls, shelves(data, size)).values())]
            for size in (200, 2_000, 20_000)
        ),
    )


def run(data: Path | None) -> None:
    time_applying(data)
    time_tuning(data)
