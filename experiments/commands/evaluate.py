"""`densekit evaluate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from densekit.errors import InputError
from densekit.experiments.commands.shared import cap_option, load_truth, print_figures, print_notes
from densekit.metrics.names import json_text

if TYPE_CHECKING:
    from densekit.detections import TruthSet
    from densekit.files import Aligned


@click.command()
@click.argument("detections")
@click.option("--truth", required=True, help="A box file or a data folder.")
@cap_option
@click.option(
    "--protocol",
    type=click.Choice(["coco", "crowdhuman"]),
    default="coco",
    show_default=True,
    help="crowdhuman gives AP50, MR⁻² and the Jaccard index, with no cap.",
)
@click.option("--occlusion", is_flag=True, help="Add F1 and recall by overlap between objects.")
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def evaluate(
    detections: str, truth: str, cap: int, protocol: str, occlusion: bool, as_json: bool
) -> None:
    """Score DETECTIONS, a CSV or COCO JSON file, against the truth."""
    from densekit.files import align, read_detections

    if protocol == "crowdhuman" and (occlusion or _cap_is_given()):
        raise InputError("--cap and --occlusion belong to the coco protocol. Remove them.")
    found = read_detections(detections)
    labelled = load_truth(truth, found)
    aligned = align(found, labelled)
    if aligned.truth.ignored.all():
        raise InputError(f"{truth} holds no boxes to score against, or marks them all to ignore.")
    sections: dict[str, Any] = {}
    if protocol == "crowdhuman":
        figures = _crowdhuman(aligned, labelled)
    else:
        figures, sections = _coco(aligned, cap or None, occlusion)

    print_notes(aligned.notes)
    if as_json:
        click.echo(json_text(figures | sections | {"notes": aligned.notes}))
        return
    objects = int((~aligned.truth.ignored).sum())
    print_figures(f"{len(aligned.image_names):,} images, {objects:,} objects", {"all": figures})
    for name, rows in sections.items():
        if len(rows) > 1:
            print_figures(name.replace("_", " ").capitalize(), rows)


def _cap_is_given() -> bool:
    return click.get_current_context().get_parameter_source("cap") != ParameterSource.DEFAULT


def _coco(
    aligned: Aligned, cap: int | None, occlusion: bool
) -> tuple[dict[str, float], dict[str, Any]]:
    from densekit.metrics.evaluation import PAPER_CAP, Evaluation
    from densekit.metrics.occlusion import OcclusionScores

    evaluation = Evaluation(
        aligned.detections,
        aligned.truth,
        len(aligned.image_names),
        class_count=len(aligned.class_names),
        cap=cap,
    )
    extra = ["precision", "recall", *(["ar"] if cap != PAPER_CAP else [])]
    figures = evaluation.summary() | {name: evaluation.metric(name) for name in extra}
    aligned.notes.extend(filter(None, [evaluation.cap_note()]))
    sections = {"per_class": dict(zip(aligned.class_names, evaluation.per_class(), strict=True))}
    if occlusion:
        sections["by_occlusion"] = OcclusionScores(evaluation).bins()
    return figures, sections


def _crowdhuman(aligned: Aligned, labelled: TruthSet) -> dict[str, float]:
    import numpy as np

    from densekit.metrics.crowd import crowdhuman_metrics

    if labelled.image_sizes is None:
        raise InputError(
            "The crowdhuman protocol clips boxes to their images, and this truth gives no image "
            "sizes. Give the data folder, or COCO JSON, as --truth."
        )
    return crowdhuman_metrics(aligned.detections, aligned.truth, np.array(labelled.image_sizes))
