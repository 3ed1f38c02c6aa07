"""Numba bodies of `assay_kernels.run_lengths`. A decoded mask is the place at which each of its runs ends."""

import numpy as np

from assay_kernels.cpu.jit import exact_jit

_ZERO, _MORE, _NEGATIVE, _BITS = 48, 32, 16, 5
_FINE, _HALF = 5, 2
"""COCO draws a polygon's edges on a grid that is so many times as fine as the pixels; and half of that."""


@exact_jit
def read(text: np.ndarray, start: int, stop: int, ends: np.ndarray) -> int:
    """Returns the number of runs, or -1 if the code is damaged."""
    count = value = shift = place = last = before_last = 0
    for at in range(start, stop):
        character = int(np.int64(text[at])) - _ZERO
        if not 0 <= character < 2 * _MORE or shift > 40:
            return -1
        value, shift = value | (character & (_MORE - 1)) << shift, shift + _BITS
        if character < _MORE:
            value -= (character & _NEGATIVE) << (shift - _BITS + 1)
            run = value + before_last if count > 2 else value
            if run < 0:
                return -1
            place += run
            ends[count], count, value, shift, last, before_last = place, count + 1, 0, 0, run, last
    return -1 if shift else count


@exact_jit
def write(runs: np.ndarray, text: np.ndarray, at: int) -> int:
    """Returns where the code ends."""
    for number in range(len(runs)):
        value, is_last = runs[number] - runs[number - 2] if number > 2 else runs[number], False
        while not is_last:
            is_last = -_NEGATIVE <= value < _NEGATIVE
            text[at] = _ZERO + (value & (_MORE - 1)) + (0 if is_last else _MORE)
            value, at = value >> _BITS, at + 1
    return at


@exact_jit
def room_for(spans: np.ndarray) -> np.ndarray:
    """Enough for any of these masks, decoded."""
    longest = 0
    for row in range(len(spans)):
        longest = max(longest, spans[row, 1] - spans[row, 0])
    return np.empty(longest, np.int64)


@exact_jit
def shared_pixels(first: np.ndarray, second: np.ndarray) -> float:
    i, j, total = 1, 1, 0
    while i < len(first) and j < len(second):
        total += max(0, min(first[i], second[j]) - max(first[i - 1], second[j - 1]))
        is_behind = first[i] < second[j]
        i, j = i + 2 * is_behind, j + 2 * (not is_behind)
    return float(total)


@exact_jit
def measure(
    start: int,
    stop: int,
    text: np.ndarray,
    spans: np.ndarray,
    heights: np.ndarray,
    areas: np.ndarray,
    boxes: np.ndarray,
    pixels: np.ndarray,
) -> None:
    ends = room_for(spans[start:stop])
    for row in range(start, stop):
        count, height = read(text, spans[row, 0], spans[row, 1], ends), max(1, heights[row])
        area, column, left, right, top, bottom = 0, 0, -1, 0, height, 0
        for at in range(1, count, 2):
            length = ends[at] - ends[at - 1]
            if length:
                column += 1  # Most runs lie in the column after the last one's, which spares a division.
                begin = ends[at - 1] - column * height
                if begin < 0 or begin >= height:
                    column, begin = divmod(ends[at - 1], height)
                if left < 0:
                    left = column
                if begin + length > height:
                    top = 0
                area, right, top, bottom = area + length, ends[at], min(top, begin), max(bottom, begin + length)
        areas[row], pixels[row] = area, ends[count - 1] if count > 0 else -1
        if area:
            boxes[row, 0], boxes[row, 1] = left, top
            boxes[row, 2], boxes[row, 3] = (right - 1) // height + 1, min(bottom, height)


@exact_jit
def _step_across(x0: int, slope: float, middle: int) -> int:
    """The step along a steep edge after which its rounded x is on the other side of `middle` and a half."""
    step = max(0, int((middle + 0.5 - x0) / slope) - 1)
    while (int(x0 + slope * (step + 1) + 0.5) > middle) == (slope < 0):
        step += 1
    return step


