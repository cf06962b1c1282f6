"""The report's tables, as plain text. The template escapes every cell."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from densekit import analysis
from densekit.analysis.candidates import SCORE_TITLES
from densekit.experiments.recipe_files import flattened
from densekit.experiments.report.contest import Contest
from densekit.metrics.evaluation import LOWER_IS_BETTER
from densekit.metrics.names import TITLES, formatted


@dataclass(frozen=True)
class Table:
    """The first cell of a row names it. `best` holds the (row, column) of the cells to stress."""

    title: str
    header: list[str]
    rows: list[list[str]]
    best: Collection[tuple[int, int]] = ()


def figures(contest: Contest) -> list[Table]:
    """The test figures of each group of seeds, then each run's tables beside published figures."""
    summary = analysis.over_seeds(list(contest.runs.values()))
    tables = []
    for group, of_group in summary.groupby("group", sort=False):
        names = [name for name, run in contest.runs.items() if run.record["group"] == group]
        title = ", ".join(names) if len(contest.runs) > 1 else ""
        spread = f": mean ± standard deviation over {len(names)} seeds" * (len(names) > 1)
        tables.append(_figures(title + spread, of_group.droplevel("group")))
    return tables + _recipe_tables(contest)


def differences(contest: Contest) -> Table:
    """The options in which the runs differ."""
    options = [flattened(run.config) for run in contest.runs.values()]
    rows = [
        [name, *(str(of.get(name, "–")) for of in options)]
        for name in dict.fromkeys(name for of in options for name in of)
        # The rows are in the tables of figures already.
        if not name.startswith("rows.")
    ]
    differing = [row for row in rows if len(set(row[1:])) > 1]
    return Table("Options that differ", ["", *contest.runs], differing)


def errors(contest: Contest) -> list[Table]:
    """The counted boxes' errors by kind: first false boxes, then lost objects."""
    counts = {name: analysis.error_counts(of) for name, of in contest.evaluations.items()}
    tables = []
    for outcome, title, impossible in (
        ("false", "False boxes", ["missed"]),
        ("lost", "Lost objects", ["duplicate", "background"]),
    ):
        by_kind = pd.DataFrame({name: of[outcome] for name, of in counts.items()}).drop(impossible)
        if contest.evaluations[contest.chosen].class_count == 1:
            by_kind = by_kind.drop("wrong class")
        by_kind.loc["all"] = by_kind.sum()
        rows = [[str(name), *(f"{n:,}" for n in column)] for name, column in by_kind.items()]
        tables.append(Table(title, ["", *by_kind.index.str.capitalize()], rows))
    return tables


def counting(contest: Contest) -> Table:
    rows = []
    for name, evaluation in contest.evaluations.items():
        bias = analysis.counting_bias(evaluation)
        mean, low, high = (signed("mae", bias[end]) for end in ("bias", "low", "high"))
        shares = [f"{bias[side]:.0%}" for side in ("over", "under")]
        rows.append([name, mean, f"{low} to {high}", *shares])
    return Table("", ["", "Bias", "95% interval", "Images over", "Under"], rows)


def agreement(contest: Contest) -> Table:
    by_score = analysis.iou_agreement(contest.ious).rename(SCORE_TITLES)
    rows = [
        [str(name).replace("_", " ").capitalize(), *(formatted("", value) for value in values)]
        for name, values in by_score.items()
    ]
    return Table("Agreement with the true IoU", ["", *by_score.index], rows)


def mergers(contest: Contest) -> dict[str, str]:
    """Each entry's method and tuned settings."""
    tuned = {name: run.merger(row).merger for name, (run, row) in contest.entries.items()}
    return {
        name: " · ".join([merger.method, *(f"{k} {v}" for k, v in merger.settings().items())])
        for name, merger in tuned.items()
    }


def signed(metric: str, value: float) -> str:
    size = formatted(metric, abs(float(value)))
    sign = "+" if value > 0 else "−" if value < 0 else ""
    return size if size == formatted(metric, 0.0) else sign + size


def _recipe_tables(contest: Contest) -> list[Table]:
    """A paper's table takes several runs, so theirs are joined where they have a line a row."""
    alike: dict[tuple, dict[str, list[list[str]]]] = defaultdict(dict)
    for name, run in contest.runs.items():
        for table in run.metrics.get("tables", ()):
            joins = name not in contest.apart and {*run.rows} <= {row[0] for row in table["rows"]}
            alike[table["title"], tuple(table["header"]), joins or name][name] = table["rows"]
    return [
        Table(
            f"{', '.join(by_run)}: " * (len(contest.runs) > 1) + title,
            list(header),
            _joined(contest, by_run) if len(by_run) > 1 else next(iter(by_run.values())),
        )
        for (title, header, _), by_run in alike.items()
    ]


def _joined(contest: Contest, by_run: dict[str, list[list[str]]]) -> list[list[str]]:
    """Every run's own lines, then those that all of them only quote."""
    lines = [(name, row) for name, rows in by_run.items() for row in rows]
    own = [(name, row) for name, row in lines if row[0] in contest.runs[name].rows]
    measured = Counter(row[0] for _, row in own)
    named = [[f"{name}: " * (measured[row[0]] > 1) + row[0], *row[1:]] for name, row in own]
    return named + list({row[0]: row for _, row in lines if row[0] not in measured}.values())


def _figures(title: str, summary: pd.DataFrame) -> Table:
    means, spreads = (summary.xs(name, axis=1, level=1) for name in ("mean", "std"))
    metrics = list(means.dropna(axis=1, how="all"))

    def cell(row: str, metric: str) -> str:
        mean, spread = (formatted(metric, of[metric][row]) for of in (means, spreads))
        return f"{mean} ± {spread}" if pd.notna(spreads[metric][row]) else mean

    best = {
        (row, column)
        for column, metric in enumerate(metrics, 1)
        for row, value in enumerate(means[metric])
        if value == means[metric].agg("min" if metric in LOWER_IS_BETTER else "max")
        and means[metric].nunique() > 1
    }
    rows = [[row, *(cell(row, metric) for metric in metrics)] for row in means.index]
    return Table(title, ["", *(TITLES.get(metric, metric) for metric in metrics)], rows, best)
