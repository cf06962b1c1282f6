"""Mergers turn a detector's many candidates into a ranked list with about one box an object."""

from dataclasses import fields
from typing import Any

from densekit.errors import InputError
from densekit.mergers.base import Merger
from densekit.mergers.em import Em
from densekit.mergers.em_paper import EmPaper
from densekit.mergers.greedy import Greedy
from densekit.mergers.learned import Learned
from densekit.mergers.pairwise import Pairwise
from densekit.mergers.soft import SoftGaussian, SoftLinear

METHODS: dict[str, type[Merger]] = {
    merger.method: merger
    for merger in (
        Greedy,
        SoftLinear,
        SoftGaussian,
        EmPaper,
        Em,
        Pairwise,
        Learned,
    )
}


def build_merger(method: str, **settings: Any) -> Merger:
    """The merger that a method name and its settings describe."""
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")
    known = [field.name for field in fields(METHODS[method])]
    if unknown := [name for name in settings if name not in known]:
        raise InputError(f"{method} has no setting {unknown[0]!r}. It has: {', '.join(known)}.")
    if words := [name for name, value in settings.items() if not isinstance(value, int | float)]:
        raise InputError(f"{method}'s {words[0]} must be a number, not {settings[words[0]]!r}.")
    return METHODS[method](**settings)
