"""The stages of a run that need no network. Each reads the run folder and adds to it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from densekit.experiments.tables import tables_of
from densekit.runs import SCORED_SPLITS, Run, write_json
from densekit.tuning import Row, tune


def tune_rows(run: Run, rows: Mapping[str, Row]) -> None:
    """Fit every row on val, and choose the best by cross-validation there."""
    truth = run.truth("val")
    tuning = tune(
        {row: run.candidates("val", row) for row in rows},
        truth.truth,
        len(truth.image_names),
        rows=rows,
        objective=run.config["objective"],
        class_count=len(truth.class_names or [""]),
        cap=run.config["cap"],
        progress=run.config["trainer"]["enable_progress_bar"] is not False,
    )
    for row, merger in tuning.mergers.items():
        merger.save(run.merger_folder(row))
    scores = {row: interval._asdict() for row, interval in tuning.scores.items()}
    write_json(run.tuning_file, {"best": tuning.best, "scores": scores, "notes": tuning.notes})


def score_rows(run: Run) -> None:
    content: dict[str, Any] = {
        "best": run.best,
        "objective": run.config["objective"],
        "cross_validated": run.tuning["scores"],
        "notes": [*run.tuning["notes"], *filter(None, [run.evaluation().cap_note()])],
    }
    if not len(run.candidates("val")):
        content["notes"] = ["The detector found nothing on val. Train it for longer."]
    for split in SCORED_SPLITS:
        content[split] = {row: run.evaluation(row, split).summary() for row in run.rows}
    write_json(run.metrics_file, content | {"tables": [t._asdict() for t in tables_of(run)]})
