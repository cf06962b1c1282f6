"""The papers' tables, computed from a run folder and set beside the published figures."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
import yaml

from densekit.analysis.comparison import CROWDED_F1, paired_gains
from densekit.detections import Detections, Truth
from densekit.files.text import read_json
from densekit.mergers import Greedy, Merger, SoftGaussian, SoftLinear
from densekit.metrics.crowd import crowdhuman_metrics
from densekit.metrics.evaluation import REPORTED, Evaluation
from densekit.metrics.matching import COCO_THRESHOLDS, FALSE_POSITIVE, overlapping
from densekit.metrics.names import TITLES, formatted
from densekit.metrics.occlusion import CROWDED, OcclusionScores
from densekit.overlaps.objects import object_shown, objects_in_pair
from densekit.runs import Run

PUBLISHED: dict[str, Any] = yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes())
# Merging thousands of dense images once more would keep a job's GPUs idle for minutes.
_MOST_TIMED_IMAGES = 200


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def scores(run: Run, published: dict[str, Any]) -> Table:
    """Each row's test figures, with the paper's in brackets. Rows that we only quote follow."""
    names = list(next(iter(published.values()), REPORTED))
    measured = {row: run.evaluation(row).metrics() for row in run.rows}
    rows = [
        [
            row,
            *(
                _beside(n, measured.get(row, {}).get(n), published.get(row, {}).get(n))
                for n in names
            ),
        ]
        for row in {**measured, **published}
    ]
    return Table("Test figures", ["", *(TITLES[name] for name in names)], rows)


def speed(run: Run, published: dict[str, Any]) -> Table:
    network = read_json(run.timing_file)["seconds_per_image"]
    images, rows = len(run.truth().image_names), []
    timed = torch.arange(images) % math.ceil(images / _MOST_TIMED_IMAGES) == 0
    for row in run.rows:
        merger, candidates = run.merger(row), run.candidates("test", row).of_images(timed)
        counted = len(run.evaluation(row).counted) / images  # which also warms the merger up
        start = perf_counter()
        merger(candidates)
        merging = (perf_counter() - start) / int(timed.sum())
        rate = 1 / (network + merging)
        cells = (1000 * network, 1000 * merging, rate, rate * counted)
        rows.append([row, *(f"{value:,.1f}" for value in cells)])
    header = ["", "Detector, ms", "Merger on a CPU, ms", "Frames a second", "Detections a second"]
    return Table("Speed on the test images, with one device", header, rows)


def by_threshold(run: Run, published: dict[str, Any]) -> Table:
    """AP at each evaluation threshold, with N_t and D_t chosen for it on val."""
    columns = {}
    for row in _rows_of(run, "greedy", "pairwise"):
        trials = list(_grid(run.merger(row).merger, held=run.config["rows"][row]))
        on_val = np.array([_ap_by_threshold(run, row, "val", trial) for trial in trials])
        chosen = [trials[best] for best in on_val.argmax(0)]
        on_test = {trial: _ap_by_threshold(run, row, "test", trial) for trial in set(chosen)}
        paper = published.get(run.config["rows"][row]["method"], [None] * len(chosen))
        columns[row] = [_beside("ap", on_test[t][i], paper[i]) for i, t in enumerate(chosen)]
        columns[f"{row}: N_t, D_t"] = [_thresholds(trial) for trial in chosen]
    rows = [
        [f"{t:.2f}", *cells] for t, *cells in zip(COCO_THRESHOLDS, *columns.values(), strict=True)
    ]
    return Table("Test AP by evaluation threshold", ["IoU", *columns], rows)


def occlusion(run: Run, published: dict[str, Any]) -> Table:
    bins = {row: OcclusionScores(run.evaluation(row)).bins() for row in run.rows}
    rows = []
    for span, first in bins[run.best].items():
        paper = published.get(span, {})
        cells = [
            f"{_beside('f1', of[span]['f1'], paper.get(row))} / {formatted('', of[span]['recall'])}"
            for row, of in bins.items()
        ]
        rows.append([span, formatted("objects", first["objects"]), *cells])
    title = "Test F1 / recall, by each object's overlap with another"
    return Table(title, ["Overlap", "Objects", *bins], rows)


def gains(run: Run, published: dict[str, Any]) -> Table:
    """Each row against the first, on the same resamples of the test images."""
    baseline, *others = run.rows
    measures = {"AP50": "ap50", "AP": "ap", f"F1 at overlap ≥ {CROWDED}": CROWDED_F1}
    evaluations = {row: run.evaluation(row) for row in run.rows}
    table = paired_gains(evaluations, baseline, list(measures.values()))

    def points(row: str, metric: str) -> str:
        gain, low, high = 100 * table.loc[(row, metric), ["difference", "low", "high"]]
        return "–" if np.isnan(gain) else f"{gain:+.1f} [{low:+.1f}, {high:+.1f}]"

    rows = [[row, *(points(row, metric) for metric in measures.values())] for row in others]
    return Table(f"Points gained over {baseline} on test [95% interval]", ["", *measures], rows)


def sweeps(run: Run, published: dict[str, Any]) -> Table:
    """The paper's tables VII and VIII. They describe the test split, and choose nothing."""
    fixed: dict[str, tuple[str, Merger]] = {}
    for tenth in range(7):
        fixed[f"greedy, N_t {tenth / 10}"] = run.best, Greedy(iou_threshold=tenth / 10)
    for tenth in range(5):
        fixed[f"soft-linear, θ {tenth / 10}"] = run.best, SoftLinear(score_threshold=tenth / 10)
    for sigma in (0.1, 0.2, 0.3, 0.4, 0.5):
        fixed[f"soft-gaussian, σ {sigma}"] = (
            run.best,
            SoftGaussian(sigma=sigma, score_threshold=0.2),
        )
    fixed |= {row: (row, run.merger(row).merger) for row in _rows_of(run, "pairwise")}
    rows = []
    for name, (row, merger) in fixed.items():
        evaluation = _evaluate(run, row, "test", merger)
        outcome = evaluation.matches.outcome[0]
        right, wrong = int((outcome >= 0).sum()), int((outcome == FALSE_POSITIVE).sum())
        shares = right / evaluation.objects.sum(), right / max(right + wrong, 1)
        ap50 = _beside("ap50", evaluation.metric("ap50"), published.get(name))
        rows.append([name, f"{right:,}", f"{wrong:,}", *(f"{x:.3f}" for x in shares), ap50])
    header = ["", "True", "False", "Recall", "Precision", "AP50"]
    return Table("Every merged box on test, at fixed thresholds", header, rows)


