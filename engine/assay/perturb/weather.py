"""Snow and fog."""

import torch

from assay.core.pixels import luma
from assay.perturb.base import tabled
from assay.perturb.draws import Draws
from assay.perturb.filters import filtered_normal, streak, tile_size, tiled, zoom_taps
from assay.perturb.floats import on_floats
from assay_kernels.resample import resample


@on_floats
def snow(
    images: torch.Tensor,
    draws: Draws,
    mean: float,
    zoom: float,
    threshold: float,
    radius: int,
    sigma: float,
    kept: float,
) -> torch.Tensor:
    height, width = images.shape[2:]
    rows, columns = (zoom_taps(size, (zoom,), images.device) for size in (height, width))
    field = filtered_normal(draws.normal(1, height, width), mean, 0.3, lambda noise: resample(noise, rows, columns))
    flakes = streak(
        field.mul_(field >= threshold).clamp_(max=1), radius, sigma, 90 * draws.fork("angle").uniform() - 135
    )
    whitened = torch.maximum(images, luma(images).mul_(1.5).add_(0.5))
    return whitened.mul_(1 - kept).add_(images * kept).add_(flakes + flakes.flip(2, 3))


def plasma(draws: Draws, side: int, decay: float) -> torch.Tensor:
    """(n, side, side) diamond-square maps that wrap round, each scaled to [0, 1]. `side` is a power of two."""
    noise = draws.uniform(side * side).mul_(2).sub_(1)
    known, roughness = torch.zeros_like(noise[:, :1, None]), 1.0
    while (size := known.shape[1]) < side:
        jitter = noise[:, size**2 : 4 * size**2].view(-1, 3, size, size) * roughness
        below, beside = known + known.roll(-1, 1), known + known.roll(-1, 2)
        centres = (below + below.roll(-1, 2)) / 4 + jitter[:, 0]
        finer = known.new_empty(len(known), 2 * size, 2 * size)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = known, centres
        finer[:, ::2, 1::2] = (beside + centres + centres.roll(1, 1)) / 4 + jitter[:, 1]
        finer[:, 1::2, ::2] = (below + centres + centres.roll(1, 2)) / 4 + jitter[:, 2]
        known, roughness = finer, roughness / decay**2
    known = known.sub_(known.amin(dim=(1, 2), keepdim=True))
    return known.div_(known.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12))


@on_floats
def fog(images: torch.Tensor, draws: Draws, density: float, decay: float) -> torch.Tensor:
    height, width = images.shape[2:]
    cloud = tiled(plasma(draws, 1 << (max(tile_size(height, width)) - 1).bit_length(), decay)[:, None], height, width)
    brightest = images.amax(dim=(1, 2, 3), keepdim=True)
    return (images + density * cloud).mul_(brightest / (brightest + density))


PERTURBATIONS = (
    tabled(
        "snow",
        snow,
        (0.1, 3, 0.5, 10, 4, 0.8),
        (0.2, 2, 0.5, 12, 4, 0.7),
        (0.55, 4, 0.9, 12, 8, 0.7),
        (0.55, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 2.5, 0.85, 12, 12, 0.55),
    ),
    tabled("fog", fog, (1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)),
)
