"""Numba bodies of `assay_kernels.surface`: an exact distance transform, finished only where it is asked for."""

import numpy as np

from assay_kernels.cpu.jit import exact_jit

_FAR = 1 << 29


@exact_jit
def class_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    counts = np.zeros((256, 3), np.int64)
    for at in range(len(first)):
        if first[at] | second[at]:
            counts[first[at], 0] += first[at] == second[at]
            counts[first[at], 1] += 1
            counts[second[at], 2] += 1
    return counts


@exact_jit
def bounding_box(first: np.ndarray, second: np.ndarray, label: int) -> np.ndarray:
    """(3, 2) starts and stops around the label in either mask."""
    depth, height, width = first.shape
    in_plane, in_row, in_column = np.zeros(depth, np.uint8), np.zeros(height, np.uint8), np.zeros(width, np.uint8)
    wanted = np.uint8(label)
    for z in range(depth):
        for y in range(height):
            found = np.uint8(0)
            for x in range(width):
                here = np.uint8((first[z, y, x] == wanted) | (second[z, y, x] == wanted))
                in_column[x] |= here
                found |= here
            in_plane[z] |= found
            in_row[y] |= found
    box = np.empty((3, 2), np.int64)
    for axis, present in enumerate((in_plane, in_row, in_column)):
        places = np.flatnonzero(present)
        box[axis, 0], box[axis, 1] = places[0], places[-1] + 1
    return box


@exact_jit
def surface(mask: np.ndarray, label: int, box: np.ndarray, volume: bool) -> np.ndarray:
    depth, height, width = box[0, 1] - box[0, 0], box[1, 1] - box[1, 0], box[2, 1] - box[2, 0]
    inside = np.zeros((depth + 2, height + 2, width + 2), np.uint8)
    for z in range(depth):
        for y in range(height):
            source, target = mask[box[0, 0] + z, box[1, 0] + y, box[2, 0] :], inside[z + 1, y + 1, 1:]
            for x in range(width):
                target[x] = source[x] == np.uint8(label)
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
