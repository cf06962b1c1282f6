"""`densekit tune`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from densekit.errors import InputError
from densekit.experiments.commands.shared import cap_option, load_truth, print_notes, print_table
from densekit.metrics.names import TITLES, formatted, json_text

if TYPE_CHECKING:
    from densekit.tuning import Tuning

_BASELINE = "greedy"
_ALSO_SHOWN = ("ap", "f1", "mae")


@click.command()
@click.argument("candidates")
@click.option("--truth", required=True, help="A box file or a data folder.")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="A folder for the tuned merger."
)
@click.option(
    "--objective",
    type=click.Choice(["ap", "ap50", "f1", "mr2", "mae"]),
    default="ap",
    show_default=True,
    help="What the settings aim for, and what chooses the method.",
)
@click.option(
    "--method", "methods", multiple=True, metavar="NAME", help="Try only this method. Repeatable."
)
@cap_option
@click.option(
    "--whole-pixels", is_flag=True, help="Round the boxes, for small objects labelled that way."
)
@click.option("--overwrite", is_flag=True, help="Replace a tuned merger that is in --out already.")
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def tune(
    candidates: str,
    truth: str,
    out: Path,
    objective: str,
    methods: tuple[str, ...],
    cap: int,
    whole_pixels: bool,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Choose and fit the best merger for CANDIDATES, a detector's unmerged boxes."""
    from densekit import tuning
    from densekit.files import align, read_detections

    _require_free(out, overwrite)
    found = read_detections(candidates)
    if not len(found.detections):
        raise InputError(f"{candidates} holds no boxes. Export the detector's boxes again.")
    # Images that the detector never saw would pass for huge counting errors.
    aligned = align(found, load_truth(truth, found), only_named=True)
    print_notes(aligned.notes)
    result = tuning.tune(
        aligned.detections,
        aligned.truth,
        len(aligned.image_names),
        rows={method: tuning.Row(method) for method in methods} or None,
        objective=objective,
        class_count=len(aligned.class_names),
        cap=cap or None,
        whole_pixels=whole_pixels,
        progress=sys.stderr.isatty(),
    )
    chosen = result.mergers[result.best]
    ignored_classes = len(found.class_names or ()) > 1 and len(aligned.class_names) == 1
    (chosen.across_classes() if ignored_classes else chosen).save(out)

    print_notes(result.notes)
    rows = {row: _figures(result, row, objective) for row in result.scores}
    if as_json:
        content = {"best": result.best, "objective": objective, "cross_validated": rows}
        click.echo(json_text(content | {"notes": aligned.notes + result.notes}))
        return
    _print_comparison(rows, objective, len(aligned.image_names))
    command = f"densekit merge BOXES.csv --tuned {shlex.quote(str(out))} --out merged.csv"
    click.echo(f"Chose {result.best}. Apply it with: {command}")


def _require_free(out: Path, overwrite: bool) -> None:
    from densekit.tuning.tuned import SETTINGS_FILE, WEIGHTS_FILE

    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a folder as --out.")
    if not overwrite and any((out / name).exists() for name in (SETTINGS_FILE, WEIGHTS_FILE)):
        raise InputError(f"{out} holds a tuned merger. Give another --out, or add --overwrite.")


def _figures(result: Tuning, row: str, objective: str) -> dict[str, Any]:
    held_out, baseline = result.held_out[row], result.held_out.get(_BASELINE)
    compared = baseline is not None and row != _BASELINE
    return {name: held_out.metric(name) for name in (objective, *_ALSO_SHOWN)} | {
        "interval": result.scores[row][1:],
        "against_greedy": held_out.interval(objective, baseline)._asdict() if compared else None,
        "settings": result.mergers[row].merger.settings(),
    }


def _print_comparison(rows: dict[str, dict[str, Any]], objective: str, image_count: int) -> None:
    def span(low: float, high: float) -> str:
        return f"{formatted(objective, low)} to {formatted(objective, high)}"

    def difference(value: float, low: float, high: float) -> str:
        return f"{'+' * (value > 0)}{formatted(objective, value)} ({span(low, high)})"

    others = [name for name in _ALSO_SHOWN if name != objective]
    print_table(
        f"Cross-validated on {image_count:,} images, with 95% intervals",
        ["", TITLES[objective], "Interval", "Against greedy", *(TITLES[name] for name in others)],
        [
            [
                row,
                formatted(objective, figures[objective]),
                span(*figures["interval"]),
                difference(**figures["against_greedy"]) if figures["against_greedy"] else "",
                *(formatted(name, figures[name]) for name in others),
            ]
            for row, figures in rows.items()
        ],
    )
