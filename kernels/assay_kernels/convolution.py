"""A weighted sum of shifted copies, with shifts of each image's own: motion, defocus and Gaussian blur."""

from functools import lru_cache
from typing import Literal

import numpy as np
import torch

from assay_kernels.backend import bodies, white

Border = Literal["edge", "reflect", "symmetric"]
"""As in np.pad."""


@lru_cache(512)
def padded_axis(size: int, reach: int, border: Border, device: torch.device) -> torch.Tensor:
    """For each position from `-reach` to `size + reach`, the pixel that it shows."""
    return torch.from_numpy(np.pad(np.arange(size, dtype=np.int32), reach, border)).to(device)


def convolve(
    pixels: torch.Tensor, shifts: torch.Tensor, weights: torch.Tensor, reach: int, border: Border = "edge"
) -> torch.Tensor:
    """clamp(sum over t of weights[t] pixels[y + shifts[n, 0, t], x + shifts[n, 1, t]]). No shift may exceed `reach`.

    `pixels` is (n, c, h, w), `shifts` (n, 2, taps) int32 and `weights` (taps,) float32, all on one device.
    """
    source = pixels.contiguous().flatten(0, 1)
    out = torch.empty_like(source)
    rows, columns = (padded_axis(size, reach, border, pixels.device) for size in pixels.shape[2:])
    bodies("convolution", pixels).convolve(source, out, shifts.contiguous(), weights, rows, columns, white(pixels))
    return out.view(pixels.shape)
