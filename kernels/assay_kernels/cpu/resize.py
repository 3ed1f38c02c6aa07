"""Numba body of `assay_kernels.resize`."""

import math

import numpy as np
from numba import int32, uint64

from assay_kernels.cpu.jit import exact_jit

_BITS = 22
_STRIP, _TILE = 64, 256
"""The most rows that are transposed at a time, and of their columns the most that are under way."""


@exact_jit
def _sinc(x: float) -> float:
    return math.sin(x * math.pi) / (x * math.pi) if x else 1.0


@exact_jit
def _weight(x: float, radius: int) -> float:
    if x >= radius:
        return 0.0
    if radius == 1:
        return 1 - x
    if radius == 2:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5
    return _sinc(x) * _sinc(x / 3)


@exact_jit
def taps(size: int, scaled: int, start: int, count: int, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """For `count` positions from `start`: the first line that each sums and one past its last; and their weights."""
    scale = size / scaled
    stretch = max(scale, 1.0)
    most = (2 * math.ceil(radius * stretch) + 4) // 4 * 4
    spans, weights = np.empty((count, 2), np.int64), np.zeros((count, most))
    nearest = scale / 2
    for _ in range(start):  # Pillow adds the steps up, and its rounding errors decide ties.
        nearest += scale
    for at in range(count):
        centre, total = (start + at + 0.5) * scale, 0.0
        first, last = max(int(centre - radius * stretch + 0.5), 0), min(int(centre + radius * stretch + 0.5), size)
        if not radius:
            first, last, nearest = int(nearest), int(nearest) + 1, nearest + scale
        spans[at, 0], spans[at, 1] = first, last
        for tap in range(last - first):
            weights[at, tap] = _weight(abs((tap + first - centre + 0.5) * (1 / stretch)), radius) if radius else 1.0
            total += weights[at, tap]
        for tap in range(last - first):
            weights[at, tap] /= total
    return spans, weights


@exact_jit
def _fixed_taps(
    size: int, scaled: int, start: int, count: int, radius: int, as_torch: bool
) -> tuple[np.ndarray, np.ndarray]:
    """torch gives the weights only as many bits as let the largest fit an int16."""
    spans, weights = taps(size, scaled, start, count, radius)
    bits, largest = _BITS, taps(size, scaled, 0, scaled, radius)[1].max() if as_torch else 0.0
    while int(0.5 + largest * (1 << bits)) >= 1 << 15:
        bits -= 1
    return spans, (weights * (1 << bits) + np.copysign(0.5, weights)).astype(np.int32) * np.int32(1 << (_BITS - bits))


@exact_jit
def _sum_lines(lines: np.ndarray, spans: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`lines` starts where the first span does. Four taps at a time save three loads and stores of the total."""
    flat, pitch, width = lines.reshape(-1), lines.shape[1], uint64(out.shape[1])
    total = np.empty(out.shape[1], np.int32)
    for at in range(len(out)):
        first, last = spans[at, 0] - spans[0, 0], spans[at, 1] - 1 - spans[0, 0]
        total[:] = 1 << (_BITS - 1)
        for tap in range(0, last - first + 1, 4):
            a, b = uint64((first + tap) * pitch), uint64(min(first + tap + 1, last) * pitch)
            c, d = uint64(min(first + tap + 2, last) * pitch), uint64(min(first + tap + 3, last) * pitch)
            wa, wb, wc, wd = weights[at, tap], weights[at, tap + 1], weights[at, tap + 2], weights[at, tap + 3]
            for x in range(width):
                near, far = wa * int32(flat[a + x]) + wb * int32(flat[b + x]), wc * int32(flat[c + x])
                total[x] += near + far + wd * int32(flat[d + x])
        for x in range(width):
            out[at, x] = min(max(int32(total[x] >> _BITS), int32(0)), int32(255))


@exact_jit
def _transpose(rows: np.ndarray, left: int, out: np.ndarray) -> None:
    """The columns from `left` on become the lines of `out`. Eight rows' bytes move as one of its words."""
    flat, pitch, last = rows.reshape(-1), rows.shape[1], len(rows) - 1
    words, starts = np.empty(_TILE, np.uint64), np.empty(8, np.uint64)
    for line in range(0, len(out), _TILE):
        count = uint64(min(_TILE, len(out) - line))
        for group in range(last // 8 + 1):
            for row in range(8):
                starts[row] = min(8 * group + row, last) * pitch + left + line
            a, b, c, d, e, f, g, h = starts
            for x in range(count):
                low = _word(flat[a + x], flat[b + x], flat[c + x], flat[d + x])
                words[x] = low | _word(flat[e + x], flat[f + x], flat[g + x], flat[h + x]) << uint64(32)
            for x in range(count):
                out[uint64(line) + x, uint64(group)] = words[x]


@exact_jit
def _word(a: int, b: int, c: int, d: int) -> int:
    return uint64(a) | uint64(b) << uint64(8) | uint64(c) << uint64(16) | uint64(d) << uint64(24)


@exact_jit
def _crop(rows: np.ndarray, out: np.ndarray, top: int, left: int) -> None:
    channels, height, width = out.shape
    for y in range(height):
        line = rows[top + y, left * channels :]
        if channels == 3:
            red, green, blue = out[0, y], out[1, y], out[2, y]
            for x in range(width):
                red[x], green[x], blue[x] = line[3 * x], line[3 * x + 1], line[3 * x + 2]
        else:
            for x in range(width):
                out[0, y, x] = line[x]


@exact_jit
def resize(
    pictures: np.ndarray,
    out: np.ndarray,
    scaled_height: int,
    scaled_width: int,
    top: int,
    left: int,
    radius: int,
    as_torch: bool,
) -> None:
    count, channels, height, width = out.shape
    if pictures.shape[1:] == (scaled_height, scaled_width * channels):
        for at in range(count):
            _crop(pictures[at], out[at], top, left)
        return
    down, row_weights = _fixed_taps(pictures.shape[1], scaled_height, top, height, radius, as_torch)
    across, column_weights = _fixed_taps(pictures.shape[2] // channels, scaled_width, left, width, radius, as_torch)
    strip = min(_STRIP, (down[-1, 1] - down[0, 0] + 7) // 8 * 8)
    columns = np.empty(((across[-1, 1] - across[0, 0]) * channels, strip // 8), np.uint64)
    narrow = np.empty((width, channels * strip), np.uint8)
    planes = np.empty((channels, down[-1, 1] - down[0, 0], (width + 7) // 8), np.uint64)
    for at in range(count):
        rows = pictures[at, down[0, 0] : down[-1, 1]]
        for y in range(0, len(rows), strip):
            _transpose(rows[y : y + strip], across[0, 0] * channels, columns)
            _sum_lines(columns.view(np.uint8).reshape(-1, channels * strip), across, column_weights, narrow)
            for channel in range(channels):
                _transpose(narrow, channel * strip, planes[channel, y : y + strip])
        for channel in range(channels):
            _sum_lines(planes[channel].view(np.uint8), down, row_weights, out[at, channel])
