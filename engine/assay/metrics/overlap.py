"""How far apart two masks' surfaces lie, for one case."""

import math
from collections.abc import Sequence

import numpy as np

from assay_kernels.surface import surface_distances

Steps = Sequence[float] | np.ndarray
"""Each axis's step as a length; or for a sheared grid, as a column of a matrix."""


def _sheared_distances(first: np.ndarray, second: np.ndarray, basis: np.ndarray) -> list[np.ndarray]:
    """`surface_distances` on a grid whose axes are not at right angles, which no separable transform can serve."""
    from scipy import ndimage, spatial

    surfaces = [np.argwhere(mask & ~ndimage.binary_erosion(mask)) @ basis.T for mask in (first, second)]
    return [spatial.KDTree(other).query(own)[0] for own, other in (surfaces, surfaces[::-1])]


def _percentile(values: np.ndarray) -> float:
    """np.percentile(values, 95), which would take longer than a small mask's distances do."""
    below, share = divmod(0.95 * (len(values) - 1), 1)
    ranks = [int(below), min(int(below) + 1, len(values) - 1)]
    values.partition(ranks)
    return float(values[ranks[0]] + share * (values[ranks[1]] - values[ranks[0]]))


def surface_scores(
    truth: np.ndarray, predicted: np.ndarray, counts: np.ndarray, first: int, steps: Steps, tolerance: float
) -> np.ndarray:
    """(2, classes): HD95 and surface Dice of the classes from `first` on. `counts` are the masks' `class_overlaps`.

    A class that only one mask has gets the image's diagonal and 0, and so does one that neither has.
    """
    if counts[:, 1].sum() < truth.size:  # What is void in the truth is cut out of the prediction too.
        predicted = np.where(truth < len(counts), predicted, truth)
    scores = np.tile([[math.hypot(*np.multiply(truth.shape, steps).ravel())], [0.0]], len(counts))
    labels = (first + np.flatnonzero(counts[first:, 1:3].all(axis=1))).tolist()
    if np.ndim(steps) == 2:
        found = (_sheared_distances(truth == label, predicted == label, np.asarray(steps)) for label in labels)
    else:
        found = (own for own in surface_distances(truth, predicted, labels, list(steps)))
    for label, ways in zip(labels, found, strict=True):
        near = sum(np.count_nonzero(own <= tolerance * (1 + 1e-6)) for own in ways)
        scores[:, label] = max(map(_percentile, ways)), near / sum(map(len, ways))
    return scores[:, first:]
