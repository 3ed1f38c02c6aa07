"""Warping and compression."""

import torch
from torch.nn import functional

from assay.perturb.base import Perturbation
from assay.perturb.draws import Draws
from assay.perturb.filters import gaussian
from assay.perturb.floats import on_floats
from assay_kernels.jpeg import jpeg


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


PERTURBATIONS = (
    Perturbation(
        name="elastic_transform",
        unit="alpha",
        severities=(12.5, 16.25, 21.25, 25, 30),
        limits=(0, 200),
        function=elastic_transform,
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
