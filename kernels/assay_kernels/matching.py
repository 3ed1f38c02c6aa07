"""The two-threshold IoU/IoS matcher, over a whole batch of images.

Per image, ignoring class: pairs with IoU > `high` are taken in falling IoU; then, among the boxes left, pairs with
`low` <= IoU <= `high` in falling IoS (intersection over the smaller area). Ties go to the greater IoU, the greater
confidence, the earlier truth, and the earlier prediction.

That order is strict, so taking pairs in it gives the same result as taking any two boxes that are each other's best
until none are left. Both bodies do the latter, which needs no list of pairs: memory is linear in the boxes.
"""

import importlib
from typing import Any, NamedTuple

import numpy as np

UNMATCHED, EXCUSED, BELOW = -1, -2, -3
"""A prediction with no truth: a false alarm, one lying in a crowd, or one under the least confidence."""


class Side(NamedTuple):
    """Float64 xyxy `boxes`, of which image i has the rows ``offsets[i]:offsets[i + 1]``, and a value for each.

    `extra` is a bool for truths (a crowd takes no part), and a float64 confidence for predictions.
    """

    boxes: Any
    offsets: Any
    extra: Any


def match(truth: Side, predictions: Side, low: float, high: float, least_confidence: float) -> Any:
    """For each prediction, its truth's row or one of the codes above, as int64.

    NumPy arrays run on the CPU without loading torch; tensors run on their own device.
    """
    family = "cpu" if isinstance(truth.boxes, np.ndarray) else "gpu"
    body = importlib.import_module(f"assay_kernels.{family}.matching")
    return body.match(truth, predictions, float(low), float(high), float(least_confidence))
