"""Helpers for perturbations that are written as torch operations on floats."""

import functools
from collections.abc import Callable, Sequence

import torch

from assay.core.pixels import luma, to_float
from assay.perturb.base import Function, Render
from assay.perturb.draws import Draws
from assay_kernels.blend import blend
from assay_kernels.normalise import normalise

_CACHED_VALUES = 2**20


def in_pieces(function: Function) -> Function:
    """On a CPU, give `function` the batch in pieces, whose intermediate results stay in the cache."""

    @functools.wraps(function)
    def staged(pixels: torch.Tensor, draws: Draws) -> Render:
        step = max(1, _CACHED_VALUES // pixels[0].numel())
        if not pixels.is_cpu or step >= len(pixels):
            return function(pixels, draws)
        # Each piece's shared work is put off until its first strength, which then finds it in the cache.
        pieces = (slice(at, at + step) for at in range(0, len(pixels), step))
        renderers = [functools.cache(functools.partial(function, pixels[rows], draws[rows])) for rows in pieces]
        return lambda *given: normalise(torch.cat([own()(*given[:-1], None) for own in renderers]), given[-1])

    return staged


def on_floats(function: Callable[..., torch.Tensor]) -> Function:
    """For ``function(images, draws, *parameters)``, which must not write to its float images. Its result is clamped."""

    @functools.wraps(function)
    def staged(pixels: torch.Tensor, draws: Draws) -> Render:
        images = to_float(pixels)
        return lambda *given: blend(pixels, [function(images, draws, *given[:-1])], input_format=given[-1])

    return in_pieces(staged)


@functools.lru_cache(64)
def tint(levels: Sequence[int], channels: int, device: torch.device) -> torch.Tensor:
    """An 8-bit RGB colour as (1, c, 1, 1) in [0, 1]; its luma unless there are three channels."""
    colour = torch.tensor(levels, device=device).view(1, 3, 1, 1) / 255
    return colour if channels == 3 else luma(colour)
