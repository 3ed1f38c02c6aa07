"""95% intervals: Wilson's for a proportion, and a paired percentile bootstrap for the rest."""

import math
from collections.abc import Callable, Sequence

import numpy as np

DRAWS = 1000
_Z = 1.959963984540054
_CELLS = 2**22
"""The most weights held at once."""

Statistic = Callable[[np.ndarray], np.ndarray]
"""Maps (draws, units) counts of how often each unit was drawn to the metric's value in each draw."""


def wilson(hits: int, count: int) -> tuple[float, float]:
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return 0.0 if hits == 0 else centre - half, 1.0 if hits == count else centre + half


def bootstrap(statistics: Sequence[Statistic], units: int, seed: int) -> np.ndarray:
    """(statistics, 2) bounds from resampling `units` samples or groups; every statistic sees the same draws.

    Draws in which a statistic is undefined are left out. With one unit, or no usable draw, its bounds are NaN.
    """
    generator = np.random.default_rng(seed % 2**64)
    values = np.empty((len(statistics), DRAWS))
    step = max(1, _CELLS // units)
    for at in range(0, DRAWS, step):
        picks = generator.integers(units, size=(min(step, DRAWS - at), units))
        weights = np.stack([np.bincount(row, minlength=units) for row in picks]).astype(np.float64)
        for row, statistic in zip(values, statistics, strict=True):
            row[at : at + step] = statistic(weights)
    usable = [row[~np.isnan(row)] for row in values]
    return np.array([np.quantile(row, [0.025, 0.975]) if len(row) and units > 1 else [np.nan] * 2 for row in usable])
