"""Blurs."""

from functools import lru_cache

import numpy as np
import torch
from scipy import ndimage

from assay.perturb.base import Perturbation, tabled
from assay.perturb.draws import Draws
from assay.perturb.filters import gaussian, streak, zoom_taps
from assay.perturb.floats import on_floats
from assay_kernels.convolution import convolve
from assay_kernels.resample import resample
from assay_kernels.shuffle import shuffle

_NONE = 1e-3
"""A sigma too small to reach the next pixel."""


@on_floats
def gaussian_blur(images: torch.Tensor, draws: Draws, sigma: float) -> torch.Tensor:
    blurred = gaussian(images.flatten(1, -3), sigma).reshape(images.shape)
    return gaussian(blurred.flatten(3), (sigma, _NONE)).reshape(images.shape) if images.ndim == 5 else blurred


@lru_cache(16)
def _disk(radius: int, sigma: float, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The shifts and weights of a smoothed disk."""
    # As in ImageNet-C, the largest two are smoothed against their grid's edge and not rescaled: they sum to 1.01.
    steps = np.arange(-max(radius, 8), max(radius, 8) + 1)
    disk = np.add.outer(steps**2, steps**2) <= radius**2
    kernel = ndimage.gaussian_filter(disk / disk.sum(), sigma, mode="mirror", radius=1 if radius <= 8 else 2)
    taps = np.nonzero(kernel > 1e-6)
    return torch.tensor(steps[np.array(taps)], device=device).int(), torch.tensor(kernel[taps], device=device).float()


def defocus_blur(pixels: torch.Tensor, draws: Draws, radius: int, sigma: float) -> torch.Tensor:
    shifts, weights = _disk(radius, sigma, pixels.device)
    return convolve(pixels, shifts.expand(len(pixels), -1, -1), weights, radius + 1, "reflect")


@on_floats
def glass_blur(images: torch.Tensor, draws: Draws, sigma: float, reach: int, passes: int) -> torch.Tensor:
    return gaussian(shuffle(gaussian(images, sigma), reach, passes, draws.keys, draws.stream), sigma)


def motion_blur(pixels: torch.Tensor, draws: Draws, radius: int, sigma: float) -> torch.Tensor:
    return streak(pixels, radius, sigma, 90 * draws.uniform() - 45)


def zoom_blur(pixels: torch.Tensor, draws: Draws, step: float, layers: int) -> torch.Tensor:
    """The mean of the image and of `layers` zooms, the first of which is the image again."""
    factors = (1.0, *(1 + layer * ((1 + step) - 1) for layer in range(layers)))  # Rounded as np.arange rounds them.
    rows = zoom_taps(pixels.shape[2], factors, pixels.device, 1 / len(factors))
    return resample(pixels, rows, zoom_taps(pixels.shape[3], factors, pixels.device))


PERTURBATIONS = (
    tabled("defocus_blur", defocus_blur, (3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)),
    tabled("glass_blur", glass_blur, (0.7, 1, 2), (0.9, 2, 1), (1.0, 2, 3), (1.1, 3, 2), (1.5, 4, 2)),
    tabled("motion_blur", motion_blur, (10, 3), (15, 5), (15, 8), (15, 12), (20, 15)),
    tabled("zoom_blur", zoom_blur, (0.01, 12), (0.01, 16), (0.02, 11), (0.02, 13), (0.03, 11)),
    Perturbation(
        name="gaussian_blur",
        unit="sigma in pixels",
        severities=(1, 2, 3, 4, 6),
        limits=(0, 64),
        function=gaussian_blur,
        volumes=True,
    ),
)
