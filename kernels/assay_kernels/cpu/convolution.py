"""Numba body of `assay_kernels.convolution`."""

import numpy as np
import torch
from numba import uint64

from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.rounding import as_pixel
from assay_kernels.cpu.threads import spread


@jit
def _convolve(
    start: int,
    stop: int,
    planes: np.ndarray,
    out: np.ndarray,
    shifts: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    top: float,
) -> None:
    _, height, width = planes.shape
    reach, channels = (len(rows) - height) // 2, len(planes) // len(shifts)
    span = (width + 31) // 32 * 32  # Whole vectors: a scalar remainder would take as long as the rest of a row.
    padded, total = np.zeros((height, span + 2 * reach), np.float32), np.empty(span, np.float32)
    flat, starts = padded.reshape(-1), np.zeros((len(weights) + 3) // 4 * 4, np.uint64)
    gains = np.zeros(len(starts), np.float32)
    gains[: len(weights)] = weights
    for plane in range(start, stop):
        for y in range(height):
            for x in range(reach):
                padded[y, x] = planes[plane, y, columns[x]]
                padded[y, reach + width + x] = planes[plane, y, columns[reach + width + x]]
            for x in range(width):
                padded[y, uint64(reach + x)] = planes[plane, y, x]
        down, across = shifts[plane // channels, 0], shifts[plane // channels, 1]
        for y in range(height):
            for tap in range(len(weights)):
                starts[tap] = rows[uint64(y + reach + down[tap])] * padded.shape[1] + reach + across[tap]
            total[:] = 0
            for tap in range(0, len(starts), 4):  # Four taps at a time save three loads and stores of the total.
                a, b, c, d = starts[tap], starts[tap + 1], starts[tap + 2], starts[tap + 3]
                wa, wb, wc, wd = gains[tap], gains[tap + 1], gains[tap + 2], gains[tap + 3]
                for x in range(uint64(span)):
                    total[x] += wa * flat[a + x] + wb * flat[b + x] + wc * flat[c + x] + wd * flat[d + x]
            for x in range(width):
                out[plane, y, x] = as_pixel(total[x], top)


def convolve(
    planes: torch.Tensor,
    out: torch.Tensor,
    shifts: torch.Tensor,
    weights: torch.Tensor,
    rows: torch.Tensor,
    columns: torch.Tensor,
    repeats_edge: bool,
    gain: float,
    top: float,
) -> None:
    arrays = (tensor.numpy() for tensor in (planes, out, shifts, weights * gain, rows, columns))
    spread(_convolve, len(planes), planes.numel() * (0.5 + len(weights) / 16), *arrays, top)
