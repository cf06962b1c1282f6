"""Error analysis: functions from an `Evaluation` to DataFrames, and from those to figures.

run = densekit.Run("runs/shelves")
analysis.error_costs(run.evaluation("em"))
"""

from densekit.analysis.breakdown import (
    by_density,
    by_image,
    by_occlusion,
    by_size,
    counting_bias,
    precision_recall,
    worst_images,
)
from densekit.analysis.candidates import embedding_pairs, iou_agreement, pair_verdicts, true_ious
from densekit.analysis.charts import (
    plot_breakdown,
    plot_counts,
    plot_distances,
    plot_error_costs,
    plot_precision_recall,
    plot_true_ious,
)
from densekit.analysis.comparison import disagreements, paired_gains, same_truth
from densekit.analysis.em_steps import EmSteps, em_merger_of
from densekit.analysis.errors import box_outcomes, error_costs, error_counts
from densekit.analysis.pictures import plot_embedding, plot_outcomes
from densekit.analysis.scenes import Scene
from densekit.analysis.seeds import over_seeds, run_names

__all__ = [
    "EmSteps",
    "Scene",
    "box_outcomes",
    "by_density",
    "by_image",
    "by_occlusion",
    "by_size",
    "counting_bias",
    "disagreements",
    "em_merger_of",
    "embedding_pairs",
    "error_costs",
    "error_counts",
    "iou_agreement",
    "over_seeds",
    "pair_verdicts",
    "paired_gains",
    "plot_breakdown",
    "plot_counts",
    "plot_distances",
    "plot_embedding",
    "plot_error_costs",
    "plot_outcomes",
    "plot_precision_recall",
    "plot_true_ious",
    "precision_recall",
    "run_names",
    "same_truth",
    "true_ious",
    "worst_images",
]
