"""Numba bodies of `assay_kernels.coco`. In a mask, bit ``area * thresholds + threshold`` stands for that setting."""

import numpy as np

from assay_kernels.cpu.boxes import area, intersection
from assay_kernels.cpu.jit import exact_jit
from assay_kernels.cpu.run_lengths import read, room_for, shared_pixels

_EPSILON = np.spacing(1.0)


@exact_jit
def _by_falling_score(scores: np.ndarray, first: int, count: int, order: np.ndarray) -> None:
    """A stable order of an image's rows. Detectors mostly give them sorted, and counting suits the short rest."""
    own = scores[first : first + count]
    rises = 0
    for i in range(1, count):
        rises += own[i] > own[i - 1]
    if rises == 0:
        for i in range(count):
            order[i] = first + i
    elif count <= 256:
        for i in range(count):
            ahead = 0
            for j in range(count):
                ahead += (own[j] > own[i]) | ((own[j] == own[i]) & (j < i))
            order[ahead] = first + i
    else:
        for i, row in enumerate(np.argsort(-own, kind="mergesort")):
            order[i] = first + row


@exact_jit
def _choose(
    near: np.ndarray,
    ious: np.ndarray,
    count: int,
    areas: np.ndarray,
    crowd: np.ndarray,
    taken: np.ndarray,
    thresholds: np.ndarray,
    ranges: np.ndarray,
) -> tuple[int, int, int]:
    """In each setting, take the best free truth: one that counts before one that does not, and the later of equals.

    The last value is the truth that the first setting took.
    """
    hits, ignored, partner = 0, 0, -1
    for size in range(len(ranges)):
        for level in range(len(thresholds)):
            bit, chosen, best = 1 << (size * len(thresholds) + level), -1, (False, 0.0)
            for place in range(count):
                truth = near[place]
                if ious[place] >= thresholds[level] and (crowd[truth] or not taken[truth] & bit):
                    merit = (not crowd[truth] and ranges[size, 0] <= areas[truth] <= ranges[size, 1], ious[place])
                    if merit >= best:
                        chosen, best = truth, merit
            if chosen >= 0:
                partner = chosen if bit == 1 else partner
                taken[chosen] |= bit
                hits, ignored = (hits | bit, ignored) if best[0] else (hits, ignored | bit)
    return hits, ignored, partner


@exact_jit
def match(
    start: int,
    stop: int,
    truths: np.ndarray,
    truth_offsets: np.ndarray,
    truth_labels: np.ndarray,
    truth_box_areas: np.ndarray,
    areas: np.ndarray,
    crowd: np.ndarray,
    boxes: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    box_areas: np.ndarray,
    scores: np.ndarray,
    truth_text: np.ndarray,
    truth_spans: np.ndarray,
    text: np.ndarray,
    spans: np.ndarray,
    classes: int,
    most: int,
    thresholds: np.ndarray,
    ranges: np.ndarray,
    ranks: np.ndarray,
    hits: np.ndarray,
    ignored: np.ndarray,
    partners: np.ndarray,
) -> None:
    """Each detection's rank within its image and class, and the settings in which it is right or is left out."""
    room = np.diff(truth_offsets[start : stop + 1]).max()
    order, near, ious = (
        np.empty(np.diff(offsets[start : stop + 1]).max(), np.int64),
        np.empty(room, np.int64),
        np.empty(room),
    )
    seen, first_of = np.zeros(classes, np.int32), np.full(classes, -1)
    following, taken = np.empty(len(truths), np.int64), np.zeros(len(truths), np.int64)
    mask, truth_mask = room_for(spans[offsets[start] : offsets[stop]]), room_for(truth_spans)
    for image in range(start, stop):
        for truth in range(truth_offsets[image + 1] - 1, truth_offsets[image] - 1, -1):
            following[truth], first_of[truth_labels[truth]] = first_of[truth_labels[truth]], truth
        count = offsets[image + 1] - offsets[image]
        _by_falling_score(scores, offsets[image], count, order)
        for place in range(count):
            row = order[place]
            ranks[row] = seen[labels[row]]
            seen[labels[row]] += 1
            truth, close, runs = first_of[labels[row]] if ranks[row] < most else -1, 0, 0
            while truth >= 0:
                shared = intersection(boxes, row, truths, truth)
                if len(spans):  # Masks share no more than their boxes do, which rules out most pairs unread.
                    least = box_areas[row] if crowd[truth] else max(box_areas[row], truth_box_areas[truth])
                    if shared > 0 and shared / least >= thresholds[0]:
                        runs = runs or read(text, spans[row, 0], spans[row, 1], mask)
                        others = read(truth_text, truth_spans[truth, 0], truth_spans[truth, 1], truth_mask)
                        shared = shared_pixels(mask[:runs], truth_mask[:others])
                    else:
                        shared = 0.0
                union = box_areas[row] if crowd[truth] else box_areas[row] + truth_box_areas[truth] - shared
                if shared > 0 and shared / union >= thresholds[0]:
                    near[close], ious[close], close = truth, shared / union, close + 1
                truth = following[truth]
            if close:
                hits[row], ignored[row], partners[row] = _choose(
                    near, ious, close, areas, crowd, taken, thresholds, ranges
                )
        for row in range(offsets[image], offsets[image + 1]):
            seen[labels[row]] = 0
        for truth in range(truth_offsets[image], truth_offsets[image + 1]):
            first_of[truth_labels[truth]] = -1


