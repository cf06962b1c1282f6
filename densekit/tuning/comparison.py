"""Tuning several mergers on the same labelled images, and choosing one by cross-validation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from densekit.detections import Detections, Truth
from densekit.errors import InputError
from densekit.mergers import METHODS, Merger, build_merger
from densekit.metrics.bootstrap import Interval, bootstrap
from densekit.metrics.evaluation import PAPER_CAP, Evaluation
from densekit.metrics.matching import Array
from densekit.tuning.count_fitting import conformal_margin
from densekit.tuning.labelled import Labelled
from densekit.tuning.scale import ScoreScale
from densekit.tuning.search import Search, merit, search_space
from densekit.tuning.tuned import TunedMerger

OBJECTIVES = ("ap", "ap50", "f1", "mr2", "mae")


@dataclass(frozen=True)
class Row:
    """A method to tune. The `settings` given are held fixed, and the rest are searched."""

    method: str
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tuning:
    mergers: dict[str, TunedMerger]
    scores: dict[str, Interval]
    best: str
    notes: list[str]


def tune(
    candidates: Detections | Mapping[str, Detections],
    truth: Truth,
    image_count: int,
    *,
    rows: Mapping[str, Row] | None = None,
    objective: str = "ap",
    class_count: int = 1,
    cap: int | None = PAPER_CAP,
    progress: bool = False,
) -> Tuning:
    if objective not in OBJECTIVES:
        raise InputError(f"There is no objective {objective!r}. Choose from {OBJECTIVES}.")
    if rows is None:
        assert isinstance(candidates, Detections)
        rows = {
            name: Row(name)
            for name, method in METHODS.items()
            if candidates.embeddings is not None or not method.needs_embeddings
        }
    mergers, scores = {}, {}
    for name, row in tqdm(rows.items(), "Tuning", disable=not progress, leave=False):
        own = (candidates if isinstance(candidates, Detections) else candidates[name]).to("cpu")
        scale = ScoreScale.suiting(own.scores)
        own = replace(own, scores=scale(own.scores)) if scale else own
        classes = max([class_count, *(int(x.labels.max()) + 1 for x in (own, truth) if len(x))])
        data = Labelled(own, truth.to("cpu"), image_count, classes, cap)
        start = build_merger(row.method, **row.settings)
        search = Search(start, search_space(start, row.settings, data), data, objective)
        held_out = []
        for fold in data.folds:
            trial = search.trial(search.best(data.outside(fold)))
            merged = trial.counted(trial.rules.best(data.outside(fold)))
            held_out.append(data.of_images(fold).evaluation(merged.of_images(torch.tensor(fold))))
        merger = search.best(data.everything)
        counting = search.trial(merger).rules.best(data.everything)
        counting = replace(counting, margin=conformal_margin(held_out))
        mergers[name] = TunedMerger(merger, counting, scale, _needs(merger, own))
        scores[name] = _score(held_out, data, objective)
    best = max(scores, key=lambda name: merit(objective, scores[name].value))
    return Tuning(mergers, scores, best, [])


def _score(held_out: list[Evaluation], data: Labelled, objective: str) -> Interval:
    def statistic(weights: Array) -> float:
        parts = [
            (evaluation.metric(objective, weights[fold]), weights[fold].sum())
            for evaluation, fold in zip(held_out, data.folds, strict=True)
            if weights[fold].any()
        ]
        values, shares = np.array(parts).T
        known = ~np.isnan(values)
        return float(np.average(values[known], weights=shares[known])) if known.any() else np.nan

    return bootstrap(statistic, data.image_count)


def _needs(merger: Merger, candidates: Detections) -> tuple[str, ...]:
    soft_iou = candidates.soft_iou is not None and merger.soft_iou_weight > 0
    return ("soft_iou",) * soft_iou + ("embeddings",) * merger.needs_embeddings
