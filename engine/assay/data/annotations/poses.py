"""Telling YOLO's pose labels from its polygons. A pose is a box and its keypoints, and only the box is scored."""

import numpy as np

from assay.core.boxes import area, intersection, to_xyxy
from assay.core.errors import InputError
from assay.data.annotations.base import Hints

_MOST = 0.8
"""The share of lines that must show a trait for the file to have it."""


def _extent(points: np.ndarray) -> np.ndarray:
    """The box around each line's points. One that was not labelled is written as 0 0."""
    real = points.any(axis=2, keepdims=True)
    return np.hstack([np.where(real, points, np.inf).min(axis=1), np.where(real, points, -np.inf).max(axis=1)])


def _are_keypoints(values: np.ndarray, points: np.ndarray) -> bool | None:
    """None if the values would do as either."""
    boxes, extent = to_xyxy(values[:, :4], "cxcywh"), _extent(points)
    slack = 0.1 * np.tile(values[:, 2:4], 2)
    if np.mean(((extent - boxes) * [1, 1, -1, -1] >= -slack).all(axis=1)) < _MOST:
        return False
    # In a polygon, the box's width and height would be a corner, and so lie near the other corners.
    extent = np.nan_to_num(extent, posinf=0, neginf=0)
    reach = (extent[:, 2:] - extent[:, :2]).max(axis=1, keepdims=True) + np.abs(values[:, :2] - points[:, -1])
    if (
        np.mean(((values[:, 2:4] >= extent[:, :2] - reach) & (values[:, 2:4] <= extent[:, 2:] + reach)).all(axis=1))
        < _MOST
    ):
        return True
    shared = intersection(boxes, extent)
    return False if np.median(shared / np.maximum(area(boxes) + area(extent) - shared, 1e-12)) < 0.3 else None


def pose_scored(values: np.ndarray, hints: Hints, name: str) -> bool | None:
    """If lines of equal length, without their class, are poses: whether they end in a confidence. Otherwise None."""
    values, verdicts = values[:: 1 + len(values) // 2000], {}
    for size in (3, 2):
        count, rest = divmod(values.shape[1] - 4, size)
        if rest > (hints.role == "prediction") or not count:
            continue
        points = values[:, 4 : 4 + count * size].reshape(len(values), count, size)
        if size == 3 and np.isin(points[..., 2], (0, 1, 2)).all() and points[..., 2].any():
            return bool(rest)
        verdicts[bool(rest), size] = _are_keypoints(values, points[..., :2])
    if fitting := [scored for (scored, _), verdict in verdicts.items() if verdict]:
        return fitting[0]
    open_cases = [scored for (scored, _), verdict in verdicts.items() if verdict is None]
    if hints.format == "pose":
        return next(iter(open_cases + [scored for scored, _ in verdicts]), None)
    if open_cases:
        raise InputError(
            f"The lines in {name} could be boxes with keypoints, or polygons. "
            f"Say pose or polygon with {hints.option('format')}."
        )
    return None
