"""Lost resolution: blocks, coarser pixels, and thicker slices."""

from functools import lru_cache

import numpy as np
import torch

from assay.perturb.base import Perturbation, Render, unshared
from assay.perturb.draws import Draws
from assay_kernels.normalise import InputFormat
from assay_kernels.resample import Taps, as_taps, resample


@lru_cache(256)
def _block_taps(size: int, scale: float, device: torch.device) -> tuple[Taps, Taps]:
    """Pillow's box filter down to `scale`, and its nearest neighbour back up."""
    small = max(1, int(size * scale))
    centres = (np.arange(small) + 0.5) * (size / small)
    first, last = ((centres + side * size / small + 0.5).astype(int).clip(0, size) for side in (-0.5, 0.5))
    index = first + np.arange((last - first).max())[:, None]
    offsets = (index - centres + 0.5) * (1 / (size / small))
    inside = (index < last) & (offsets > -0.5) & (offsets <= 0.5)
    nearest = np.cumsum([0.5 * small / size] + [small / size] * (size - 1)).astype(int)
    down = as_taps(index.clip(max=size - 1)[None], (inside / inside.sum(0))[None], device)
    return down, as_taps(nearest[None, None], np.ones(1), device)


def pixelate(pixels: torch.Tensor, draws: Draws) -> Render:
    def render(scale: float, input_format: InputFormat | None) -> torch.Tensor:
        down, up = zip(*(_block_taps(size, scale, pixels.device) for size in pixels.shape[2:]), strict=True)
        return resample(resample(pixels, *down), *up, input_format=input_format)

    return render


@lru_cache(256)
def _coarse_taps(size: int, factor: float, device: torch.device) -> tuple[Taps, Taps]:
    """Exact means over cells about `factor` long, and linear interpolation between their centres."""
    small = max(1, round(size / factor))
    if small == size:
        return (as_taps(np.arange(size)[None, None], np.ones(1), device),) * 2
    edges = np.arange(small + 1) * (size / small)
    index = edges[:-1].astype(int) + np.arange(int(np.ceil(size / small)) + 1)[:, None]
    covered = (np.minimum(index + 1, edges[1:]) - np.maximum(index, edges[:-1])).clip(0)
    lower, share = np.divmod((np.arange(size) + 0.5) * (small / size) - 0.5, 1)
    return (
        as_taps(index.clip(max=size - 1)[None], covered[None] * (small / size), device),
        as_taps(np.stack([lower, lower + 1]).clip(0, small - 1)[None], np.stack([1 - share, share])[None], device),
    )


def _coarsened(planes: torch.Tensor, rows: float, columns: float) -> torch.Tensor:
    taps = _coarse_taps(planes.shape[2], rows, planes.device), _coarse_taps(planes.shape[3], columns, planes.device)
    down, up = zip(*taps, strict=True)
    return resample(resample(planes, *down), *up)


def low_resolution(pixels: torch.Tensor, draws: Draws, factor: float) -> torch.Tensor:
    return _coarsened(pixels.flatten(1, -3), factor, factor).view(pixels.shape)


def thick_slices(pixels: torch.Tensor, draws: Draws, factor: float) -> torch.Tensor:
    return _coarsened(pixels.flatten(3), factor, 1).view(pixels.shape)


PERTURBATIONS = (
    Perturbation(
        name="pixelate",
        unit="scale",
        severities=(0.6, 0.5, 0.4, 0.3, 0.25),
        limits=(0.01, 1),
        identity=1,
        function=pixelate,
    ),
    *(
        Perturbation(
            name=function.__name__,
            unit="factor",
            severities=severities,
            limits=(1, 64),
            identity=1,
            function=unshared(function),
            images=function is low_resolution,
            volumes=True,
            by_slice=True,
        )
        for function, severities in ((low_resolution, (1.5, 2, 3, 4, 6)), (thick_slices, (2, 3, 4, 6, 8)))
    ),
)
