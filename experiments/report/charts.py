"""The analysis figures, as SVG to put straight into the page."""

import io
import warnings

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from densekit import analysis
from densekit.analysis.candidates import SCORE_TITLES
from densekit.experiments.report.contest import Contest
from densekit.mergers.pairwise import Pairwise


def draw_charts(contest: Contest) -> dict[str, dict[str, Markup]]:
    """For each section of the page, its charts by their captions."""
    entries, chosen = contest.evaluations, contest.evaluations[contest.chosen]
    costs = analysis.error_costs(chosen)
    if chosen.class_count == 1:
        costs = costs.drop("wrong class")
    sections = {
        "errors": {
            f"The cost of each kind · {contest.chosen}": analysis.plot_error_costs(costs),
            "Precision and recall": analysis.plot_precision_recall(entries, 0.5),
            "The same, for tight boxes": analysis.plot_precision_recall(entries, 0.75),
        },
        "breakdown": {
            "By density": analysis.plot_breakdown(entries, analysis.by_density),
            "By size": analysis.plot_breakdown(entries, analysis.by_size),
            "By occlusion": analysis.plot_breakdown(entries, analysis.by_occlusion),
        },
        "counting": {f"Each image's count · {contest.chosen}": analysis.plot_counts(chosen)},
        "evidence": _evidence(contest),
    }
    return {
        section: {caption: _svg(figure) for caption, figure in figures.items()}
        for section, figures in sections.items()
    }


def _evidence(contest: Contest) -> dict[str, Figure]:
    figures = {}
    for score, title in SCORE_TITLES.items():
        if score in contest.ious and len(contest.ious):
            figures[f"{title} and the true IoU"] = analysis.plot_true_ious(contest.ious, score)
    for name, (run, row) in contest.entries.items():
        if isinstance(merger := run.merger(row).merger, Pairwise):
            candidates, truth = run.candidates("test", row), run.truth().truth
            pairs = analysis.embedding_pairs(candidates, truth, merger.iou_threshold)
            caption = f"Overlapping pairs · {name}"
            figures[caption] = analysis.plot_distances(pairs, merger.distance_threshold)
    return figures


def _svg(figure: Figure) -> Markup:
    """matplotlib escapes the text. The browser sets it, so it has glyphs that matplotlib lacks."""
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(text, format="svg", dpi=200, transparent=True, metadata=no_metadata)
    document = text.getvalue()
    return Markup(document[document.index("<svg") :])
