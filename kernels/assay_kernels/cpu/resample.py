"""Numba body of `assay_kernels.resample`."""

import numpy as np
import torch
from numba import float32, uint32

from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.rounding import as_pixel
from assay_kernels.cpu.threads import spread


@jit
def _resample(
    start: int,
    stop: int,
    planes: np.ndarray,
    out: np.ndarray,
    row_index: np.ndarray,
    row_weight: np.ndarray,
    column_index: np.ndarray,
    column_weight: np.ndarray,
    top: float,
) -> None:
    height, width = out.shape[1:]
    line, total = np.empty(planes.shape[2], np.float32), np.empty(width, np.float32)
    for item in range(start, stop):
        plane, y = divmod(item, height)
        total[:] = 0
        for layer in range(len(row_index)):
            line[:] = 0
            for tap in range(row_index.shape[1]):
                row, weight = row_index[layer, tap, y], row_weight[layer, tap, y]
                for x in range(len(line)):
                    line[x] += weight * float32(planes[plane, row, x])
            # Unsigned indices spare Numba's check for negative ones.
            if column_index.shape[1] == 2:
                for x in range(width):
                    left = column_weight[layer, 0, x] * line[uint32(column_index[layer, 0, x])]
                    total[x] += left + column_weight[layer, 1, x] * line[uint32(column_index[layer, 1, x])]
            else:
                for tap in range(column_index.shape[1]):
                    for x in range(width):
                        total[x] += column_weight[layer, tap, x] * line[uint32(column_index[layer, tap, x])]
        for x in range(width):
            out[plane, y, x] = as_pixel(total[x], top)


def resample(
    planes: torch.Tensor,
    out: torch.Tensor,
    row_index: torch.Tensor,
    row_weight: torch.Tensor,
    column_index: torch.Tensor,
    column_weight: torch.Tensor,
    top: float,
) -> None:
    arrays = (tensor.numpy() for tensor in (planes, out, row_index, row_weight, column_index, column_weight))
    spread(_resample, out.shape[:2].numel(), out.numel() * column_index.shape[:2].numel(), *arrays, top)