def pairs(run: Run, published: dict[str, Any]) -> Table:
    """The paper's table IX: how many objects the overlapping pairs of candidates show."""
    truth = run.truth().truth
    images, rows = len(run.truth().image_names), []
    scenes = list(zip(run.candidates().unbatch(images), truth.unbatch(images), strict=True))
    for threshold in (0.0, 0.1, 0.2, 0.3):
        totals = sum(_pair_counts(*scene, threshold) for scene in scenes)
        paper = published.get(f"above {threshold}", [None] * 4)
        cells = (_beside("objects", int(n), p) for n, p in zip(totals, paper, strict=True))  # type: ignore[arg-type]
        rows.append([f"{threshold:.1f}", *cells])
    header = ["IoU above", "True pairs", "Candidate pairs on 0 objects", "on 1", "on 2"]
    return Table("Overlapping pairs on test", header, rows)


def crowdhuman(run: Run, published: dict[str, Any]) -> Table:
    truth, rows = run.truth(), []
    for row in run.rows:
        figures = crowdhuman_metrics(
            run.evaluation(row).detections, truth.truth, np.array(truth.image_sizes)
        )
        rows.append([row, *(formatted(name, value) for name, value in figures.items())])
    return Table("Test figures by CrowdHuman's protocol", ["", *map(TITLES.get, figures)], rows)  # type: ignore[list-item]


TABLES: dict[str, Callable[[Run, dict[str, Any]], Table]] = {
    table.__name__.replace("_", "-"): table
    for table in (scores, speed, by_threshold, occlusion, gains, sweeps, pairs, crowdhuman)
}


def tables_of(run: Run) -> list[Table]:
    """The tables that the run's recipe asks for."""
    published = PUBLISHED.get(run.config["published"], {})
    tables = []
    for name in run.config["tables"]:
        table = TABLES[name](run, published.get(name, {}))
        note = " (in brackets, as published)" if name in published else ""
        tables.append(table._replace(title=table.title + note))
    return tables


def _beside(name: str, ours: float | None, theirs: float | None) -> str:
    return formatted(name, ours) + ("" if theirs is None else f" ({formatted(name, theirs)})")


def _rows_of(run: Run, *methods: str) -> list[str]:
    return [row for row in run.rows if run.config["rows"][row]["method"] in methods]


def _grid(merger: Merger, held: Container[str]) -> Iterator[Merger]:
    """Settings that the recipe holds stay: below a held N_t, boxes were given no embeddings."""
    space = {name: values for name, values in merger.search_space.items() if name not in held}
    for values in itertools.product(*space.values()):
        yield replace(merger, **dict(zip(space, values, strict=True)))  # type: ignore[arg-type]


def _thresholds(merger: Merger) -> str:
    settings = merger.settings()
    return ", ".join(
        f"{settings[n]:g}" for n in ("iou_threshold", "distance_threshold") if n in settings
    )


def _evaluate(run: Run, row: str, split: str, merger: Merger) -> Evaluation:
    """`merger` in place of the row's own, on scores that are scaled as the row scales them."""
    truth = run.truth(split)
    merged = replace(run.merger(row), merger=merger)(run.candidates(split, row))
    return Evaluation(merged, truth.truth, len(truth.image_names), cap=run.config["cap"])


def _ap_by_threshold(run: Run, row: str, split: str, merger: Merger) -> np.ndarray:
    evaluation = _evaluate(run, row, split, merger)
    return np.nanmean(evaluation.ranking(evaluation.cap).curves()[0], axis=(1, 2))


def _pair_counts(candidates: Detections, truth: Truth, threshold: float) -> np.ndarray:
    objects = truth[~truth.ignored]
    true_pairs = overlapping(objects, objects, threshold)
    shown = object_shown(candidates.boxes, candidates.images, truth)
    first, second, _ = overlapping(candidates, candidates, threshold)
    by_objects = objects_in_pair(shown[first], shown[second])[first < second].bincount(minlength=3)
    return np.array([int((true_pairs.query < true_pairs.box).sum()), *by_objects.tolist()])
