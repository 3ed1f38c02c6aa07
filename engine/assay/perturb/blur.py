"""Blurs."""

from functools import lru_cache, partial

import numpy as np
import torch
from scipy import ndimage

from assay.perturb.base import Perturbation, Render, tabled
from assay.perturb.draws import Draws
from assay.perturb.filters import gaussian, streaks, zoom_taps
from assay.perturb.floats import in_pieces, on_floats
from assay_kernels.convolution import Stencil, filter_bank
from assay_kernels.normalise import InputFormat
from assay_kernels.resample import resample
from assay_kernels.shuffle import shuffle

_DISKS = (3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)
_STREAKS = (10, 3), (15, 5), (15, 8), (15, 12), (20, 15)
"""Each severity's radius and sigma."""
_NONE = 1e-3
"""A sigma too small to reach the next pixel."""


@on_floats
def gaussian_blur(images: torch.Tensor, draws: Draws, sigma: float) -> torch.Tensor:
    blurred = gaussian(images.flatten(1, -3), sigma).reshape(images.shape)
    return gaussian(blurred.flatten(3), (sigma, _NONE)).reshape(images.shape) if images.ndim == 5 else blurred


@lru_cache(16)
def _disk(radius: int, sigma: float, device: torch.device) -> Stencil:
    """A smoothed disk."""
    # As in ImageNet-C, the largest two are smoothed against their grid's edge and not rescaled: they sum to 1.01.
    steps = np.arange(-max(radius, 8), max(radius, 8) + 1)
    disk = np.add.outer(steps**2, steps**2) <= radius**2
    kernel = ndimage.gaussian_filter(disk / disk.sum(), sigma, mode="mirror", radius=1 if radius <= 8 else 2)
    taps = np.nonzero(kernel > 1e-6)
    shifts, weights = (torch.tensor(values, device=device) for values in (steps[np.array(taps)], kernel[taps]))
    return Stencil(shifts.int()[None], weights.float())


def defocus_blur(pixels: torch.Tensor, draws: Draws) -> Render:
    filtered = filter_bank(pixels, max(radius for radius, _ in _DISKS), "reflect")
    return lambda radius, sigma, input_format: filtered(_disk(radius, sigma, pixels.device), input_format)


@in_pieces
def glass_blur(pixels: torch.Tensor, draws: Draws) -> Render:
    def render(sigma: float, reach: int, passes: int, input_format: InputFormat | None) -> torch.Tensor:
        shuffled = shuffle(gaussian(pixels, sigma), reach, passes, draws.keys, draws.stream)
        return gaussian(shuffled, sigma, dtype=pixels.dtype, input_format=input_format)

    return render


def motion_blur(pixels: torch.Tensor, draws: Draws) -> Render:
    return partial(streaks(draws.uniform().mul_(90).sub_(45), max(radius for radius, _ in _STREAKS)), pixels)


def zoom_blur(pixels: torch.Tensor, draws: Draws) -> Render:
    def render(step: float, layers: int, input_format: InputFormat | None) -> torch.Tensor:
        """The mean of the image and of `layers` zooms, the first of which is the image again."""
        factors = (1.0, *(1 + layer * ((1 + step) - 1) for layer in range(layers)))  # Rounded as np.arange rounds them.
        rows = zoom_taps(pixels.shape[2], factors, pixels.device, 1 / len(factors))
        return resample(pixels, rows, zoom_taps(pixels.shape[3], factors, pixels.device), input_format=input_format)

    return render


PERTURBATIONS = (
    tabled("defocus_blur", defocus_blur, *_DISKS),
    tabled("glass_blur", glass_blur, (0.7, 1, 2), (0.9, 2, 1), (1.0, 2, 3), (1.1, 3, 2), (1.5, 4, 2)),
    tabled("motion_blur", motion_blur, *_STREAKS),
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
