"""95% intervals: Wilson's for a proportion, and a paired percentile bootstrap for the rest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

DRAWS = 1000
_Z = 1.959963984540054
_CELLS = 2**23
"""The most weights held at once."""

Statistic = Callable[[np.ndarray], np.ndarray]
"""Maps (draws, units) counts of how often each unit was drawn to the metric's value in each draw."""


@dataclass(frozen=True)
class Mean:
    """The statistic that is the mean of `values`, where `units` gives each one's resampling unit."""

    values: np.ndarray
    units: np.ndarray

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        return _means([self])(weights)[0]


def _means(means: Sequence[Mean]) -> Statistic:
    """Several over the same units, as a sweep's conditions are: one matrix product serves them all."""
    counts = np.bincount(means[0].units).astype(np.float64)
    sums = np.fromiter((np.bincount(each.units, each.values) for each in means), (np.float64, len(counts)), len(means))
    return lambda weights: (sums @ weights.T) / (weights @ counts)


def wilson(hits: int, count: int) -> tuple[float, float]:
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return 0.0 if hits == 0 else centre - half, 1.0 if hits == count else centre + half


def resample(statistics: Sequence[Statistic], units: int, seed: int) -> np.ndarray:
    """(statistics, draws) values from resampling `units` samples or groups. The same seed gives the same draws."""
    generator = np.random.default_rng(seed % 2**64)
    values = np.empty((len(statistics), DRAWS))
    step, means = max(1, _CELLS // units), [each for each in statistics if isinstance(each, Mean)]
    joined = _means(means) if len(means) == len(statistics) else None
    for at in range(0, DRAWS, step):
        weights = np.empty((min(step, DRAWS - at), units))
        for row in weights:
            row[:] = np.bincount(generator.integers(units, size=units), minlength=units)
        weights = weights if joined else np.asfortranarray(weights)  # The others go unit by unit.
        values[:, at : at + step] = joined(weights) if joined else [statistic(weights) for statistic in statistics]
    return values if units > 1 else values * np.nan


def bounds(values: np.ndarray) -> np.ndarray:
    """The interval of one statistic's draws, leaving out those in which it is undefined."""
    usable = values[~np.isnan(values)]
    return np.quantile(usable, [0.025, 0.975]) if len(usable) else np.full(2, np.nan)


def widened(interval: np.ndarray, units: int) -> np.ndarray:
    """Where every draw is 0, or every draw 1, the bootstrap claims certainty. Wilson's, on the units, does not."""
    return np.array(wilson(int(interval[0]) * units, units)) if interval[0] == interval[1] in (0, 1) else interval