@exact_jit
def _bucket(score: float, label: int, starts: np.ndarray, bounds: np.ndarray) -> int:
    """A class's scores are cut evenly into one more bucket than it has candidates, the highest first."""
    count, below_top = starts[label + 1] - starts[label], bounds[1] / 2 - score / 2
    share = min(max(below_top / max(bounds[1] / 2 - bounds[0] / 2, 1e-300), 0.0), 1.0)
    return starts[label] + label + int(share * count)


@exact_jit
def bucket_starts(sorted_scores: np.ndarray, starts: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """For each bucket, the first candidate that is in it or after it."""
    counts = np.zeros(len(sorted_scores) + len(starts), np.int32)
    for label in range(len(starts) - 1):
        for at in range(starts[label], starts[label + 1]):
            counts[_bucket(sorted_scores[at], label, starts, bounds) + 1] += 1
    for at in range(1, len(counts)):
        counts[at] += counts[at - 1]
    return counts


@exact_jit
def place(
    start: int,
    stop: int,
    labels: np.ndarray,
    scores: np.ndarray,
    candidates: np.ndarray,
    sorted_scores: np.ndarray,
    starts: np.ndarray,
    bounds: np.ndarray,
    buckets: np.ndarray,
    gaps: np.ndarray,
) -> None:
    """The gap among its class's candidates that each detection falls in. A class has one more gap than candidates."""
    for row in range(start, stop):
        bucket = _bucket(scores[row], labels[row], starts, bounds)
        low, length = np.int64(buckets[bucket]), np.int64(buckets[bucket + 1] - buckets[bucket])
        while length:
            half = length // 2
            other = sorted_scores[low + half]
            ahead = (other > scores[row]) | ((other == scores[row]) & (candidates[low + half] < row))
            low, length = low + ahead * (length - half), half
        gaps[row] = low + labels[row]


@exact_jit
def count_alarms(
    gaps: np.ndarray,
    kept: np.ndarray,
    hits: np.ndarray,
    ignored: np.ndarray,
    box_areas: np.ndarray,
    ranges: np.ndarray,
    count: int,
) -> np.ndarray:
    """(gaps, size ranges) counts of the detections that are no candidates."""
    alarms = np.zeros((count, len(ranges)), np.int32)
    for row in range(len(gaps)):
        plain = kept[row] & ((hits[row] | ignored[row]) == 0)
        for size in range(len(ranges)):
            alarms[gaps[row], size] += plain & (ranges[size, 0] <= box_areas[row]) & (box_areas[row] <= ranges[size, 1])
    return alarms


@exact_jit
def accumulate(
    start: int,
    stop: int,
    starts: np.ndarray,
    hits: np.ndarray,
    ignored: np.ndarray,
    ranks: np.ndarray,
    box_areas: np.ndarray,
    alarms: np.ndarray,
    totals: np.ndarray,
    ranges: np.ndarray,
    recalls: np.ndarray,
    precision: np.ndarray,
    recall: np.ndarray,
) -> None:
    """Walk each class's candidates in falling score. Precision peaks where a truth is found, so only that is kept."""
    levels, curve = precision.shape[2], np.empty(np.diff(starts[start : stop + 1]).max() + 1)
    for label in range(start, stop):
        for size in range(len(ranges)):
            total = totals[label, size]
            for level in range(levels if total else 0):
                bit, right, wrong, first, tenth = size * levels + level, 0, 0, 0, 0
                for at in range(starts[label], starts[label + 1]):
                    hit, unmatched = (hits[at] >> bit) & 1, ((hits[at] | ignored[at]) >> bit) & 1 == 0
                    wrong += alarms[at + label, size]
                    curve[right] = (right + 1) / (wrong + right + 1 + _EPSILON)
                    wrong += unmatched & (ranges[size, 0] <= box_areas[at]) & (box_areas[at] <= ranges[size, 1])
                    right, first, tenth = right + hit, first + (hit & (ranks[at] < 1)), tenth + (hit & (ranks[at] < 10))
                recall[label, size, level, 0], recall[label, size, level, 1] = first / total, tenth / total
                recall[label, size, level, 2] = right / total
                best = 0.0
                for point in range(len(recalls) - 1, -1, -1):
                    while right and right / total >= recalls[point]:
                        right -= 1
                        best = max(best, curve[right])
                    precision[label, size, level, point] = best


@exact_jit
def weighted(
    start: int,
    stop: int,
    weights: np.ndarray,
    starts: np.ndarray,
    outcomes: np.ndarray,
    units: np.ndarray,
    alarm_gaps: np.ndarray,
    alarm_units: np.ndarray,
    truth_labels: np.ndarray,
    truth_units: np.ndarray,
    recalls: np.ndarray,
    out: np.ndarray,
) -> None:
    """`outcomes` has a row for each setting, with 1 for a candidate that is right and 2 for a false alarm."""
    classes, count = len(starts) - 1, len(units)
    alarms, totals, own = np.empty(count + classes), np.empty(classes), np.empty(count)
    rights, seen = np.empty(count + 1), np.empty(count + 1)
    for draw in range(start, stop):
        weight, alarms[:], totals[:] = weights[draw], 0, 0
        for at in range(len(alarm_gaps)):
            alarms[alarm_gaps[at]] += weight[alarm_units[at]]
        for at in range(len(truth_labels)):
            totals[truth_labels[at]] += weight[truth_units[at]]
        for at in range(count):
            own[at] = weight[units[at]]
        for label in range(classes):
            area_under, total = 0.0, totals[label]
            for setting in range(len(outcomes) if total else 0):
                found, right, calls, best = 0, 0.0, 0.0, 0.0
                for at in range(starts[label], starts[label + 1]):
                    outcome = outcomes[setting, at]
                    right, calls = (
                        right + own[at] * (outcome == 1),
                        calls + (alarms[at + label] + own[at] * (outcome > 0)),
                    )
                    rights[found], seen[found] = right, calls
                    found += (outcome == 1) & (own[at] > 0)
                for point in range(len(recalls) - 1, -1, -1):
                    while found and rights[found - 1] / total >= recalls[point]:
                        found -= 1
                        best = max(best, rights[found] / seen[found])
                    area_under += best
            if total:
                out[draw, label] = area_under / (len(outcomes) * len(recalls))


@exact_jit
def nearest(
    start: int,
    stop: int,
    truths: np.ndarray,
    truth_offsets: np.ndarray,
    truth_labels: np.ndarray,
    skipped: np.ndarray,
    boxes: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    ious: np.ndarray,
) -> None:
    for image in range(start, stop):
        for row in range(offsets[image], offsets[image + 1]):
            for truth in range(truth_offsets[image], truth_offsets[image + 1]):
                shared = intersection(boxes, row, truths, truth)
                if shared > 0 and not skipped[truth]:
                    side = int(labels[row] != truth_labels[truth])
                    iou = shared / (area(boxes, row) + area(truths, truth) - shared)
                    if iou > ious[side, row]:
                        rows[side, row], ious[side, row] = truth, iou
