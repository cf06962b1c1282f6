"""`densekit merge`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from densekit.errors import InputError
from densekit.experiments.commands.shared import print_notes

if TYPE_CHECKING:
    from densekit.mergers import Merger
    from densekit.tuning import TunedMerger

_DEFAULT_METHOD = "em"
_PATH = click.Path(path_type=Path)
_TYPES: dict[type, click.ParamType] = {bool: click.BOOL, int: click.INT, float: click.FLOAT}


@click.command()
@click.argument("candidates", type=_PATH)
@click.option("--out", required=True, type=_PATH, help="The ranked list, as CSV or COCO JSON.")
@click.option(
    "--method",
    metavar="NAME",
    help=f"Such as greedy. An unknown name lists them all.  [default: {_DEFAULT_METHOD}]",
)
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="A method's setting.")
@click.option(
    "--count-from",
    type=float,
    metavar="SCORE",
    help="Untuned, count the boxes from this score of your detector's.  [default: 0.5]",
)
@click.option("--tuned", type=_PATH, help="The folder that `tune` wrote, or a run.")
@click.option("--counts", type=_PATH, help="Also write each image's count by class, as CSV.")
def merge(
    candidates: Path,
    out: Path,
    method: str | None,
    settings: tuple[str, ...],
    count_from: float | None,
    tuned: Path | None,
    counts: Path | None,
) -> None:
    """Merge CANDIDATES, any detector's unmerged boxes, and mark one box on each object."""
    from densekit.files import read_detections, write_detections, write_table
    from densekit.files.limits import check_counts
    from densekit.files.text import content_suffix
    from densekit.tuning import TunedMerger
    from densekit.tuning.unmerged import already_merged_notes

    if tuned and (method or settings or count_from is not None):
        raise InputError(
            "--tuned fixes the method, its settings and the counting. "
            "Remove --method, --set and --count-from."
        )
    _require_distinct(candidates, out, counts, tuned)
    if counts and content_suffix(counts) != ".csv":
        raise InputError(f"The counts are written as CSV. Give {counts} a name that ends in .csv.")
    chosen = TunedMerger.load(tuned) if tuned else _merger(method or _DEFAULT_METHOD, settings)
    found = read_detections(candidates)
    if counts:
        check_counts(len(found.image_names), len(found.class_names or [""]), candidates)
    if not isinstance(chosen, TunedMerger):
        chosen = TunedMerger.untuned(chosen, found.detections)
        print_notes([chosen.scale.note] if chosen.scale else [])
    if count_from is not None:
        chosen = _counting_from(chosen, count_from)
    print_notes(already_merged_notes(found.detections))

    merged = chosen(found.detections)
    write_detections(out, replace(found, detections=merged[merged.images.argsort(stable=True)]))
    if counts:
        write_table(counts, chosen.count_table(merged, found.image_names, found.class_names))
    assert merged.counted is not None
    click.echo(
        f"{chosen.merger.method}: {len(found.detections):,} candidates in "
        f"{len(found.image_names):,} images became {len(merged):,} ranked boxes, "
        f"{int(merged.counted.sum()):,} of them counted. Wrote {out}."
    )


def _counting_from(merger: TunedMerger, score: float) -> TunedMerger:
    import torch

    from densekit.tuning import Counting

    least = float(merger.scale(torch.tensor(score))) if merger.scale else score
    if not 0 <= least <= 1:
        raise InputError(f"--count-from is {score:g}, and these scores lie between 0 and 1.")
    return replace(merger, counting=Counting(none_below=least, whole_from=least))


def _merger(method: str, assignments: Sequence[str]) -> Merger:
    from densekit.mergers import build_merger

    defaults, settings = build_merger(method).settings(), {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        name = name.replace("-", "_")
        if not equals or name not in defaults:
            raise InputError(
                f"Can't set {assignment!r}. Write NAME=VALUE, with one of {method}'s settings: "
                f"{', '.join(defaults)}."
            )
        try:
            settings[name] = _TYPES[type(defaults[name])](text)
        except click.BadParameter as error:
            raise InputError(f"Can't set {name}: {error.message}") from None
        if not math.isfinite(settings[name]):
            raise InputError(f"Can't set {name}: {text!r} is not a finite number.")
    return build_merger(method, **settings)


def _require_distinct(candidates: Path, out: Path, counts: Path | None, tuned: Path | None) -> None:
    """No output may land on an input, or on the other output."""
    from densekit.tuning.tuned import stored_files

    taken = [candidates, *(stored_files(tuned) if tuned else ())]
    for option, path in ("--out", out), ("--counts", counts):
        if path is None:
            continue
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give a file's name as {option}.")
        if clash := next((other for other in taken if _same_file(path, other)), None):
            raise InputError(f"{option} would overwrite {clash}. Give another name.")
        taken.append(path)


def _same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()
