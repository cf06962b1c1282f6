"""Charts of the tables. Each is a matplotlib Figure that pyplot knows nothing about."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from densekit.analysis.breakdown import precision_recall
from densekit.analysis.candidates import SCORE_TITLES
from densekit.analysis.style import FONT_SIZE, INK, MUTED, add_legend, chart, row_colours
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.names import TITLES

_BLUE, _PALE_BLUE, _ORANGE = "#0050c8", "#9dc1f5", "#d55e00"


def plot_error_costs(costs: pd.DataFrame) -> Figure:
    """Bars for a table from `error_costs`, dearest first."""
    figure, axes = chart("Gain from putting it right", "")
    ordered = costs.sort_values("ap")
    places = np.arange(len(ordered))
    bars = [
        axes.barh(places + shift, ordered[metric], 0.36, color=colour)
        for metric, shift, colour in (("ap", 0.19, _BLUE), ("ap50", -0.19, _PALE_BLUE))
    ]
    for group in bars:
        axes.bar_label(group, fmt="%.3f", padding=3, fontsize=FONT_SIZE - 1.5, color=INK)
    axes.set_yticks(places, ordered.index)
    axes.margins(x=0.18)
    axes.grid(False, axis="y")
    add_legend(figure, [group[0] for group in bars], [TITLES["ap"], TITLES["ap50"]])
    return figure


def plot_precision_recall(evaluations: Mapping[str, Evaluation], iou: float = 0.5) -> Figure:
    """Each row's curve at one of COCO's IoU thresholds."""
    figure, axes = chart("Recall", f"Precision at IoU {iou:g}")
    lines = [
        axes.plot(precision_recall(evaluation)[iou], color=colour, linewidth=1.5)[0]
        for evaluation, colour in zip(evaluations.values(), row_colours(), strict=False)
    ]
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    add_legend(figure, lines, list(evaluations))
    return figure


def plot_breakdown(
    evaluations: Mapping[str, Evaluation],
    by: Callable[[Evaluation], pd.DataFrame],
    metric: str = "f1",
) -> Figure:
    """One metric of `by_density`, `by_size` or `by_occlusion`, with each bin's objects below it."""
    tables = [by(evaluation) for evaluation in evaluations.values()]
    bins = tables[0]
    figure, axes = chart(str(bins.index.name), TITLES.get(metric, metric))
    lines = [
        axes.plot(table[metric].to_numpy(), "o-", color=colour, linewidth=1.5, markersize=3.5)[0]
        for table, colour in zip(tables, row_colours(), strict=False)
    ]
    axes.set_xticks(range(len(bins)), [f"{span}\n({n:,})" for span, n in bins["objects"].items()])
    axes.tick_params("x", labelsize=FONT_SIZE - 2)
    axes.set_xlim(-0.4, len(bins) - 0.6)
    axes.grid(False, axis="x")
    add_legend(figure, lines, list(evaluations))
    return figure


def plot_counts(evaluation: Evaluation) -> Figure:
    """Each image's count against its true count."""
    figure, axes = chart("True count", "Counted")
    true, counted = evaluation.objects.sum(1), evaluation.counts.sum(1)
    axes.scatter(true, counted, 20, _BLUE, alpha=0.55, linewidths=0, zorder=3)
    limits = (*axes.get_xlim(), *axes.get_ylim())
    span = max(min(limits), 0), max(limits)
    axes.plot(span, span, color=MUTED, linewidth=1, linestyle="--")
    axes.set(xlim=span, ylim=span)
    axes.locator_params(integer=True, nbins=6)
    return figure


def plot_true_ious(ious: pd.DataFrame, score: str | None = None) -> Figure:
    """The density of a table from `true_ious`, and the mean true IoU at each score.

    The score is Soft-IoU unless the detector has none, or another is named.
    """
    score = score or ("soft_iou" if "soft_iou" in ious else "objectness")
    figure, axes = chart(SCORE_TITLES[score], "True IoU")
    span = ious[score].min(), ious[score].max()
    edges = np.linspace(min(0, span[0]), max(1, span[1]), 41)
    bins = [edges, np.linspace(0, 1, 41)]
    axes.hist2d(
        ious[score], ious["iou"], bins, cmap="Blues", cmin=1, norm=PowerNorm(0.5), rasterized=True
    )
    means = ious.groupby(np.digitize(ious[score], edges[::2])).mean()
    marks = [
        *axes.plot(means[score], means["iou"], color=_ORANGE, linewidth=1.8),
        *axes.plot([0, 1], [0, 1], color=MUTED, linewidth=1, linestyle="--"),
    ]
    add_legend(figure, marks, ["mean true IoU", "perfect"])
    return figure


def plot_distances(pairs: pd.DataFrame, distance_threshold: float | None = None) -> Figure:
    """Histograms of a table from `embedding_pairs`. The less they overlap, the better."""
    figure, axes = chart("L1 distance between embeddings", "Share of pairs")
    edges = np.histogram_bin_edges(pairs["distance"], 40)
    marks: list[Artist] = []
    names = []
    for two_objects, name, colour in ((False, "one object", _BLUE), (True, "two objects", _ORANGE)):
        counts, _ = np.histogram(pairs["distance"][pairs["two_objects"] == two_objects], edges)
        shares = counts / max(counts.sum(), 1)
        marks.append(axes.stairs(shares, edges, fill=True, color=colour, alpha=0.55))
        names.append(name)
    # Tuning turns the embedding off with a threshold far past every distance.
    if distance_threshold is not None and distance_threshold <= edges[-1]:
        marks.append(axes.axvline(distance_threshold, color=INK, linewidth=1, linestyle="--"))
        names.append("threshold")
    add_legend(figure, marks, names)
    return figure
