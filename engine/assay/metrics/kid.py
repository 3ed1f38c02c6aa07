"""KID: the unbiased squared maximum mean discrepancy under the kernel (x . y / d + 1)^3, and its interval.

KID is a U-statistic, so its variance has two parts (Hoeffding, 1948). One comes from single samples, and vanishes when
the two distributions are the same. The other comes from pairs of samples, and is all that remains then.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

LEAST_FOR_INTERVAL = 20
"""With fewer samples in a set, the variance is too uncertain for the interval to keep its level."""
_LEAST_IN_BLOCK = 10


@dataclass(frozen=True)
class Kid:
    """The estimate, its standard error and its 95% interval. The last two are NaN for very small sets."""

    value: float
    error: float
    bounds: tuple[float, float]


@dataclass(frozen=True)
class _Kernel:
    """A matrix of kernel values: the mean of each row and column, and the variance that those leave unexplained."""

    rows: np.ndarray
    columns: np.ndarray
    residual: float

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> "_Kernel":
        """Within one set, a sample is not paired with itself."""
        within, values = x is y, x @ y.T / x.shape[1] + 1
        values *= values * values
        if within:
            np.fill_diagonal(values, 0)
        rows, columns = values.sum(axis=1) / (len(y) - within), values.sum(axis=0) / (len(x) - within)
        # The weights are those of U-centring (Székely and Rizzo, 2014), which makes the variance unbiased.
        weight, mean = (len(x) - 1) / max(1, len(x) - 2) if within else 1, rows.mean()
        values -= (mean + weight * (rows - mean))[:, None]
        values -= weight * (columns - mean)
        if within:
            np.fill_diagonal(values, 0)
        freedom = len(x) * (len(x) - 3) if within else (len(x) - 1) * (len(y) - 1)
        return cls(rows, columns, float(np.vdot(values, values)) / freedom if freedom > 0 else math.nan)


def _block(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """One block's estimate, and the variance of that from single samples and from pairs."""
    x, y = np.array(first, np.float64), np.array(second, np.float64)
    xx, yy, xy, m, n = _Kernel.of(x, x), _Kernel.of(y, y), _Kernel.of(x, y), len(x), len(y)
    of_pairs = 2 * xx.residual / (m * (m - 1)) + 2 * yy.residual / (n * (n - 1)) + 4 * xy.residual / (m * n)
    # The samples' influences are themselves means over pairs, so their spread holds that variance twice over.
    influences = 4 * np.var(xx.rows - xy.rows, ddof=1) / m + 4 * np.var(yy.rows - xy.columns, ddof=1) / n
    return xx.rows.mean() + yy.rows.mean() - 2 * xy.rows.mean(), influences - 2 * of_pairs, of_pairs


def kid(first: Sequence[np.ndarray], second: Sequence[np.ndarray], pairs: int) -> Kid:
    """KID between two sets of independent feature rows, in random order.

    Both sets are cut into as many blocks as leave about `pairs` pairs across them. For the same work, many small
    blocks over all the rows vary less than one large block over some.
    """
    fewest = min(len(first), len(second))
    count = max(1, min(math.ceil(len(first) * len(second) / pairs), fewest // _LEAST_IN_BLOCK))
    blocks = [_block(first[block::count], second[block::count]) for block in range(count)]
    value, of_samples, of_pairs = map(float, np.mean(blocks, axis=0))
    if fewest < LEAST_FOR_INTERVAL:
        return Kid(value, math.nan, (math.nan, math.nan))
    error = math.sqrt((max(of_samples, 0) + of_pairs) / count)
    quantile = float(stdtrit(fewest - 1, 0.975))
    # The variance from single samples grows in proportion to the true KID, so a low estimate understates its own error.
    # The upper bound is therefore the KID whose own error would put it that far away, as in Wilson's interval.
    growth = max(of_samples + of_pairs, 0) / count / max(value, error) if error else 0
    shift = quantile**2 * growth / 2
    return Kid(value, error, (value - quantile * error, value + shift + math.hypot(shift, quantile * error)))
