"""Several runs together."""

import os
from collections.abc import Sequence

import pandas as pd

from densekit.runs import Run


def over_seeds(runs: Sequence[Run], split: str = "test") -> pd.DataFrame:
    """The `mean`, `std` and `count` of each figure, by group and row.

    A group is the runs that differ only by their seed. Columns are (metric, statistic).
    """
    figures = pd.DataFrame(
        {"group": run.record["group"], "row": row, **values}
        for run in runs
        for row, values in run.metrics[split].items()
    ).set_index(["group", "row"])
    grouped = figures.astype(float).groupby(["group", "row"], sort=False)
    return grouped.agg(["mean", "std", "count"])


def run_names(runs: Sequence[Run]) -> list[str]:
    """The folders' names, with as much of their paths as tells them apart."""
    names = [run.name for run in runs]
    if len(set(names)) == len(names):
        return names
    paths = [run.path.resolve() for run in runs]
    return [path.relative_to(os.path.commonpath(paths)).as_posix() for path in paths]
