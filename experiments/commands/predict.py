"""`densekit predict`."""

from pathlib import Path
from typing import Any

import click

from densekit.errors import InputError


@click.command()
@click.argument("run")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--all", "all_boxes", is_flag=True, help="Every ranked box, not just the counted.")
@click.option("--coco", is_flag=True, help="Also write detections.json.")
@click.option("--overlays/--no-overlays", default=True, help="Draw the boxes on each image.")
@click.option(
    "--scale",
    default="auto",
    show_default=True,
    callback=lambda _context, _option, text: _number_or_name(text),
    help="native: the training images' resolution. fit, stretch: their size. Or a factor.",
)
@click.option("--tile", type=int, help="The tiles' side; 0 for none.  [default: for large images]")
@click.option("--half", is_flag=True, help="Compute in 16 bits: faster on hardware that has them.")
@click.option("--device", help="Such as cpu or cuda:1.  [default: cuda if there is one]")
def predict(
    run: str,
    sources: tuple[str, ...],
    out: Path,
    all_boxes: bool,
    coco: bool,
    overlays: bool,
    scale: Any,
    tile: int | None,
    half: bool,
    device: str | None,
) -> None:
    """Find and count the objects in each SOURCE, with the model of RUN.

    A SOURCE is an image, a video, a folder or a glob. This writes detections.csv, counts.csv and
    overlays/. An unreadable file is named and passed over, and the exit status is then 1.
    """
    if out.suffix.lower() in (".csv", ".json", ".xlsx"):
        raise InputError(f"--out names a folder, which will hold counts.csv. Try {out.stem}/.")

    from densekit.allocator import keep_freed_memory
    from densekit.experiments.prediction import predict_files
    from densekit.modules.predictor import load
    from densekit.sources import find_sources

    files = find_sources(sources, out)
    predictor = load(run, device, scale=scale, tile=tile, half=half)
    keep_freed_memory()
    outcome = predict_files(
        predictor, files, out, all_boxes=all_boxes, coco=coco, overlays=overlays
    )
    if outcome.images:
        click.echo(f"Counted {outcome.objects:,} objects in {outcome.images:,} images. See {out}.")
    if outcome.failures:
        raise InputError("\n".join(outcome.failures))


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.lower()
