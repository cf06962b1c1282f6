"""Boxes on a scene: what each row got right and wrong, and what the embedding sees."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from densekit.analysis.errors import CORNERS
from densekit.analysis.scenes import Scene
from densekit.analysis.style import FONT_SIZE, INK, OUTCOME_COLOURS, literal
from densekit.detections import Detections
from densekit.errors import InputError
from densekit.geometry import centres
from densekit.metrics.evaluation import Evaluation

_PANEL_INCHES, _TITLE_INCHES = 4.4, 0.55


def plot_outcomes(scene: Scene, evaluations: Mapping[str, Evaluation]) -> Figure:
    """Rows side by side, as in figure 9 of Liu et al. (2019).

    True positives are green, false positives pink, and misses dashed yellow.
    """
    figure, panels = scene_panels(scene, len(evaluations))
    for axes, (row, evaluation) in zip(panels, evaluations.items(), strict=True):
        boxes = scene.outcomes(evaluation)
        for outcome, colour in OUTCOME_COLOURS.items():
            dashes = "--" if outcome in ("lost", "ignored") else "-"
            outline(
                axes, boxes.loc[boxes["outcome"] == outcome, CORNERS], colour, linestyles=dashes
            )
        tally = boxes["outcome"].value_counts()
        counts = f"{tally['found']} found, {tally['false']} false, {tally['lost']} lost"
        set_title(axes, f"{row}\n{counts} in the image")
    return figure


def plot_embedding(scene: Scene, candidates: Detections, count: int = 150) -> Figure:
    """The truth, and the best candidates coloured by their embeddings' three main directions."""
    x1, y1, x2, y2 = scene.window
    own = scene.own(candidates)
    x, y = centres(own.boxes).T
    own = own[(x >= x1) & (x <= x2) & (y >= y1) & (y <= y2)]
    shown = own[own.scores.argsort()[-count:]]
    if shown.embeddings is None:
        raise InputError("These candidates have no embeddings. Use those of a pairwise row.")
    figure, (left, right) = scene_panels(scene, 2)
    outline(left, scene.truth.boxes[~scene.truth.ignored], "white")
    set_title(left, "Objects")
    if len(shown):
        outline(right, shown.boxes, _principal_colours(shown.embeddings.numpy()), linewidths=0.9)
    set_title(right, "Candidates: alike in colour, alike in embedding")
    return figure


def scene_panels(scene: Scene, count: int) -> tuple[Figure, list[Axes]]:
    """`count` panels that each show the scene's window, in the original image's coordinates."""
    x1, y1, x2, y2 = scene.window
    columns = 2 if count == 4 else min(count, 3)
    lines = math.ceil(count / columns)
    height = _PANEL_INCHES * min((y2 - y1) / (x2 - x1), 1.5) + _TITLE_INCHES
    figure = Figure(figsize=(columns * _PANEL_INCHES, lines * height), layout="compressed")
    panels = [figure.add_subplot(lines, columns, place + 1) for place in range(count)]
    for axes in panels:
        if scene.pixels is None:
            axes.set_xlabel("The image has moved or changed.", fontsize=FONT_SIZE)
        else:
            axes.imshow(scene.pixels, extent=(0, scene.size[0], scene.size[1], 0))
        axes.set(xlim=(x1, x2), ylim=(y2, y1), xticks=[], yticks=[], aspect=1, facecolor=INK)
    return figure, panels


def outline(
    axes: Axes, boxes: ArrayLike, colours: str | Sequence | np.ndarray, **style: Any
) -> None:
    corners = np.asarray(boxes).reshape(-1, 4)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    style = {"linewidths": 1.2} | style
    axes.add_collection(
        PolyCollection(list(corners), facecolors="none", edgecolors=colours, **style)
    )


def set_title(axes: Axes, text: str) -> None:
    axes.set_title(literal(text), loc="left", fontsize=FONT_SIZE + 1, color=INK)


def _principal_colours(embeddings: np.ndarray) -> np.ndarray:
    centred = embeddings - embeddings.mean(0)
    main = centred @ np.linalg.svd(centred, full_matrices=False).Vh[:3].T
    main = np.pad(main, ((0, 0), (0, 3 - main.shape[1])))
    return (0.6 + main / (3 * main[:, 0].std() + 1e-9)).clip(0, 1)
