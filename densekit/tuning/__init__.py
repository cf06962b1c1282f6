"""Fitting mergers and counting rules to a few labelled images, and applying what was fitted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from densekit.tuning.counting import Counting
from densekit.tuning.tuned import TunedMerger, load_merger

if TYPE_CHECKING:
    from densekit.tuning.comparison import Row, Tuning, tune

__all__ = ["Counting", "Row", "TunedMerger", "Tuning", "load_merger", "tune"]


def __getattr__(name: str) -> Any:
    # Tuning needs the evaluator, which is slow to import. Applying a tuned merger does not.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("densekit.tuning.comparison"), name)
