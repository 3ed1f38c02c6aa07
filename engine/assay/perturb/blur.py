"""Blurs."""

import torch

from assay.perturb.base import Perturbation
from assay.perturb.draws import Draws
from assay.pixels import to_dtype, to_float


def gaussian_blur(pixels: torch.Tensor, sigma: float, draws: Draws) -> torch.Tensor:
    from kornia.filters import gaussian_blur2d

    size = 2 * int(4 * sigma + 0.5) + 1
    return to_dtype(gaussian_blur2d(to_float(pixels), size, (sigma, sigma), "replicate"), pixels.dtype)


PERTURBATIONS = (
    Perturbation(
        name="gaussian_blur", unit="sigma in pixels", severities=(1, 2, 3, 4, 6), limits=(0, 64), function=gaussian_blur
    ),
)
