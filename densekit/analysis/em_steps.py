"""EM-Merger on one image, a step at a time."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from torch import Tensor

from densekit.analysis.pictures import outline, scene_panels, set_title
from densekit.analysis.scenes import Scene
from densekit.analysis.style import OUTCOME_COLOURS
from densekit.detections import Detections
from densekit.drawing import class_colours
from densekit.errors import InputError
from densekit.geometry import centres
from densekit.mergers.em import Em
from densekit.mergers.em_paper import EmPaper
from densekit.mergers.mixture import Clusters, box_gaussians, kl_divergence
from densekit.overlaps import index_boxes
from densekit.runs import Run
from densekit.tuning import TunedMerger


def em_merger_of(run: Run) -> TunedMerger:
    """The run's tuned EM-Merger, ours before the paper's; an untuned one if it has neither."""
    tuned = {merger.merger.method: merger for merger in map(run.merger, run.rows)}
    untuned = TunedMerger.untuned(Em(), run.candidates())
    return tuned.get(Em.method) or tuned.get(EmPaper.method) or untuned


class EmSteps:
    """The clusters of a scene's candidates, as they are seeded and after each iteration."""

    def __init__(self, scene: Scene, candidates: Detections, tuned: TunedMerger) -> None:
        merger, own = tuned.merger, scene.own(candidates)
        if not isinstance(merger, Em | EmPaper):
            raise InputError(f"{merger.method} has no EM steps. Choose an em or em-paper row.")
        self.scene, self.merged = scene, tuned(own)
        scores = tuned.scale(own.scores) if tuned.scale else own.scores
        self.candidates, groups = merger.prepare(replace(own, scores=scores))
        index = index_boxes(own.boxes, groups)
        self.clusters = [
            replace(merger, iterations=iterations).clusters(index, self.candidates, groups)
            for iterations in range(merger.iterations + 1)
        ]

    def table(self) -> pd.DataFrame:
        """After each iteration: the clusters left, the boxes that moved, and what EM minimises."""
        members = box_gaussians(self.candidates.boxes)
        rows = []
        for before, after in zip([None, *self.clusters[1:]], self.clusters[1:], strict=False):
            divergences = kl_divergence(members, after.gaussians[:, after.assignment])
            rows.append(
                {
                    "clusters": len(after.assignment.unique()),
                    "moved": int((after.assignment != before.assignment).sum())
                    if before
                    else pd.NA,
                    "divergence": float(
                        (after.weights * divergences).nansum() / after.weights.sum()
                    ),
                }
            )
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="iteration"))

    def plot(self) -> Figure:
        """From the candidates to the counted boxes. Each ellipse is a Gaussian's 2σ contour."""
        last = len(self.clusters) - 1
        iterations = sorted({min(1, last), last})
        figure, panels = scene_panels(self.scene, 4 + len(iterations))
        boxes, mixture, seeded, *iterated, result = panels
        opacity = (0.05 + 0.5 * self.candidates.scores.clamp(0, 1)).numpy()
        white = np.column_stack([np.ones((len(opacity), 3)), opacity])
        outline(boxes, self.candidates.boxes, white, linewidths=0.6)
        set_title(boxes, f"{len(self.candidates):,} candidates in the image")
        _ellipses(mixture, box_gaussians(self.candidates.boxes), white, 0.6)
        set_title(mixture, "Each becomes a Gaussian")
        self._draw_clusters(seeded, self.clusters[0], with_members=False)
        set_title(seeded, f"A greedy pass seeds {len(self.clusters[0].seeds):,} clusters")
        for axes, iteration in zip(iterated, iterations, strict=True):
            self._draw_clusters(axes, self.clusters[iteration], with_members=True)
            set_title(axes, f"Iteration {iteration}: dots are the boxes' centres")
        truth = self.scene.truth
        outline(result, truth.boxes[~truth.ignored], "white", linestyles="--", linewidths=0.8)
        outline(result, self.merged.boxes[self.merged.counted], OUTCOME_COLOURS["found"])
        set_title(result, "The counted boxes, and the truth dashed")
        return figure

    def _draw_clusters(self, axes: Axes, clusters: Clusters, with_members: bool) -> None:
        # Weak clusters fade, or they would hide the ones that become objects.
        strength = self.candidates.scores[clusters.seeds].clamp(0, 1).numpy()
        opacity = ((strength / strength.max(initial=1e-9)) ** 2).clip(0.08, 1)
        colours = np.column_stack([class_colours(range(len(opacity))) / 255, opacity])
        _ellipses(axes, clusters.gaussians, colours, 1.6)
        if with_members:
            x, y = centres(self.candidates.boxes).T.numpy()
            axes.scatter(x, y, 7, colours[clusters.assignment.numpy()], linewidths=0)


def _ellipses(axes: Axes, gaussians: Tensor, colours: np.ndarray, line_width: float) -> None:
    alive = gaussians.isfinite().all(0).numpy()
    columns = gaussians.T.numpy()[alive]
    variances, directions = np.linalg.eigh(columns[:, [[2, 4], [4, 3]]])
    widths, heights = 4 * np.sqrt(variances.clip(0)).T
    axes.add_collection(
        EllipseCollection(
            widths,
            heights,
            np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0])),
            units="xy",
            offsets=columns[:, :2],
            offset_transform=axes.transData,
            facecolors="none",
            edgecolors=colours[alive],
            linewidths=line_width,
        )
    )
