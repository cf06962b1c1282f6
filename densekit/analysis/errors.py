"""Errors by kind: how many there are, and the AP that each kind costs."""

import numpy as np
import pandas as pd
import torch

from densekit.analysis.kinds import KIND_NAMES, NO_ERROR, Contacts, Diagnosis, Kind
from densekit.detections import Detections, Truth
from densekit.metrics.curves import Ranking, under_cap
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.matching import COCO_THRESHOLDS, IGNORED, Array

CORNERS = ["x1", "y1", "x2", "y2"]
OUTCOMES = ["found", "false", "lost", "ignored"]


def box_outcomes(evaluation: Evaluation) -> pd.DataFrame:
    """A row for each counted box, each object that none of them found, and each ignored region.

    The columns are `image`, `label`, the corners, `score`, `outcome` (one of `OUTCOMES`, at
    IoU 0.5) and the `kind` of error. Boxes in ignored regions are left out.
    """
    truth = evaluation.truth
    order = evaluation.counted.scores.argsort(descending=True, stable=True)
    ranked, outcome = evaluation.counted[order], evaluation.counted_outcome[order.numpy()]
    diagnosis = Contacts(ranked, truth).diagnose(outcome, 0.5)
    boxes = _frame(ranked, diagnosis.boxes, np.where(outcome >= 0, "found", "false"))
    objects = _frame(truth, diagnosis.objects, np.where(truth.ignored, "ignored", "lost"))
    unfound = (diagnosis.objects != NO_ERROR) | truth.ignored.numpy()
    return pd.concat([boxes[outcome != IGNORED], objects[unfound]], ignore_index=True)


def error_counts(evaluation: Evaluation) -> pd.DataFrame:
    """For each kind, the `false` boxes among those counted, and the objects `lost` to it."""
    counts = box_outcomes(evaluation).groupby(["kind", "outcome"], observed=False).size()
    return counts.unstack()[["false", "lost"]].rename_axis(columns=None)


def error_costs(evaluation: Evaluation) -> pd.DataFrame:
    """For each kind, how much `ap`, `ap50` and `ap75` would rise if it alone were put right.

    The kind's false boxes go, and each object lost to it is found at the rank of the box at fault.
    Missed objects have no such box, so they leave the truth. The costs don't add up to 1 − AP.
    """
    rows = under_cap(evaluation.matches, evaluation.detections, evaluation.cap)
    ranked = evaluation.detections[torch.from_numpy(rows)]
    contacts = Contacts(ranked, evaluation.truth)
    costs = np.empty((len(COCO_THRESHOLDS), len(Kind)))
    for position, threshold in enumerate(COCO_THRESHOLDS):
        outcome = evaluation.matches.outcome[position, rows]
        diagnosis = contacts.diagnose(outcome, threshold)
        before, *after = (
            _repaired_ap(evaluation, ranked, outcome, diagnosis, kind) for kind in (None, *Kind)
        )
        costs[position] = np.array(after) - before
    columns = {"ap": costs.mean(0), "ap50": costs[0], "ap75": costs[COCO_THRESHOLDS.index(0.75)]}
    return pd.DataFrame(columns, pd.Index(KIND_NAMES, name="kind"))


def _repaired_ap(
    evaluation: Evaluation,
    ranked: Detections,
    outcome: Array,
    diagnosis: Diagnosis,
    kind: Kind | None,
) -> float:
    """AP at one threshold, without one kind of error. No box needs to be matched again."""
    truth, class_count = evaluation.truth, evaluation.class_count
    kept, lost = np.flatnonzero(diagnosis.boxes != kind), np.flatnonzero(diagnosis.objects == kind)
    objects = evaluation.objects.sum(0)
    if kind == Kind.MISSED:
        objects = objects - np.bincount(truth.labels.numpy()[lost], minlength=class_count)
        lost = lost[:0]
    labels = np.concatenate([ranked.labels.numpy()[kept], truth.labels.numpy()[lost]])
    ranks = np.concatenate([kept, diagnosis.culprits[lost]])
    order = np.argsort(labels * len(ranked) + ranks, kind="stable")
    ranking = Ranking(
        outcome=np.concatenate([outcome[kept], lost], dtype=np.int32)[None, order],
        images=np.zeros_like(order),
        class_starts=np.searchsorted(labels[order], np.arange(class_count + 1)),
        objects=objects[None],
    )
    # A class whose objects were all missed has nothing left to get wrong.
    by_class = np.nan_to_num(ranking.curves()[0][0].mean(0), nan=1.0)
    present = evaluation.objects.any(0)
    return float(by_class[present].mean()) if present.any() else np.nan


def _frame(rows: Detections | Truth, kinds: Array, outcomes: Array) -> pd.DataFrame:
    scores = rows.scores if isinstance(rows, Detections) else torch.full((len(rows),), torch.nan)
    return pd.DataFrame(
        {
            "image": rows.images.numpy(),
            "label": rows.labels.numpy(),
            **dict(zip(CORNERS, rows.boxes.T.numpy(), strict=True)),
            "score": scores.numpy(),
            "outcome": pd.Categorical(outcomes, OUTCOMES),
            "kind": pd.Categorical.from_codes(kinds, pd.Index(KIND_NAMES)),
        }
    )