@exact_jit
def _crossings(points: np.ndarray, width: int, height: int, places: np.ndarray) -> int:
    """Where a polygon's outline crosses the middle of a column. Returns how many such `places` there are."""
    count = 0
    for edge in range(len(points)):
        following = (edge + 1) % len(points)
        x0, y0 = int(_FINE * points[edge, 0] + 0.5), int(_FINE * points[edge, 1] + 0.5)
        x1, y1 = int(_FINE * points[following, 0] + 0.5), int(_FINE * points[following, 1] + 0.5)
        is_flat, steps = abs(x1 - x0) >= abs(y1 - y0), max(abs(x1 - x0), abs(y1 - y0))
        if x0 > x1 if is_flat else y0 > y1:
            x0, y0, x1, y1 = x1, y1, x0, y0
        slope = (y1 - y0 if is_flat else x1 - x0) / max(steps, 1)
        first, last = (min(x0, x1) + _HALF) // _FINE, (max(x0, x1) + _HALF) // _FINE
        for column in range(max(first, 0), min(last, width)):
            middle = _FINE * column + _HALF
            y = int(y0 + slope * (middle - x0 + (slope < 0)) + 0.5) if is_flat else y0 + _step_across(x0, slope, middle)
            places[count], count = column * height + min(max((y + _HALF) // _FINE, 0), height), count + 1
    return count


@exact_jit
def _sort(places: np.ndarray, height: int, spare: np.ndarray) -> None:
    """By counting them into columns, each of which has only a few. An outline's order is quicksort's worst."""
    if not len(places):
        return
    first, scale = places.min(), 1 / height
    starts = np.zeros(int((places.max() - first) * scale) + 2, np.int64)
    for at in range(len(places)):
        spare[at] = places[at]
        starts[int((places[at] - first) * scale) + 1] += 1
    for at in range(1, len(starts)):
        starts[at] += starts[at - 1]
    for at in range(len(places)):
        column = int((spare[at] - first) * scale)
        places[starts[column]] = spare[at]
        starts[column] += 1
    for at in range(1, len(places)):
        value, into = places[at], at
        while into and places[into - 1] > value:
            places[into] = places[into - 1]
            into -= 1
        places[into] = value


@exact_jit
def rasterise(
    start: int,
    stop: int,
    points: np.ndarray,
    polygons: np.ndarray,
    objects: np.ndarray,
    sizes: np.ndarray,
    text: np.ndarray,
    spans: np.ndarray,
) -> None:
    """`spans` give each object's room in `text`, and are cut to what it needs."""
    events, runs = room_for(spans[start:stop]), room_for(spans[start:stop])
    for row in range(start, stop):
        count, pixels = 0, sizes[row, 0] * sizes[row, 1]
        for polygon in range(objects[row], objects[row + 1]):
            own = events[count:]
            own = own[
                : _crossings(points[polygons[polygon] : polygons[polygon + 1]], sizes[row, 0], sizes[row, 1], own)
            ]
            _sort(own, sizes[row, 1], runs)
            for at in range(len(own)):  # The lowest bit tells a way out of the polygon from a way in.
                own[at] = 2 * own[at] + at % 2
            count += len(own)
        if objects[row + 1] - objects[row] > 1:
            _sort(events[:count], 2 * sizes[row, 1], runs)
        depth = written = begin = 0
        for at in range(count):
            place, depth = events[at] >> 1, depth + 1 - 2 * (events[at] & 1)
            is_last_here = at + 1 == count or events[at + 1] >> 1 != place
            if is_last_here and place < pixels and (depth > 0) != (written % 2 == 1):
                runs[written], written, begin = place - begin, written + 1, place
        runs[written] = pixels - begin
        spans[row, 1] = write(runs[: written + 1], text, spans[row, 0])
