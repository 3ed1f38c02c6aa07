"""Numba body of `assay_kernels.shuffle`: the copies, one after another, on an index map."""

import numpy as np
import torch
from numba import uint64

from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.threads import spread


@jit
def _shuffle(start: int, stop: int, pixels: np.ndarray, out: np.ndarray, words: np.ndarray, reach: int) -> None:
    _, passes, height, width = words.shape
    for sample in range(start, stop):
        origin = np.arange(height * width).astype(np.uint32)
        for turn in range(passes):
            for y in range(height - reach, reach, -1):
                for x in range(width - reach, reach, -1):
                    word = np.int64(words[sample, turn, uint64(y), uint64(x)])
                    down, across = (
                        ((word >> 16 & 0xFFFF) * reach >> 15) - reach,
                        ((word & 0xFFFF) * reach >> 15) - reach,
                    )
                    origin[uint64(y * width + x)] = origin[uint64((y + down) * width + x + across)]
        for channel in range(pixels.shape[1]):
            for i in range(len(origin)):
                out[sample, channel, i] = pixels[sample, channel, origin[i]]


def shuffle(pixels: torch.Tensor, words: torch.Tensor, reach: int) -> torch.Tensor:
    out = torch.empty_like(pixels)
    spread(
        _shuffle,
        len(pixels),
        3 * words.numel(),
        pixels.flatten(2).numpy(),
        out.flatten(2).numpy(),
        words.numpy(),
        reach,
    )
    return out
