"""GPU body of `assay_kernels.convolution.filter_bank`, by FFT."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from scipy.fft import next_fast_len

from assay_kernels.backend import white
from assay_kernels.blend import blend
from assay_kernels.normalise import InputFormat


@lru_cache(32)
def _spectrum(stencil: Any, reach: int, size: tuple[int, int]) -> torch.Tensor:
    """With the inverse transform's factor, and shifted so that the result starts in the corner."""
    down, across = (-(reach + stencil.shifts[0].long())).unbind()
    dense = stencil.weights.new_zeros(size).index_put_((down % size[0], across % size[1]), stencil.weights, True)
    return torch.fft.rfft2(dense, norm="forward")


def filter_bank(
    pixels: torch.Tensor, reach: int, padded_axis: Callable[..., torch.Tensor]
) -> Callable[..., torch.Tensor]:
    height, width = pixels.shape[2:]
    size = next_fast_len(height + 2 * reach, real=True), next_fast_len(width + 2 * reach, real=True)
    # Each axis has `reach` before it, and all the rest of the FFT's length after it.
    rows, columns = (
        padded_axis(side, whole, device=pixels.device)[whole - reach : 2 * whole - reach]
        for side, whole in zip((height, width), size, strict=True)
    )
    spectra = torch.fft.rfft2(pixels[:, :, rows[:, None], columns].float())

    def filtered(stencil: Any, input_format: InputFormat | None) -> torch.Tensor:
        whole = torch.fft.irfft2(spectra * _spectrum(stencil, reach, size), size, norm="forward")
        return blend(pixels, (1 / white(pixels), whole[..., :height, :width]), input_format=input_format)

    return filtered
