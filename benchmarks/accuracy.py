"""Tune every merger on val and score it on test: python -m benchmarks.accuracy --data DIR.

DIR holds `candidates/NAME-{val,test}.csv.gz` and `NAME/annotations/{val,test}.json`.
"""

import argparse
import os
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.timing import print_table
from densekit.files import align, read_detections, read_truth
from densekit.mergers import Em, Greedy
from densekit.metrics.bootstrap import bootstrap
from densekit.metrics.evaluation import PAPER_CAP, Evaluation
from densekit.metrics.names import formatted
from densekit.tuning import Row, TunedMerger, Tuning, tune
from densekit.tuning.labelled import Labelled

DATA_SETS = ("nuclei", "pets")
PARTS = ("methods", "ablations", "curve")
FIGURES = ("ap", "f1", "mae")
CURVE_SIZES, CURVE_DRAWS = (5, 10, 20), 3
HEADER = ["", "AP", "against greedy", "F1", "against greedy", "MAE", "against greedy"]


@cache
def load(data: Path, name: str, split: str) -> Labelled:
    aligned = align(
        read_detections(data / "candidates" / f"{name}-{split}.csv.gz"),
        read_truth(data / name / "annotations" / f"{split}.json"),
    )
    counts = len(aligned.image_names), len(aligned.class_names)
    return Labelled(aligned.detections, aligned.truth, *counts, PAPER_CAP)


def tuned_on(val: Labelled, *methods: str, **options: Any) -> Tuning:
    rows = {method: Row(method) for method in methods} or None
    return tune(val.candidates, val.truth, val.image_count, rows=rows, **options)


def scored(merger: TunedMerger, test: Labelled) -> Evaluation:
    return test.evaluation(merger(test.candidates))


def compared(ours: Evaluation, baseline: Evaluation) -> list[str]:
    """Each figure, then its difference from the baseline's with a paired 95% interval."""

    def difference(name: str, weights: np.ndarray) -> float:
        return ours.metric(name, weights) - baseline.metric(name, weights)

    cells = []
    for name in FIGURES:
        gain, low, high = bootstrap(partial(difference, name), ours.image_count)
        digits = 2 if name == "mae" else 3
        text = f"{gain:+.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
        cells += [formatted(name, ours.metric(name)), "" if ours is baseline else text]
    return cells


def coverage(merger: TunedMerger, evaluation: Evaluation) -> str:
    low, high = (x.numpy() for x in merger.counting.interval(torch.from_numpy(evaluation.counts)))
    inside = (low <= evaluation.objects) & (evaluation.objects <= high)
    return f"{inside.mean():.0%} at ±{(high - low).mean() / 2:.1f}"


def methods(name: str, val: Labelled, test: Labelled) -> None:
    tuning = tuned_on(val)
    mergers = dict(tuning.mergers)
    # AP favours a loose NMS, so give NMS its best chance at the other figures too.
    for objective in ("f1", "mae"):
        own = tuned_on(val, "greedy", objective=objective)
        mergers[f"greedy, tuned for {objective.upper()}"] = own.mergers["greedy"]
    results = {row: scored(merger, test) for row, merger in mergers.items()}
    print_table(
        f"{name}: tuned on {val.image_count} images, which chose {tuning.best}; "
        f"scored on {test.image_count}",
        [*HEADER, "Counts in interval"],
        (
            [row, *compared(result, results["greedy"]), coverage(mergers[row], result)]
            for row, result in results.items()
        ),
    )


def ablations(name: str, val: Labelled, test: Labelled) -> None:
    bare_val, bare_test = (
        replace(split, candidates=replace(split.candidates, soft_iou=None)) for split in (val, test)
    )
    untuned = {"greedy": TunedMerger(Greedy()), "em": TunedMerger(Em())}
    rounded = tuned_on(val, "greedy", "learned", whole_pixels=True)
    cases = {
        "no Soft-IoU": (tuned_on(bare_val, "greedy", "learned").mergers, bare_test),
        "whole pixels": (rounded.mergers, test),
        "untuned": (untuned, test),
        "untuned, no Soft-IoU": (untuned, bare_test),
    }
    rows = []
    for case, (mergers, split) in cases.items():
        results = {row: scored(merger, split) for row, merger in mergers.items()}
        rows += [
            [f"{row}, {case}", *compared(result, results["greedy"])]
            for row, result in results.items()
        ]
    print_table(f"{name}: each against greedy NMS under the same conditions", HEADER, rows)


def curve(name: str, val: Labelled, test: Labelled) -> dict[str, dict[int, list[float]]]:
    """Test AP after tuning on a few runs of consecutive val images, and on all of them."""
    points: dict[str, dict[int, list[float]]] = {"densekit tune": {}, "tuned NMS": {}}
    rows, positions = [], np.arange(val.image_count)
    for size in (*CURVE_SIZES, val.image_count):
        for first in np.unique(np.linspace(0, val.image_count - size, CURVE_DRAWS).astype(int)):
            tuning = tuned_on(val.of_images((first <= positions) & (positions < first + size)))
            results = [scored(tuning.mergers[row], test) for row in (tuning.best, "greedy")]
            for line, result in zip(points.values(), results, strict=True):
                line.setdefault(size, []).append(result.metric("ap"))
            covered = coverage(tuning.mergers[tuning.best], results[0])
            rows.append([f"{size} from {first}: {tuning.best}", *compared(*results), covered])
    print_table(f"{name}: by the number of labelled images", [*HEADER, "Counts in interval"], rows)
    return points


def draw(curves: dict[str, dict[str, dict[int, list[float]]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.2, 3.0), layout="constrained")
    for axes, (name, lines) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        for label, line in lines.items():
            means = [np.mean(values) for values in line.values()]
            axes.semilogx(list(line), means, "o-", label=label)
            lows, highs = zip(
                *((min(values), max(values)) for values in line.values()), strict=True
            )
            axes.fill_between(list(line), lows, highs, alpha=0.2)
        axes.set(title=name, xlabel="Labelled images", ylabel="Test AP")
        axes.set_xticks(list(line), map(str, line))
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    default_data = os.environ.get("DENSEKIT_DATA")
    parser.add_argument("--data", type=Path, default=default_data, required=not default_data)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--plot", type=Path, default=Path("docs/images/labelled-images.png"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    curves = {}
    for name in DATA_SETS:
        splits = [load(options.data, name, split) for split in ("val", "test")]
        if "methods" in options.only:
            methods(name, *splits)
        if "ablations" in options.only:
            ablations(name, *splits)
        if "curve" in options.only:
            curves[name] = curve(name, *splits)
    if curves:
        draw(curves, options.plot)


if __name__ == "__main__":
    main()
