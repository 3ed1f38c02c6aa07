"""Numba body of `assay_kernels.normalise` for three interleaved channels, which torch does not vectorise."""

import numpy as np
import torch
from numba import float32

from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.threads import spread


@jit
def _interleave(
    start: int, stop: int, pixels: np.ndarray, out: np.ndarray, scale: np.ndarray, shift: np.ndarray
) -> None:
    last = pixels.shape[1] - 1
    a0, a1, a2, b0, b1, b2 = scale[0], scale[1], scale[2], shift[0], shift[1], shift[2]
    for sample in range(start, stop):
        red, green, blue, target = pixels[sample, 0], pixels[sample, last // 2], pixels[sample, last], out[sample]
        for i in range(len(red)):
            target[3 * i] = float32(red[i]) * a0 + b0
            target[3 * i + 1] = float32(green[i]) * a1 + b1
            target[3 * i + 2] = float32(blue[i]) * a2 + b2


def interleave(pixels: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    out = torch.empty((len(pixels), *pixels.shape[2:], 3), dtype=torch.float32, device="cpu")
    arrays = pixels.flatten(2).numpy(), out.flatten(1).numpy(), scale.numpy(), shift.numpy()
    spread(_interleave, len(pixels), out.numel() / 3, *arrays)
    return out.permute(0, 3, 1, 2)
