"""The look that all figures share. It is set on each figure, never in matplotlib's settings."""

from collections.abc import Iterator, Sequence
from itertools import cycle

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, GRID = "#1c2430", "#5d6878", "#e6e9ee"
# Okabe and Ito's colours, which readers with colour blindness can tell apart, and two more.
ROW_COLOURS = (
    "#6b7686",
    "#e69f00",
    "#56b4e9",
    "#cc79a7",
    "#009e73",
    "#0050c8",
    "#d55e00",
    "#5b2a86",
)
# Bright, since they are drawn on photographs.
OUTCOME_COLOURS = {"found": "#19e08c", "false": "#ff3d7f", "lost": "#ffd21f", "ignored": "#a9b3c1"}
FONT_SIZE = 9.5


def row_colours() -> Iterator[str]:
    return cycle(ROW_COLOURS)


def chart(x_title: str, y_title: str) -> tuple[Figure, Axes]:
    """One small chart, which stays legible on a phone."""
    figure = Figure(figsize=(4.2, 3.3), layout="constrained")
    axes = figure.subplots()
    axes.set_xlabel(x_title, color=MUTED, fontsize=FONT_SIZE)
    axes.set_ylabel(y_title, color=MUTED, fontsize=FONT_SIZE)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GRID)
    axes.tick_params(length=0, pad=5, labelsize=FONT_SIZE - 1, labelcolor=MUTED)
    axes.grid(color=GRID, linewidth=0.8)
    axes.set_axisbelow(True)
    return figure, axes


def add_legend(figure: Figure, marks: Sequence[Artist], names: Sequence[str]) -> None:
    figure.legend(
        marks,
        [literal(name) for name in names],
        loc="outside upper left",
        ncols=3 if max(map(len, names), default=0) <= 16 else 1,
        frameon=False,
        fontsize=FONT_SIZE - 1,
        labelcolor=INK,
        handlelength=1.2,
        columnspacing=1.2,
    )


def literal(text: str) -> str:
    """matplotlib reads text between dollar signs as a formula, and hides a leading underscore."""
    return text.replace("$", r"\$").replace("_", "\u200b_", text.startswith("_"))
