"""KID: the unbiased squared maximum mean discrepancy under the kernel (x . y / d + 1)^3."""

import math
from collections.abc import Sequence

import numpy as np


def _mean_kernel(products: np.ndarray, dimensions: int, *, within: bool) -> float:
    """Within one set, a sample is not paired with itself."""
    products /= dimensions
    products += 1
    if within:
        np.fill_diagonal(products, 0)
    return float(np.einsum("ij,ij,ij->", products, products, products)) / (products.size - within * len(products))


def _discrepancy(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> float:
    x, y, dimensions = np.array(first, np.float64), np.array(second, np.float64), len(first[0])
    within = _mean_kernel(x @ x.T, dimensions, within=True) + _mean_kernel(y @ y.T, dimensions, within=True)
    return within - 2 * _mean_kernel(x @ y.T, dimensions, within=False)


def kid(first: Sequence[np.ndarray], second: Sequence[np.ndarray], pairs: int) -> tuple[float, float | None]:
    """KID between two sets of feature rows in random order, and its standard error if there are several blocks.

    Both sets are cut into as many blocks as leave about `pairs` pairs across them. For the same work, many small
    blocks over all the rows vary less than one large block over some.
    """
    count = min(math.ceil(len(first) * len(second) / pairs), len(first) // 2, len(second) // 2)
    values = [_discrepancy(first[block::count], second[block::count]) for block in range(count)]
    return float(np.mean(values)), float(np.std(values, ddof=1) / math.sqrt(count)) if count > 1 else None
