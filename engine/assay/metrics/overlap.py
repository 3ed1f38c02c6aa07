"""How well two masks agree: Dice, IoU and HD95 for each foreground class."""

import math
from collections.abc import Sequence

import numpy as np

from assay_kernels.surface import class_overlaps, surface_distances

COLUMNS = ("dice", "iou", "hd95", "true_pixels", "predicted_pixels")


def _sheared_distances(first: np.ndarray, second: np.ndarray, basis: np.ndarray) -> list[np.ndarray]:
    """`surface_distances` on a grid whose axes are not at right angles, which no separable transform can serve."""
    from scipy import ndimage, spatial

    surfaces = [np.argwhere(mask & ~ndimage.binary_erosion(mask)) @ basis.T for mask in (first, second)]
    return [spatial.KDTree(other).query(own)[0] for own, other in (surfaces, surfaces[::-1])]


def hd95(truth: np.ndarray, predicted: np.ndarray, label: int, spacing: Sequence[float] | np.ndarray) -> float:
    """The larger of the two directed 95th percentiles of the distance between the label's surfaces.

    `spacing` has each axis's step as a length, or for a sheared grid as a column of a matrix.
    """
    if np.ndim(spacing) == 2:
        return max(map(_percentile, _sheared_distances(truth == label, predicted == label, np.asarray(spacing))))
    return max(map(_percentile, surface_distances(truth, predicted, label, list(spacing))))


def _percentile(values: np.ndarray) -> float:
    """np.percentile(values, 95), which would take longer than a small mask's distances do."""
    below, share = divmod(0.95 * (len(values) - 1), 1)
    ranks = [int(below), min(int(below) + 1, len(values) - 1)]
    values.partition(ranks)
    return float(values[ranks[0]] + share * (values[ranks[1]] - values[ranks[0]]))


def score_masks(
    truth: np.ndarray, predicted: np.ndarray | None, classes: int, spacing: Sequence[float] | np.ndarray
) -> np.ndarray:
    """(columns, classes - 1) for one case's uint8 masks.

    A class that both lack is perfect. One that only one has, or any class of a failed prediction (None), gets no
    overlap and the image's diagonal.
    """
    diagonal = math.hypot(*np.multiply(truth.shape, spacing).ravel())
    counts = class_overlaps(truth, np.zeros_like(truth) if predicted is None else predicted)
    rows = []
    for label, (both, members, calls) in enumerate(counts[1:classes].tolist(), 1):
        if predicted is not None and members and calls:
            distance = hd95(truth, predicted, label, spacing)
            scores = 2 * both / (members + calls), both / (members + calls - both), distance
        else:
            scores = (0, 0, diagonal) if predicted is None or members or calls else (1, 1, 0)
        rows.append((*scores, members, calls))
    return np.array(rows, np.float64).T
