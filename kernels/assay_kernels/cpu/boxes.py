"""Box arithmetic. Without fused multiply-add, so that a pair on a threshold falls on the side that NumPy puts it."""

import numpy as np

from assay_kernels.cpu.jit import exact_jit


@exact_jit
def area(boxes: np.ndarray, row: int) -> float:
    return (boxes[row, 2] - boxes[row, 0]) * (boxes[row, 3] - boxes[row, 1])


@exact_jit
def intersection(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    width = min(first[i, 2], second[j, 2]) - max(first[i, 0], second[j, 0])
    height = min(first[i, 3], second[j, 3]) - max(first[i, 1], second[j, 1])
    return max(width, 0.0) * max(height, 0.0)
