"""What is timed. A function here loads its input, and returns the job that a user would call."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

import densekit
from benchmarks.interfaces.measuring import Job
from benchmarks.interfaces.workload import ROWS, Workload
from densekit import analysis
from densekit.batch import Batch
from densekit.callbacks.merging import ScoreMergers
from densekit.detections import Detections, DetectionSet, Truth
from densekit.drawing import class_colours, draw_boxes
from densekit.files import read_detections, write_detections
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.metric import DetectionMetrics
from densekit.modules.detector import StoredProposals
from densekit.runs import Run
from densekit.tuning import tune
from tests.trainers import bare_trainer

BATCH = 8


class Feature(NamedTuple):
    """A row of the table.

    Attributes:
        job: as text, a command line to run in the workload's folder. It may name `Size`'s fields.
        unit: the field of `Size` that the job grows with, if any.
    """

    feature: str
    interface: str
    job: Callable[[Workload], Job] | str
    unit: str | None = "images"


def command(feature: str, name: str, arguments: str, unit: str | None = "images") -> Feature:
    return Feature(feature, f"densekit {name}", f"densekit {name} {arguments}", unit)


def on_one_image(call: Callable[[Detections], Any], workload: Workload) -> Job:
    scenes = cycle(workload.scenes())
    return lambda: call(next(scenes))


def tuned_merger(row: str, workload: Workload) -> Job:
    merger = Run(workload.run.path).merger(row)
    return on_one_image(lambda d: merger.merge(d.boxes, d.scores, d.soft_iou), workload)


def callback(workload: Workload) -> Job:
    run, images = Run(workload.run.path), workload.size.images
    truths = workload.truth().unbatch(images)
    batches = [
        Batch(
            torch.zeros(len(ids), 3, 1, 1, dtype=torch.uint8),
            Truth.batch([truths[image] for image in ids]),
            torch.ones(len(ids), 2),
            ids,
        )
        for ids in torch.arange(images).split(BATCH)
    ]
    trainer = bare_trainer(callbacks=[ScoreMergers({row: run.merger(row) for row in ROWS})])
    proposer = StoredProposals(workload.detections("candidates"), images)
    return partial(trainer.validate, proposer, DataLoader(batches, None), verbose=False)


def evaluation(workload: Workload) -> Job:
    merged, truth = workload.detections("merged"), workload.truth()
    return lambda: Evaluation(merged, truth, workload.size.images).metrics()


def metric(workload: Workload) -> Job:
    images = workload.size.images
    merged, truth = workload.detections("merged").unbatch(images), workload.truth().unbatch(images)

    def job() -> None:
        metrics = DetectionMetrics()
        for image in range(images):
            metrics.update(merged[image], truth[image], torch.tensor([image]))
        metrics.compute()

    return job


def error_costs(workload: Workload) -> Job:
    merged, truth = workload.detections("merged"), workload.truth()
    return lambda: analysis.error_costs(Evaluation(merged, truth, workload.size.images))


def tuning(workload: Workload) -> Job:
    return partial(tune, workload.detections("candidates"), workload.truth(), workload.size.images)


def reading(suffix: str, workload: Workload) -> Job:
    return partial(read_detections, workload.folder / f"candidates.{suffix}")


def writing(suffix: str, workload: Workload) -> Job:
    found = DetectionSet(workload.detections("candidates"), workload.names)
    return partial(write_detections, workload.folder / f"written.{suffix}", found)


def drawing(workload: Workload) -> Job:
    scene, side = workload.scenes()[0], 4096
    boxes = scene.boxes * (side / scene.boxes.max())
    photo = np.full((side, side, 3), 128, np.uint8)
    return partial(draw_boxes, photo, boxes, class_colours(scene.labels))


_MERGERS: dict[str, Callable[[Detections], Any]] = {
    "nms": lambda d: densekit.nms(d.boxes, d.scores, 0.5),
    "soft_nms": lambda d: densekit.soft_nms(d.boxes, d.scores),
    "pairwise_nms": lambda d: densekit.pairwise_nms(d.boxes, d.scores, d.embeddings, 0.5, 1.0),
    "em_merge": lambda d: densekit.em_merge(d.boxes, d.scores, d.soft_iou),
}
FEATURES = (
    Feature("Start-up", "densekit --help", "densekit --help", None),
    Feature("Start-up", "import torch", "python -c 'import torch'", None),
    *(Feature("Merging", name, partial(on_one_image, f), "boxes") for name, f in _MERGERS.items()),
    Feature("Tuned em", "TunedMerger.merge", partial(tuned_merger, "em"), "boxes"),
    Feature("Tuned learned", "TunedMerger.merge", partial(tuned_merger, "learned"), "boxes"),
    Feature("Merging and scoring three rows", "ScoreMergers", callback),
    command("Merging by em", "merge", "candidates.csv --out out.csv"),
    Feature("Scoring", "Evaluation", evaluation),
    Feature("Scoring", "DetectionMetrics", metric),
    command("Scoring", "evaluate", "merged.csv --truth truth.json"),
    Feature("Tuning six methods", "tune", tuning),
    command("Tuning six methods", "tune", "candidates.csv --truth truth.json --out tuned"),
    Feature("Reading CSV", "read_detections", partial(reading, "csv")),
    Feature("Writing CSV", "write_detections", partial(writing, "csv")),
    Feature("Reading JSON", "read_detections", partial(reading, "json")),
    Feature("Writing JSON", "write_detections", partial(writing, "json")),
    command("Checking 1-megapixel images", "data check", "data --sheet sheet.jpg"),
    Feature("Drawing on 16 megapixels", "draw_boxes", drawing, "boxes"),
    Feature("Error analysis", "error_costs", error_costs),
    command("The report on three rows", "report", "run"),
)
