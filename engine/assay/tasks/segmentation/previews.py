"""One slice of a true and a predicted mask, small enough to keep for every sample, from which the report draws."""

import numpy as np
import torch

from assay.core.overlay import Outlines

_SIDE = 128


def encode_preview(truth: np.ndarray, predicted: np.ndarray | None, through: int) -> torch.Tensor:
    """Rows of three: the slice's depth as a share, its height and its width; then each run's start and two classes.

    Of a volume it is the slice with the most foreground. Without a prediction there are no rows.
    """
    if predicted is None:
        return torch.empty((0, 3), dtype=torch.float32, device="cpu")
    depth = 0.5
    if truth.ndim == 3:
        areas = np.count_nonzero(truth, axis=tuple({0, 1, 2} - {through}))
        at = int(areas.argmax()) if areas.any() else len(areas) // 2
        truth, predicted, depth = truth.take(at, through), predicted.take(at, through), (at + 0.5) / len(areas)
    sides = np.maximum(1, np.multiply(truth.shape, min(1, _SIDE / max(truth.shape))).round()).astype(int)
    grid = np.ix_(
        *(((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(sides, truth.shape, strict=True))
    )
    pairs = np.column_stack([truth[grid].ravel(), predicted[grid].ravel()])
    starts = np.flatnonzero(np.append(True, (pairs[1:] != pairs[:-1]).any(axis=1)))
    return torch.from_numpy(np.vstack([[depth, *sides], np.column_stack([starts, pairs[starts]])]).astype(np.float32))


def decode_preview(rows: np.ndarray) -> Outlines | None:
    if not len(rows):
        return None
    (depth, *sides), runs = rows[0], rows[1:].astype(int)
    pairs = np.repeat(runs[:, 1:], np.diff(runs[:, 0], append=int(np.prod(sides))), axis=0)
    truth, predicted = pairs.T.reshape(2, *map(int, sides)).astype(np.uint8)
    return Outlines(truth, predicted, float(depth))
