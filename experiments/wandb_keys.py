"""The names under which a run's results are logged, and which the dashboard and sweeps read."""

from typing import NamedTuple


class Chart(NamedTuple):
    """One of W&B's own chart presets, and the columns of a logged table that fill its fields."""

    key: str
    title: str
    preset: str
    fields: dict[str, str]


BEST_ROW = "best/row"
CROSS_VALIDATED = "best/cross_validated"
MERGERS = "results/mergers"
WORST_IMAGES = "results/worst_images"
COUNTS = Chart(
    "results/counts", "Counted against true", "wandb/scatter/v0", {"x": "objects", "y": "counted"}
)
CURVES = {
    iou: Chart(
        f"results/precision_recall_{100 * iou:.0f}",
        f"Precision and recall at IoU {iou}",
        "wandb/line/v0",
        {"x": "recall", "y": "precision", "stroke": "row"},
    )
    for iou in (0.5, 0.75)
}
