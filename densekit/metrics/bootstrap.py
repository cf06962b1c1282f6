"""Uncertainty from resampling images."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from densekit.metrics.matching import Array

COVERAGE = 0.95


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def bootstrap(
    statistic: Callable[[Array], float], image_count: int, resamples: int = 400
) -> Interval:
    """A percentile interval for a statistic of image weights.

    A statistic that takes the difference of two methods' figures gives a paired interval.
    """
    draws = np.random.default_rng(0).multinomial(
        image_count, np.full(image_count, 1 / image_count), resamples
    )
    values = np.array([statistic(weights) for weights in draws.astype(float)])
    values = values[~np.isnan(values)]
    tail = (1 - COVERAGE) / 2
    low, high = np.quantile(values, [tail, 1 - tail]) if len(values) else (np.nan, np.nan)
    return Interval(statistic(np.ones(image_count)), float(low), float(high))
