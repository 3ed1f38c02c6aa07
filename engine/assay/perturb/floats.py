"""Helpers for perturbations that are written as torch operations on floats."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from assay.core.pixels import luma, to_dtype, to_float
from assay.perturb.base import Function
from assay.perturb.draws import Draws

_CACHED_VALUES = 2**20


def on_floats(function: Function) -> Function:
    """Give `function` float pixels, which it must not write to, and clamp and convert the new tensor that it returns.

    On a CPU it gets the batch in pieces, whose intermediate results stay in the cache.
    """

    @functools.wraps(function)
    def converted(pixels: torch.Tensor, draws: Draws, *parameters: Any) -> torch.Tensor:
        step = max(1, _CACHED_VALUES // pixels[0].numel()) if pixels.is_cpu else len(pixels)
        pieces = [
            to_dtype(function(to_float(pixels[at : at + step]), draws[at : at + step], *parameters), pixels.dtype)
            for at in range(0, len(pixels), step)
        ]
        return torch.cat(pieces) if len(pieces) > 1 else pieces[0].contiguous()

    return converted


@functools.lru_cache(64)
def tint(levels: Sequence[int], channels: int, device: torch.device) -> torch.Tensor:
    """An 8-bit RGB colour as (1, c, 1, 1) in [0, 1]; its luma unless there are three channels."""
    colour = torch.tensor(levels, device=device).view(1, 3, 1, 1) / 255
    return colour if channels == 3 else luma(colour)
