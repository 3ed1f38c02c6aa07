"""95% intervals for means and rates between 0 and 1, which hold with few patients and with rare classes."""

from typing import Any, NamedTuple

import numpy as np

Z = 1.959963984540054
LEAST_UNITS = 8
"""Fewer samples or groups say too little about how they vary."""
_PRIOR_UNITS = 2
"""A spread is estimated as if this many more units had been seen, of the most variable kind."""


def ratio(top: Any, bottom: Any) -> np.ndarray:
    """top / bottom, NaN where `bottom` is 0."""
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=np.not_equal(bottom, 0))


def defined_mean(values: np.ndarray) -> np.ndarray:
    """The mean along the first axis of the values that are not NaN."""
    return ratio(np.nansum(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0))


def wilson(hits: Any, count: Any) -> np.ndarray:
    """The lower and the upper bound of hits / count."""
    centre = (hits + Z**2 / 2) / (count + Z**2)
    half = Z * np.sqrt(ratio(hits * (count - hits), count) + Z**2 / 4) / (count + Z**2)
    return np.array(
        [
            np.where(np.equal(hits, 0) & (half > 0), 0, centre - half),
            np.where(np.equal(hits, count) & (half > 0), 1, centre + half),
        ]
    )


def student(units: Any) -> np.ndarray:
    """What takes the place of `Z` for a spread that is estimated from so many units."""
    from scipy import special

    return special.stdtrit(np.maximum(np.subtract(units, 1), 1), 0.975)


def unseen_share(units: Any) -> Any:
    """However alike the units that were seen, a share of others may be quite unlike them. This is half of Wilson's."""
    return Z**2 / (units + Z**2) / 2


class Estimates(NamedTuple):
    """Values between 0 and 1, each with its variance and the number of independent units that it rests on."""

    values: np.ndarray
    variances: np.ndarray
    units: np.ndarray

    def bounds(self) -> np.ndarray:
        """(2, n), after Korn and Graubard (1998): a proportion's interval, at the count that has the same variance.

        It is Wilson's, but Clopper and Pearson's where that is known to fall short: towards the nearer end, and with
        very few units.
        """
        from scipy import special

        values, units = np.clip(self.values, 0, 1), np.maximum(self.units, 1)
        spread = np.nan_to_num(ratio(self.variances * units, values * (1 - values)), nan=1)
        spread = (spread * (units - 1) + _PRIOR_UNITS) / (units - 1 + _PRIOR_UNITS)
        count = units * np.maximum(1, (Z / student(units)) ** 2 / spread)
        hits, misses = values * count, (1 - values) * count
        with np.errstate(invalid="ignore"):
            exact = np.array([special.betaincinv(hits, misses + 1, 0.025), special.betaincinv(hits + 1, misses, 0.975)])
        exact = np.where(np.isnan(exact), np.array([values, values]), exact)
        is_exact = np.array([values < 0.5, values > 0.5]) & (np.minimum(hits, misses) < 5) | (count < LEAST_UNITS)
        (low, high), unseen = np.where(is_exact, exact, wilson(hits, count)), unseen_share(units)
        return np.array([np.minimum(low, values * (1 - unseen)), np.maximum(high, values + (1 - values) * unseen)])
