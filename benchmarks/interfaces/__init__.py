"""Each feature through each interface that users call, on three sizes of fresh input."""

import logging
import secrets
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from benchmarks.interfaces import detector, features
from benchmarks.interfaces.measuring import cost_of_command, cost_of_function, in_fork
from benchmarks.interfaces.workload import CANDIDATES, OBJECTS, SIZES, Workload
from benchmarks.timing import milliseconds, print_table

FEATURES = (*features.FEATURES, *detector.FEATURES)


def run() -> None:
    # Lightning's tips would land among the rows.
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=".*lightning")
    seed = secrets.randbelow(2**30)
    with tempfile.TemporaryDirectory() as folder:
        workloads = [Workload(Path(folder, str(size.images)), size, seed) for size in SIZES]
        print_table(
            f"Time and peak memory, from seed {seed}. An image has {OBJECTS} objects and "
            f"{CANDIDATES:,} candidates. A command's figures are its whole process's, start-up "
            "included. The others' are what the call adds to a warm process.",
            ["Feature", "Interface", "Input", "Small", "Usual", "Ten times that"],
            _rows(workloads),
        )


def _rows(workloads: list[Workload]) -> Iterator[list[str]]:
    small, *larger = workloads
    in_fork(small.write)
    in_fork(small.train_model)
    for workload in larger:
        in_fork(workload.write, small.run.path)
    # Here, so that every fork finds the libraries and kernels loaded.
    for row in FEATURES:
        if not isinstance(row.job, str):
            row.job(small)()

    for row in FEATURES:
        if row.unit is None:
            cells = ["", _cell(row, small), "", ""]
        else:
            amounts = " / ".join(f"{getattr(size, row.unit):,}" for size in SIZES)
            cells = [f"{amounts} {row.unit}", *(_cell(row, workload) for workload in workloads)]
        yield [row.feature, f"`{row.interface}`", *cells]


def _cell(row: features.Feature, workload: Workload) -> str:
    if isinstance(row.job, str):
        cost = cost_of_command(row.job.format(**workload.size._asdict()), workload.folder)
    else:
        cost = cost_of_function(row.job, workload)
    time = f"{cost.seconds:.1f} s" if cost.seconds >= 1 else f"{milliseconds(cost.seconds)} ms"
    return f"{time}, {cost.megabytes:,.0f} MB"
