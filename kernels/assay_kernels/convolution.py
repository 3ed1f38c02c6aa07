"""A weighted sum of shifted copies, with shifts of each image's own: motion, defocus and Gaussian blur."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
import torch

from assay_kernels import backend
from assay_kernels.backend import WHITE, bodies, white
from assay_kernels.normalise import InputFormat, written

Border = Literal["edge", "reflect", "symmetric"]
"""As in np.pad."""


@lru_cache(512)
def padded_axis(size: int, reach: int, border: Border, device: torch.device) -> torch.Tensor:
    """For each position from `-reach` to `size + reach`, the pixel that it shows."""
    return torch.from_numpy(np.pad(np.arange(size, dtype=np.int32), reach, border)).to(device)


def convolve(
    pixels: torch.Tensor,
    shifts: torch.Tensor,
    weights: torch.Tensor,
    reach: int,
    border: Border = "edge",
    *,
    dtype: torch.dtype | None = None,
    input_format: InputFormat | None = None,
) -> torch.Tensor:
    """clamp(sum over t of weights[t] pixels[y + shifts[n, 0, t], x + shifts[n, 1, t]]). No shift may exceed `reach`.

    `pixels` is (n, c, h, w), `shifts` (n or 1, 2, taps) int32 and `weights` (taps,) float32, all on one device. The
    result is in the pixel format of `dtype`, by default the input's.
    """
    source, top = pixels.contiguous().flatten(0, 1), WHITE[dtype or pixels.dtype]
    axes = [padded_axis(size, reach, border, pixels.device) for size in pixels.shape[2:]]
    arguments = shifts.contiguous(), weights, *axes, border == "edge", top / white(pixels), top

    def run(out: torch.Tensor, *fusion: Any) -> None:
        bodies("convolution", pixels).convolve(source, out if fusion else out.flatten(0, 1), *arguments, *fusion)

    return written(run, pixels, pixels.shape, dtype or pixels.dtype, input_format)


@dataclass(frozen=True, eq=False)
class Stencil:
    """(1, 2, taps) `shifts` and their `weights`, the same for every image."""

    shifts: torch.Tensor
    weights: torch.Tensor


Filter = Callable[[Stencil, InputFormat | None], torch.Tensor]


def filter_bank(pixels: torch.Tensor, reach: int, border: Border) -> Filter:
    """A function that does `convolve` on these pixels with any stencil within `reach`, for stencils of many taps.

    A GPU multiplies spectra, and takes the pixels' only once.
    """
    if backend.family(pixels) == "gpu":
        return bodies("spectral", pixels).filter_bank(pixels, reach, partial(padded_axis, border=border))
    return lambda stencil, input_format: convolve(
        pixels, stencil.shifts, stencil.weights, reach, border, input_format=input_format
    )
