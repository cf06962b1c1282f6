"""Tuning several mergers on the same labelled images, and choosing one by cross-validation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tqdm import tqdm

from densekit.detections import Detections, Truth
from densekit.errors import InputError
from densekit.inputs import checked_detections, checked_truth
from densekit.mergers import METHODS, Learned, build_merger
from densekit.metrics.bootstrap import Interval
from densekit.metrics.evaluation import PAPER_CAP
from densekit.tuning.labelled import FOLDS, Labelled
from densekit.tuning.scale import ScoreScale
from densekit.tuning.search import merit
from densekit.tuning.tuned import TunedMerger
from densekit.tuning.unmerged import already_merged_notes
from densekit.tuning.validation import HeldOut, fit_and_validate

OBJECTIVES = ("ap", "ap50", "f1", "mr2", "mae")
LEAST_IMAGES_TO_LEARN, LEAST_OBJECTS_TO_LEARN = FOLDS, 100
# With fewer images, the worst held-out error bounds less than 90% of new ones.
_LEAST_IMAGES_FOR_INTERVALS = 9


@dataclass(frozen=True)
class Row:
    """A method to tune. The `settings` given are held fixed, and the rest are searched."""

    method: str
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tuning:
    """The outcome of `tune`, by row name.

    Attributes:
        mergers: fitted on all the images.
        scores: the cross-validated objective, with a 95% interval.
        held_out: the cross-validated results, from which any other figure follows.
        best: the row to use.
        notes: what the user should know.
    """

    mergers: dict[str, TunedMerger]
    scores: dict[str, Interval]
    held_out: dict[str, HeldOut]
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
    whole_pixels: bool = False,
    progress: bool = False,
) -> Tuning:
    """Fit each row's merger and counting rule, and choose among the rows by cross-validation.

    The same input always gives the same result.

    Args:
        candidates: a flat batch of unmerged boxes, or one for each row. Number the images in
            the order they were taken: folds are runs of them, so that similar frames don't leak.
        truth: the labels of the same images.
        image_count: including the images that have no box.
        rows: by name. By default, every method that the candidates allow.
        objective: `ap`, `ap50`, `f1`, `mr2` or `mae`. Counting rules always aim at the last.
        cap: the most detections of a class in an image that AP sees.
        whole_pixels: round the merged boxes, which helps where small objects are labelled so.
    """
    if objective not in OBJECTIVES:
        raise InputError(
            f"There is no objective {objective!r}. Choose from: {', '.join(OBJECTIVES)}."
        )
    truth = checked_truth(truth)
    if truth.ignored.all():
        raise InputError("The truth holds no boxes to tune on, or marks them all to ignore.")
    rows = _every_row(candidates) if rows is None else rows
    if not rows:
        raise InputError("There is no row to tune. Name at least one method.")
    starts = {name: build_merger(row.method, **row.settings) for name, row in rows.items()}

    mergers, held_out, notes = {}, {}, []
    for name, row in tqdm(rows.items(), "Tuning", disable=not progress, leave=False):
        own = candidates if isinstance(candidates, Detections) else candidates[name]
        own = checked_detections(own)
        scale = ScoreScale.suiting(own.scores)
        own = replace(own, scores=scale(own.scores)) if scale else own
        data = Labelled.checked(own, truth, image_count, class_count, cap)
        fitted, held_out[name] = fit_and_validate(
            starts[name], row.settings, data, objective, whole_pixels
        )
        mergers[name] = replace(fitted, scale=scale)
        notes += _notes_on(data, scale)

    scores = {name: results.interval(objective) for name, results in held_out.items()}
    eligible = list(rows)
    simple = [name for name in rows if not isinstance(starts[name], Learned)]
    if simple != eligible and (note := _too_few_to_learn(truth, image_count)):
        eligible = simple or eligible
        notes.append(note + (" A simpler method was chosen." if simple else ""))
    best = max(eligible, key=lambda name: merit(objective, scores[name].value))
    return Tuning(mergers, scores, held_out, best, list(dict.fromkeys(notes)))


def _every_row(candidates: Detections | Mapping[str, Detections]) -> dict[str, Row]:
    if not isinstance(candidates, Detections):
        return {name: Row(name) for name in candidates}
    return {
        name: Row(name)
        for name, method in METHODS.items()
        if candidates.embeddings is not None or not method.needs_embeddings
    }


def _too_few_to_learn(truth: Truth, image_count: int) -> str | None:
    objects = int((~truth.ignored).sum())
    if image_count >= LEAST_IMAGES_TO_LEARN and objects >= LEAST_OBJECTS_TO_LEARN:
        return None
    return (
        f"There are too few labelled images to learn from: {image_count:,}, with {objects:,} "
        f"objects. The learned merger needs {LEAST_IMAGES_TO_LEARN} images and "
        f"{LEAST_OBJECTS_TO_LEARN} objects, and does best with a few dozen images."
    )


def _notes_on(data: Labelled, scale: ScoreScale | None) -> list[str]:
    notes = already_merged_notes(data.candidates)
    if data.independent_images < data.image_count / 2:
        notes.append(
            f"Neighbouring images show objects in the same places, so these {data.image_count:,} "
            f"are worth about {data.independent_images:.0f} unrelated ones, and the figures are "
            "less sure than their intervals say. Images from further apart would teach more."
        )
    if data.image_count == 1:
        notes.append("One image can't be cross-validated, so these figures are too hopeful.")
    if data.image_count < _LEAST_IMAGES_FOR_INTERVALS:
        notes.append(
            f"With fewer than {_LEAST_IMAGES_FOR_INTERVALS} labelled images, the intervals on "
            "figures and counts are rough."
        )
    return notes + ([scale.note] if scale else [])
