"""The paired bootstrap, over samples or groups.

Its plain percentiles are too narrow with few groups, and have no width at all for a class that lies in one. So each
statistic's draws are stretched until they reach as far as the intervals of the terms that it averages. Whatever is
computed from the draws, such as a mean over conditions, then inherits that.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from assay.metrics.proportions import LEAST_UNITS, Estimates, Z, ratio, student

DRAWS = 1000
_CELLS = 2**23
"""The most weights held at once."""


class Statistic(ABC):
    """A metric between 0 and 1, as a function of how often each unit was drawn."""

    @abstractmethod
    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """The metric for each row of (draws, units) counts."""

    def terms(self, draws: np.ndarray, units: int) -> Estimates:
        """What the metric is the mean of, such as a rate for each class. By default that is only itself."""
        value = self(np.ones((1, units)))
        return Estimates(
            value, np.maximum(np.nanvar(draws), (np.abs(bounds(draws) - value).max() / Z) ** 2)[None], np.array([units])
        )

    def optimism(self, draws: np.ndarray) -> float:
        """By how much the metric may be too high merely because the samples are few."""
        return 0.0

    def is_certain(self) -> np.ndarray | bool:
        """Which terms would be the same in any other sample."""
        return False


@dataclass(frozen=True)
class Recomputed(Statistic):
    function: Callable[[np.ndarray], np.ndarray]

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        return self.function(weights)


@dataclass(frozen=True)
class Rates(Statistic):
    """The mean over classes of sum(top) / sum(bottom), from (units, classes) arrays, which may be sparse.

    Every draw has the same classes: one that a draw lacks keeps its value. A class with no `bottom` at all counts as 0.

    Attributes:
        sizes: If given, each rate is 1 - sum(top) / sum(sizes - bottom). That keeps rates of negatives sparse.
        certain: The classes whose rate is 0 because the model never gives that answer.
    """

    top: Any
    bottom: Any
    sizes: np.ndarray | None = None
    certain: np.ndarray | bool = False

    @classmethod
    def mean(cls, values: np.ndarray, units: np.ndarray) -> "Rates":
        """Of one value for each sample. `units` gives each one's unit."""
        return cls(np.bincount(units, values)[:, None], np.bincount(units).astype(np.float64)[:, None])

    def by_class(self, weights: np.ndarray) -> np.ndarray:
        """(draws, classes), NaN where a draw lacks the class."""
        if self.sizes is None:
            return ratio(weights @ self.top, weights @ self.bottom)
        return 1 - ratio(weights @ self.top, (weights @ self.sizes)[:, None] - weights @ self.bottom)

    @cached_property
    def values(self) -> np.ndarray:
        """Each class's rate, NaN where it has none."""
        return self.by_class(np.ones((1, self.top.shape[0])))[0]

    def _mean(self, rates: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(rates), np.nan_to_num(self.values), rates).mean(axis=1)

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        blocks = np.array_split(weights, min(len(weights), 1 + len(weights) * self.top.shape[1] // 2**20))
        return np.concatenate([self._mean(self.by_class(block)) for block in blocks])

    def totals(self) -> np.ndarray:
        """Each class's denominator."""
        return self.bottom.sum(axis=0) if self.sizes is None else self.sizes.sum() - self.bottom.sum(axis=0)

    def estimates(self) -> Estimates:
        """With the usual variance of a ratio in a cluster sample, and Kish's effective number of units."""
        top, bottom, sizes, totals = self.top, self.bottom, self.sizes, self.totals()
        shares, crossed, squares = self.values, (top * bottom).sum(axis=0), (bottom * bottom).sum(axis=0)
        if sizes is not None:
            shares, crossed, squares = 1 - shares, sizes @ top - crossed, sizes @ sizes - 2 * (sizes @ bottom) + squares
        residuals = np.maximum((top * top).sum(axis=0) - 2 * shares * crossed + shares**2 * squares, 0)
        units = np.nan_to_num(ratio(totals**2, squares))
        return Estimates(self.values, ratio(residuals, totals**2) * units / np.maximum(units - 1, 0.5), units)

    def terms(self, draws: np.ndarray, units: int) -> Estimates:
        return Estimates(*map(np.nan_to_num, self.estimates()))

    def is_certain(self) -> np.ndarray | bool:
        return self.certain

    def of_classes(self, classes: Any) -> "Rates":
        certain = np.broadcast_to(self.certain, self.top.shape[1:])[classes]
        return replace(self, top=self.top[:, classes], bottom=self.bottom[:, classes], certain=certain)


def evaluator(statistics: Sequence[Statistic]) -> Callable[[np.ndarray], Any]:
    """Gives each statistic's draws from the weights. Plain means, as a sweep's often are, share one matrix product."""
    means = [own for own in statistics if isinstance(own, Rates) and own.sizes is None and own.top.shape[1] == 1]
    if len(means) < len(statistics) or not all(isinstance(own.top, np.ndarray) for own in means):
        return lambda weights: [
            statistic(by_unit) for by_unit in [np.asfortranarray(weights)] for statistic in statistics
        ]
    is_shared = all(np.array_equal(own.bottom, means[0].bottom) for own in means)
    tops, bottoms = (
        np.hstack([own.top for own in means]),
        np.hstack([own.bottom for own in means[: 1 if is_shared else None]]),
    )
    values = np.nan_to_num(np.hstack([own.values for own in means]))
    return lambda weights: np.where(np.isnan(rates := ratio(weights @ tops, weights @ bottoms)), values, rates).T


def _stretched(statistic: Statistic, draws: np.ndarray, units: int, noise: np.ndarray) -> np.ndarray:
    """The draws around the metric's own value, with the 95% interval that its terms call for."""
    if np.isnan(draws).all():
        return draws
    terms, critical = statistic.terms(draws, units), student(units)
    reach = np.where(statistic.is_certain(), 0, terms.bounds() - terms.values) ** 2
    deviations = np.nan_to_num(draws - np.nanmean(draws)) * critical / Z * np.sqrt(units / (units - 1))
    if len(terms.values) > 1:
        beyond = np.maximum(reach - critical**2 * terms.variances, 0).sum(axis=1) / len(terms.values) ** 2
        wanted = np.sqrt(Z**2 * deviations.var() + beyond)
    else:
        wanted = np.sqrt(reach[:, 0])
    # What the draws lack is made up by noise. All statistics share it, so it cancels in their differences.
    deviations += noise * np.sqrt(max(np.mean(wanted**2) / Z**2 - deviations.var(), 1e-18))
    wanted[0] += statistic.optimism(draws)
    scales = wanted / np.maximum(np.abs(bounds(deviations)), 1e-30)
    return np.clip(terms.values.mean() + deviations * np.where(deviations < 0, *scales), 0, 1)


def drawn_weights(units: int, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """How often each unit is drawn, as (draws, units) for a few of the draws at a time."""
    step = max(1, _CELLS // units)
    for at in range(0, DRAWS, step):
        weights = np.empty((min(step, DRAWS - at), units))
        for row in weights:
            row[:] = np.bincount(generator.integers(units, size=units), minlength=units)
        yield weights


def resample(statistics: Sequence[Statistic], units: int, seed: int) -> np.ndarray:
    """(statistics, draws) values from resampling `units` samples or groups. The same seed gives the same draws."""
    if units < LEAST_UNITS:
        return np.full((len(statistics), DRAWS), np.nan)
    generator, evaluate = np.random.default_rng(seed % 2**64), evaluator(statistics)
    values = np.hstack([np.asarray(evaluate(weights), np.float64) for weights in drawn_weights(units, generator)])
    noise = generator.standard_normal(DRAWS)
    return np.array([_stretched(own, draws, units, noise) for own, draws in zip(statistics, values, strict=True)])


def bounds(values: np.ndarray) -> np.ndarray:
    """The interval of one statistic's draws, leaving out those in which it is undefined."""
    usable = values[~np.isnan(values)]
    return np.quantile(usable, [0.025, 0.975]) if len(usable) else np.full(2, np.nan)
