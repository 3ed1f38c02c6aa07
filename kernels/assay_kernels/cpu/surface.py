"""Numba bodies of `assay_kernels.surface`: an exact distance transform, finished only where it is asked for."""

import numpy as np

from assay_kernels.cpu.jit import exact_jit

_FAR = 1 << 29


@exact_jit
def bounding_boxes(mask: np.ndarray, boxes: np.ndarray) -> None:
    """Widen each class's (3, 2) starts and stops to hold its pixels."""
    for z in range(mask.shape[0]):
        for y in range(mask.shape[1]):
            row, differs, start = mask[z, y], 0, 0
            for x in range(len(row)):
                differs |= row[x] ^ row[0]
            for x in range(1 if differs else len(row), len(row) + 1):
                if x == len(row) or row[x] != row[start]:
                    if row[start] < len(boxes):
                        box = boxes[row[start]]
                        box[0, 0], box[0, 1] = min(box[0, 0], z), max(box[0, 1], z + 1)
                        box[1, 0], box[1, 1] = min(box[1, 0], y), max(box[1, 1], y + 1)
                        box[2, 0], box[2, 1] = min(box[2, 0], start), max(box[2, 1], x)
                    start = x


@exact_jit
def surface(mask: np.ndarray, label: int, box: np.ndarray, volume: bool) -> np.ndarray:
    depth, height, width = box[0, 1] - box[0, 0], box[1, 1] - box[1, 0], box[2, 1] - box[2, 0]
    inside = np.zeros((depth + 2, height + 2, width + 2), np.uint8)
    for z in range(depth):
        for y in range(height):
            source, target = mask[box[0, 0] + z, box[1, 0] + y, box[2, 0] :], inside[z + 1, y + 1, 1:]
            for x in range(width):
                target[x] = source[x] == mask.dtype.type(label)
    edge, reach = np.empty((depth, height, width), np.uint8), int(volume)
    for z in range(depth):
        for y in range(height):
            row, above, below = inside[z + 1, y + 1], inside[z + 1, y], inside[z + 1, y + 2]
            before, after = inside[z + 1 - reach, y + 1], inside[z + 1 + reach, y + 1]
            for x in range(width):
                enclosed = row[x] & row[x + 2] & above[x + 1] & below[x + 1] & before[x + 1] & after[x + 1]
                edge[z, y, x] = row[x + 1] & ~enclosed
    return edge


@exact_jit
def _steps_in_depth(targets: np.ndarray) -> np.ndarray:
    """How many planes away the nearest target in each column is; `_FAR` or more where there is none."""
    flat = targets.reshape(len(targets), -1)
    steps = np.empty(flat.shape, np.int32)
    for z in range(len(flat)):
        for at in range(flat.shape[1]):
            steps[z, at] = 0 if flat[z, at] else steps[z - 1, at] + 1 if z else _FAR
    for z in range(len(flat) - 2, -1, -1):
        for at in range(flat.shape[1]):
            steps[z, at] = min(steps[z, at], steps[z + 1, at] + 1)
    return steps.reshape(targets.shape)


@exact_jit
def _along_rows(
    steps: np.ndarray, spacing: np.ndarray, out: np.ndarray, sites: np.ndarray, heights: np.ndarray, ends: np.ndarray
) -> None:
    """Squared distances within one row's plane of depth and width: the lower envelope of a parabola for each column."""
    count, weight = 0, spacing[2] ** 2
    for x in range(len(steps)):
        if steps[x] >= _FAR:
            continue
        height = (steps[x] * spacing[0]) ** 2
        while count:
            top = sites[count - 1]
            ends[count - 1] = (height - heights[count - 1] + weight * (x * x - top * top)) / (2 * weight * (x - top))
            if count == 1 or ends[count - 1] > ends[count - 2]:
                break
            count -= 1
        sites[count], heights[count], ends[count] = x, height, np.inf
        count += 1
    at = 0
    for x in range(len(out)):
        while count and ends[at] < x:
            at += 1
        out[x] = heights[at] + weight * (x - sites[at]) ** 2 if count else np.inf


@exact_jit
def distances(points: np.ndarray, targets: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """From each of `points` to the nearest of `targets`. Rows are searched outwards, and transformed when first met."""
    depth, height, width = points.shape
    steps, found, count = _steps_in_depth(targets), np.empty(np.count_nonzero(points)), 0
    plane, ready = np.empty((height, width)), np.empty(height, np.bool_)
    sites, heights, ends = np.empty(width, np.int64), np.empty(width), np.empty(width)
    for z in range(depth):
        ready[:] = False
        for y in range(height):
            for x in range(width):
                if not points[z, y, x]:
                    continue
                best = 0.0 if targets[z, y, x] else np.inf
                for away in range(max(y + 1, height - y)):
                    gap = (away * spacing[1]) ** 2
                    if gap >= best:
                        break
                    for row in (y - away, y + away):
                        if 0 <= row < height:
                            if not ready[row]:
                                _along_rows(steps[z, row], spacing, plane[row], sites, heights, ends)
                                ready[row] = True
                            best = min(best, gap + plane[row, x])
                found[count] = np.sqrt(best)
                count += 1
    return found
