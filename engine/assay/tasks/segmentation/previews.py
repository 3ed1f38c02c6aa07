"""One slice of a true and a predicted mask, small enough to keep for every sample, from which the report draws."""

from typing import NamedTuple

import numpy as np

from assay.core.overlay import Outlines

_SIDE = 160


class Place(NamedTuple):
    """What cuts a preview out of a mask, and how far through its volume that is."""

    cut: tuple[int | slice, ...]
    depth: float


def preview_place(shape: tuple[int, ...], through: int, truth: np.ndarray | None) -> Place:
    """Of a volume it is the slice where the `truth` has the most foreground, or else the middle one."""
    sides = [side for axis, side in enumerate(shape) if len(shape) == 2 or axis != through]
    step = -(-max(sides) // _SIDE)
    index: list[int | slice] = [slice(min(step // 2, side - 1), None, step) for side in sides]
    if len(shape) == 2:
        return Place(tuple(index), 0.5)
    at = shape[through] // 2
    if truth is not None:
        areas = np.count_nonzero(np.moveaxis(truth, through, 0)[:, *index], axis=(1, 2))
        at = int(areas.argmax()) if areas.any() else at
    index.insert(through, at)
    return Place(tuple(index), (at + 0.5) / shape[through])


def _flattened(layers: np.ndarray, classes: int) -> np.ndarray:
    """Void is shown as background, and a sigmoid head's later structures lie over its earlier ones."""
    return (np.where(layers < classes, layers, 0) * np.arange(1, len(layers) + 1)[:, None, None]).max(axis=0)


def encode_preview(truth: np.ndarray, predicted: np.ndarray, classes: int, depth: float) -> np.ndarray:
    """Rows of three: the depth, the height and the width; then each run's start and two classes.

    Both masks are (layers, height, width).
    """
    pairs = np.column_stack([_flattened(mask, classes).ravel() for mask in (truth, predicted)])
    starts = np.flatnonzero(np.append(True, (pairs[1:] != pairs[:-1]).any(axis=1)))
    return np.vstack([[depth, *truth.shape[1:]], np.column_stack([starts, pairs[starts]])]).astype(np.float32)


def decode_preview(rows: np.ndarray) -> Outlines | None:
    if not len(rows):
        return None
    (depth, *sides), runs = rows[0], rows[1:].astype(int)
    pairs = np.repeat(runs[:, 1:], np.diff(runs[:, 0], append=int(np.prod(sides))), axis=0)
    truth, predicted = pairs.T.reshape(2, *map(int, sides)).astype(np.int32)
    return Outlines(truth, predicted, float(depth))
