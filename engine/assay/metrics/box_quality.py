"""How closely matched boxes agree. Both arguments are (n, 4) xyxy, and each pair overlaps."""

import numpy as np

from assay.core.boxes import intersection
from assay.metrics.proportions import ratio

OVERLAPS = ("iou", "giou", "diou", "ciou", "eiou")
ERRORS = ("mse", "rmse", "mae", "mape")


def _centres_and_sides(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]


def overlaps(truth: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
    """Each pair's IoU and its four penalised forms."""
    (centres, sides), (other_centres, other_sides) = _centres_and_sides(truth), _centres_and_sides(predicted)
    shared = intersection(truth, predicted)
    hull = np.maximum(truth[:, 2:], predicted[:, 2:]) - np.minimum(truth[:, :2], predicted[:, :2])
    union = sides.prod(axis=1) + other_sides.prod(axis=1) - shared
    iou = shared / union
    diou = iou - ((centres - other_centres) ** 2).sum(axis=1) / (hull**2).sum(axis=1)
    aspect = (2 / np.pi * (np.arctan2(*sides.T) - np.arctan2(*other_sides.T))) ** 2
    return {
        "iou": iou,
        "giou": iou - 1 + union / hull.prod(axis=1),
        "diou": diou,
        "ciou": diou - np.nan_to_num(ratio(aspect**2, 1 - iou + aspect)),
        "eiou": diou - (((sides - other_sides) / hull) ** 2).sum(axis=1),
    }


def errors(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Over every pair's cx, cy, w and h. MAPE is a share, and leaves out true values of 0."""
    wanted, got = (np.hstack(_centres_and_sides(boxes)).ravel() for boxes in (truth, predicted))
    gaps, usable = np.abs(got - wanted), wanted != 0
    mse = float(ratio((gaps**2).sum(), len(gaps)))
    mape = float(ratio((gaps[usable] / np.abs(wanted[usable])).sum(), usable.sum()))
    return {"mse": mse, "rmse": mse**0.5, "mae": float(ratio(gaps.sum(), len(gaps))), "mape": mape}
