"""Numba body of `assay_kernels.matching`: walks from box to best box until two choose each other."""

import numpy as np

from assay_kernels.cpu.boxes import area, intersection
from assay_kernels.cpu.jit import exact_jit
from assay_kernels.cpu.threads import spread
from assay_kernels.matching import BELOW, EXCUSED, UNMATCHED, Side


@exact_jit
def _best(
    own: np.ndarray,
    row: int,
    others: np.ndarray,
    rows: np.ndarray,
    count: int,
    confidence: np.ndarray,
    low: float,
    high: float,
    second: bool,
) -> int:
    """The place in `rows[:count]` of the best partner for `own[row]`, or -1. `confidence` is empty for truths."""
    chosen, best, size = -1, (0.0, 0.0, 0.0, 0), area(own, row)
    for place in range(count):
        other = rows[place]
        shared = intersection(own, row, others, other)
        if shared > 0:
            other_size = area(others, other)
            iou = shared / (size + other_size - shared)
            if (low <= iou <= high) if second else iou > high:
                merit = shared / min(size, other_size) if second else iou
                rank = (merit, iou, confidence[other] if len(confidence) else 0.0, -other)
                if chosen < 0 or rank > best:
                    chosen, best = place, rank
    return chosen


@exact_jit
def _match(
    start: int,
    stop: int,
    truths: np.ndarray,
    truth_offsets: np.ndarray,
    crowd: np.ndarray,
    boxes: np.ndarray,
    offsets: np.ndarray,
    confidence: np.ndarray,
    low: float,
    high: float,
    least: float,
    out: np.ndarray,
) -> None:
    most = np.diff(truth_offsets[start : stop + 1]).max() + np.diff(offsets[start : stop + 1]).max()
    free_truths, free, waiting, chain = (
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty(most + 1, np.int64),
    )
    no_confidence = confidence[:0]
    for image in range(start, stop):
        truths_left = left = 0
        for row in range(truth_offsets[image], truth_offsets[image + 1]):
            free_truths[truths_left] = row
            truths_left += not crowd[row]
        crowds = truth_offsets[image + 1] - truth_offsets[image] - truths_left
        for row in range(offsets[image], offsets[image + 1]):
            free[left], out[row] = row, UNMATCHED if confidence[row] >= least else BELOW
            left += confidence[row] >= least
        for second in (False, True):
            # The chain holds a truth, its best prediction, that one's best truth, and so on, each better than the last.
            depth = set_aside = 0
            while truths_left and left:
                if depth == 0:
                    chain[0], depth = free_truths[truths_left - 1], 1
                tip = chain[depth - 1]
                if depth % 2:
                    place = _best(truths, tip, boxes, free, left, confidence, low, high, second)
                    partner = free[place]
                else:
                    place = _best(boxes, tip, truths, free_truths, truths_left, no_confidence, low, high, second)
                    partner = free_truths[place]
                if place < 0:  # Only a chain's first box can have no partner.
                    waiting[set_aside], set_aside, depth = tip, set_aside + 1, 0
                    truths_left = _remove(free_truths, truths_left, tip)
                elif depth > 1 and partner == chain[depth - 2]:
                    truth, prediction = (tip, partner) if depth % 2 else (partner, tip)
                    out[prediction], depth = truth, depth - 2
                    truths_left, left = _remove(free_truths, truths_left, truth), _remove(free, left, prediction)
                else:
                    chain[depth], depth = partner, depth + 1
            for place in range(set_aside):
                free_truths[truths_left + place] = waiting[place]
            truths_left += set_aside
        for row in range(truth_offsets[image], truth_offsets[image + 1] if crowds else 0):
            for place in range(left if crowd[row] else 0):
                shared = intersection(truths, row, boxes, free[place])
                if shared > 0 and shared >= 0.5 * area(boxes, free[place]):
                    out[free[place]] = EXCUSED


@exact_jit
def _remove(rows: np.ndarray, count: int, row: int) -> int:
    """Put the last of `rows[:count]` in the place of `row`, and return the new count."""
    place = count - 1
    while rows[place] != row:
        place -= 1
    rows[place] = rows[count - 1]
    return count - 1


def match(truth: Side, predictions: Side, low: float, high: float, least_confidence: float) -> np.ndarray:
    out = np.empty(len(predictions.boxes), np.int64)
    if len(out):
        spread(_match, len(truth.offsets) - 1, 30 * len(out), *truth, *predictions, low, high, least_confidence, out)
    return out
