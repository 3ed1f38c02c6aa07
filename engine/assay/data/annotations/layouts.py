"""Which column of a text file is which. A layout is taken only when the values rule the others out."""

import numpy as np

from assay.core.errors import InputError
from assay.data.annotations.base import SHARES, Hints
from assay.data.annotations.lines import Lines

_MOST_SHARE = 2.0
"""No normalised value is larger, even for a box that overhangs its image."""

_OVERHANG = 0.05
_STRAY = 0.1
"""Up to this share of boxes that are inside out as xyxy may be mistakes, and not a sign of another layout."""


def are_shares(values: np.ndarray) -> bool:
    """Judged by most of them, so that one bad line is reported as that."""
    return not values.size or float(np.mean((np.abs(values) > _MOST_SHARE).any(axis=1))) < 0.5


def _overhanging(boxes: np.ndarray) -> float:
    """The share of YOLO boxes that reach well outside the image."""
    reach = np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2
    return float(np.mean((reach[:, 0] > 0.5 + _OVERHANG) | (reach[:, 1] > 0.5 + _OVERHANG)))


def confidence_place(values: np.ndarray, hints: Hints, name: str) -> str:
    """Whether the first or the last of five values is the confidence."""
    if hints.confidence:
        return hints.confidence
    values = values[:: 1 + len(values) // 50_000]
    first, last = (np.mean((values[:, column] < 0) | (values[:, column] > 1)) for column in (0, 4))
    if are_shares(values) and hints.format in (None, "yolo"):
        first, last = first + _overhanging(values[:, 1:]), last + _overhanging(values[:, :4])
    if max(first, last) >= 0.1 and 3 * min(first, last) < max(first, last):
        return "second" if first < last else "last"
    raise InputError(f"In {name}, the confidence could be second or last. Say which with --confidence (confidence=).")


def box_format(boxes: np.ndarray, hints: Hints, name: str, lines: Lines) -> str:
    """What four values stand for."""
    found = hints.format or _recognised(boxes, hints, name, lines)
    if found in SHARES:
        lines.refuse((np.abs(boxes) > _MOST_SHARE).any(axis=1), "a value is too large for a share of the image.")
    return found


def _recognised(boxes: np.ndarray, hints: Hints, name: str, lines: Lines) -> str:
    settle, backwards = f"Say which with {hints.option('format')}.", _backwards(boxes)
    if are_shares(boxes):
        if len(boxes) and not backwards.any() and _overhanging(boxes) > 0.2:
            raise InputError(f"The boxes in {name} could be yolo (centre and size) or xyxyn (corners). {settle}")
        return "yolo"
    if backwards.mean() <= _STRAY:
        lines.refuse(
            backwards, f"as xyxy, which nearly all other lines fit, this box is inside out. If all are xywh: {settle}"
        )
    return in_pixels(boxes, hints, name)


def _backwards(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])


def in_pixels(boxes: np.ndarray, hints: Hints, name: str, sized: str | None = None) -> str:
    """The layout of boxes in pixels. `sized` is the one that is usual for the format, if they end in a size."""
    settle, first, second = f"Say which with {hints.option('format')}.", boxes[:, :2], boxes[:, 2:]
    if (backwards := _backwards(boxes)).mean() <= _STRAY:
        # As sizes, the second pair would not keep exceeding the first in boxes that lie far from the corner.
        if len(boxes) >= 10 and not backwards.any() and np.mean((first > second / 2).any(axis=1)) >= 0.2:
            return "xyxy"
        raise InputError(f"The boxes in {name} could be xyxy (two corners) or xywh (corner and size). {settle}")
    if np.mean((first < 0.4 * second).any(axis=1)) >= 0.02:
        return "xywh"
    if sized:
        return sized
    raise InputError(f"The boxes in {name} could be xywh (corner and size) or cxcywh (centre and size). {settle}")
