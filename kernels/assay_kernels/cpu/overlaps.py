"""Numba bodies of `assay_kernels.overlaps`."""

from typing import Any

import numpy as np

from assay_kernels.cpu.jit import exact_jit
from assay_kernels.cpu.threads import spread

_BLOCK, _RUN, _PART = 2048, 32, 2**18
"""Pixels whose best scores stay in the cache; that are counted at once if they are alike; and that a thread takes."""
_INFINITY, _MAGNITUDE = np.int32(0x7F800000), np.int32(0x7FFFFFFF)


@exact_jit
def _ordered(bits: np.int32) -> np.int32:
    """An integer that is ordered as the float is. Every NaN comes last."""
    size = np.int32(bits & _MAGNITUDE)
    return np.int32(-size) if bits < 0 and size <= _INFINITY else size


@exact_jit
def _best_of_planes(start: int, stop: int, bits: np.ndarray, out: np.ndarray, failed: np.ndarray) -> None:
    best, chosen, blocks = np.empty(_BLOCK, np.int32), np.empty(_BLOCK, np.int32), -(-bits.shape[2] // _BLOCK)
    for item in range(start, stop):
        sample, first = item // blocks, item % blocks * _BLOCK
        best[:], chosen[:], count = -_INFINITY, 0, min(_BLOCK, bits.shape[2] - first)
        for label in range(bits.shape[1]):
            row = bits[sample, label, first:]
            for at in range(count):
                value, before = _ordered(row[at]), best[at]
                best[at], chosen[at] = max(value, before), np.int32(label) if value > before else chosen[at]
        target, largest = out[sample, first:], 0
        for at in range(count):
            target[at], largest = chosen[at], max(largest, abs(best[at]))
        if largest >= _INFINITY:
            failed[sample] = True


@exact_jit
def _best_of_pixels(start: int, stop: int, bits: np.ndarray, out: np.ndarray, failed: np.ndarray) -> None:
    blocks = -(-bits.shape[1] // _BLOCK)
    for item in range(start, stop):
        sample, first = item // blocks, item % blocks * _BLOCK
        for at in range(first, min(first + _BLOCK, bits.shape[1])):
            best = (
                np.int64(-_INFINITY) << 16 | 0xFFFF
            )  # The class rides in the low bits, so that one maximum finds both.
            for label in range(bits.shape[2]):
                best = max(best, np.int64(_ordered(bits[sample, at, label])) << 16 | (0xFFFF - label))
            out[sample, at] = 0xFFFF - (best & 0xFFFF)
            if abs(best >> 16) >= _INFINITY:
                failed[sample] = True


def pixel_classes(scores: Any) -> tuple[Any, Any]:
    import torch

    (count, classes, *grid), last = scores.shape, scores.movedim(1, -1)
    is_last = last.is_contiguous() and not scores.is_contiguous()
    values = last.reshape(count, -1, classes) if is_last else scores.contiguous().view(count, classes, -1)
    out, failed = (
        np.empty((count, scores[0, 0].numel()), np.uint8 if classes < 256 else np.int16),
        np.zeros(count, bool),
    )
    body, items = _best_of_pixels if is_last else _best_of_planes, count * -(-out.shape[1] // _BLOCK)
    spread(body, items, scores.numel() / 3, values.numpy().view(np.int32), out, failed)
    return torch.from_numpy(out).view(count, *grid), torch.from_numpy(~failed)


@exact_jit
def _add(counts: np.ndarray, truth: int, predicted: int, pixels: int) -> None:
    void = len(counts) - 1
    if truth < void:
        counts[truth, 0 if truth == predicted else 3 if truth == predicted + 1 else 1] += pixels
        counts[min(predicted, void), 2] += pixels


@exact_jit
def _count(start: int, stop: int, truth: np.ndarray, predicted: np.ndarray, counts: np.ndarray) -> None:
    for item in range(start, stop):
        sample, part = divmod(item, counts.shape[1])
        own, last = counts[sample, part], min((part + 1) * _PART, truth.shape[1])
        for first in range(part * _PART, last, _RUN):
            left, right, differs = truth[sample, first : first + _RUN], predicted[sample, first : first + _RUN], 0
            for at in range(len(left)):
                differs |= (left[at] ^ left[0]) | (right[at] ^ right[0])
            for at in range(len(left) if differs else 1):
                _add(own, np.int64(left[at]), np.int64(right[at]), 1 if differs else len(left))


def class_overlaps(truth: Any, predicted: Any, classes: int) -> Any:
    masks = [np.ascontiguousarray(mask) for mask in (truth, predicted)]
    parts = np.zeros((len(truth), -(-truth.shape[1] // _PART), classes + 1, 4), np.int32)
    spread(_count, len(parts) * parts.shape[1], masks[0].size, *masks, parts)
    counts = parts.sum(axis=1, dtype=np.int32)[:, :classes]
    counts[..., 1] += counts[..., 0] + counts[..., 3]
    if isinstance(truth, np.ndarray):
        return counts
    import torch

    return torch.from_numpy(counts)
