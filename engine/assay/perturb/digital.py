"""Warping, lost resolution and compression."""

from functools import lru_cache

import numpy as np
import torch
from torch.nn import functional

from assay.perturb.base import Perturbation
from assay.perturb.draws import Draws
from assay.perturb.filters import as_taps, gaussian
from assay.perturb.floats import on_floats
from assay_kernels.jpeg import jpeg
from assay_kernels.resample import Taps, resample


def _smooth_field(draws: Draws, height: int, width: int) -> torch.Tensor:
    """(n, 2, h, w) uniform noise in [-1, 1], smoothed by a Gaussian of 1% of each side, cut at 3 sigma."""
    return 2 * gaussian(draws.uniform(2, height, width), (0.01 * height, 0.01 * width), 3, "symmetric") - 1


@on_floats
def elastic_transform(images: torch.Tensor, draws: Draws, alpha: float) -> torch.Tensor:
    height, width = images.shape[2:]
    across, down = _smooth_field(draws, height, width).mul_(alpha * 0.005 * height).unbind(1)
    x, y = torch.arange(width, device=images.device), torch.arange(height, device=images.device)[:, None]
    grid = torch.stack([(across + (x + 0.5)) * (2 / width) - 1, (down + (y + 0.5)) * (2 / height) - 1], dim=3)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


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


def pixelate(pixels: torch.Tensor, draws: Draws, scale: float) -> torch.Tensor:
    down, up = zip(*(_block_taps(size, scale, pixels.device) for size in pixels.shape[2:]), strict=True)
    return resample(resample(pixels, *down), *up)


PERTURBATIONS = (
    Perturbation(
        name="elastic_transform",
        unit="alpha",
        severities=(12.5, 16.25, 21.25, 25, 30),
        limits=(0, 200),
        function=elastic_transform,
    ),
    Perturbation(
        name="pixelate",
        unit="scale",
        severities=(0.6, 0.5, 0.4, 0.3, 0.25),
        limits=(0.01, 1),
        identity=1,
        function=pixelate,
    ),
    Perturbation(
        name="jpeg_compression",
        unit="quality",
        severities=(25, 18, 15, 10, 7),
        limits=(1, 100),
        identity=None,
        function=lambda pixels, draws, quality: jpeg(pixels, round(quality)),
    ),
)
