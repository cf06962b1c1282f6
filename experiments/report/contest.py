"""What a report compares."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from densekit import analysis
from densekit.analysis.style import row_colours
from densekit.errors import InputError
from densekit.mergers.greedy import Greedy
from densekit.runs import Run

_SHOWN_PRECISION = 5e-4


class Contest:
    """Entries scored on the first run's test split, one of them the baseline.

    The entries are each run's chosen row. Where no other run shares that split, they are the
    first run's rows instead.

    Attributes:
        runs: all of them, by name.
        entries: the run and row behind each entry's name.
        chosen: the first run's chosen row, which is analysed in depth.
        apart: the names of the runs that have another test split.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        distinct = list({run.path.resolve(): run for run in runs}.values())
        if not distinct:
            raise InputError("A report needs at least one run.")
        self.runs = dict(zip(analysis.run_names(distinct), distinct, strict=True))
        self.run = first = distinct[0]
        self.apart = [
            name
            for name, run in self.runs.items()
            if not analysis.same_truth(run.evaluation(), first.evaluation())
        ]
        paired = {name: run for name, run in self.runs.items() if name not in self.apart}
        self.across_runs = len(paired) > 1
        if self.across_runs:
            self.entries = {f"{name}: {run.best}": (run, run.best) for name, run in paired.items()}
            self.chosen = self.baseline = next(iter(self.entries))
        else:
            self.entries = {row: (first, row) for row in first.rows}
            greedy = [row for row in first.rows if first.merger(row).merger.method == Greedy.method]
            self.chosen, self.baseline = first.best, (greedy or first.rows)[0]
        self.evaluations = {name: run.evaluation(row) for name, (run, row) in self.entries.items()}
        self.colours = dict(zip(self.entries, row_colours(), strict=False))
        self.metrics = list(dict.fromkeys([first.metrics["objective"], "ap", "f1", "mae"]))

    @property
    def challenger(self) -> str:
        """The entry to show beside the baseline: the chosen one, unless that is the baseline."""
        others = [name for name in self.entries if name != self.baseline]
        return self.chosen if self.chosen in others or not others else others[-1]

    @cached_property
    def gains(self) -> pd.DataFrame:
        return analysis.paired_gains(self.evaluations, self.baseline, self.metrics)

    @cached_property
    def ious(self) -> pd.DataFrame:
        return analysis.true_ious(self.run.candidates(), self.run.truth().truth)

    @property
    def notes(self) -> list[str]:
        runs_with = defaultdict(list)
        for name, run in self.runs.items():
            for note in run.metrics.get("notes", ()):
                runs_with[note].append(name)
        notes = [
            note if len(names) == len(self.runs) else f"{', '.join(names)}: {note}"
            for note, names in runs_with.items()
        ]
        if self.apart:
            notes.append(
                f"Tested on other images or labels than {next(iter(self.runs))}, and therefore "
                f"only in the tables of figures: {', '.join(self.apart)}."
            )
        if not all(_reproduces(run, row) for run, row in self.entries.values()):
            notes.append(
                "Merging the stored candidates again gives other figures than the run recorded, "
                "perhaps because densekit has changed since. The test figures are the recorded "
                "ones, and the rest of this page is computed afresh."
            )
        return notes


def _reproduces(run: Run, row: str) -> bool:
    recorded = {name: v for name, v in run.metrics["test"][row].items() if v is not None}
    afresh = [run.evaluation(row).metric(name) for name in recorded]
    return np.allclose(afresh, list(recorded.values()), rtol=0, atol=_SHOWN_PRECISION)
