"""Numba body of `assay_kernels.occlusion`."""

import numpy as np
import torch

from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.philox import fill_words
from assay_kernels.cpu.threads import spread
from assay_kernels.occlusion import ONE


@jit
def _span(size: int, cells: int, cell: int, side: int, place: int, shift: int) -> tuple[int, int]:
    """First pixel and length, along one axis, of a rectangle that takes `side` of its cell."""
    begin = cell * ONE + place * (ONE - side) // ONE + shift * cells
    first = begin * size // (cells * ONE)
    return first % size, (begin + side) * size // (cells * ONE) - first


@jit
def _occlusion(
    start: int,
    stop: int,
    pixels: np.ndarray,
    out: np.ndarray,
    keys: np.ndarray,
    stream: int,
    area: int,
    narrow: int,
    wide: int,
    deep: int,
) -> None:
    _, channels, depth, height, width = pixels.shape
    words, draws = np.empty(24, np.uint32), np.empty(20, np.int64)
    for sample in range(start, stop):
        source, target = pixels[sample].reshape(-1), out[sample].reshape(-1)
        for i in range(len(source)):
            target[i] = source[i]
        fill_words(words, 0, 20, keys[sample], stream)
        for i in range(20):
            draws[i] = words[i] >> 16
        for cell in range(4):
            across = narrow + draws[4 * cell] * (wide - narrow) // ONE
            left, columns = _span(width, 2, cell % 2, across, draws[4 * cell + 1], draws[16])
            top, rows = _span(height, 2, cell // 2, min(ONE, area * ONE // across), draws[4 * cell + 2], draws[17])
            front, slices = _span(depth, 1, 0, deep, draws[4 * cell + 3], draws[18])
            for channel in range(channels):
                for z in range(front, front + slices):
                    plane = out[sample, channel, z % depth]
                    for y in range(top, top + rows):
                        line = plane[y - height if y >= height else y]
                        line[left : left + columns] = 0
                        line[: max(0, left + columns - width)] = 0


def occlusion(
    pixels: torch.Tensor,
    out: torch.Tensor,
    keys: torch.Tensor,
    stream: int,
    area: int,
    narrow: int,
    wide: int,
    deep: int,
) -> None:
    arrays = pixels.numpy(), out.numpy(), keys.numpy()
    spread(_occlusion, len(pixels), pixels.nbytes / 8, *arrays, stream, area, narrow, wide, deep)
