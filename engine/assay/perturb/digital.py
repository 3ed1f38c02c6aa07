"""Warping and compression."""

from functools import lru_cache

import torch
from torch.nn import functional

from assay.core.pixels import to_float
from assay.perturb.base import Perturbation, Render
from assay.perturb.draws import Draws
from assay.perturb.filters import gaussian
from assay.perturb.floats import in_pieces
from assay_kernels.blend import blend
from assay_kernels.jpeg import jpeg
from assay_kernels.normalise import InputFormat


@lru_cache(16)
def _pixel_centres(height: int, width: int, device: torch.device) -> torch.Tensor:
    """(2, h, w) x and y, from -1 to 1 across the image."""
    y, x = ((torch.arange(side, device=device) + 0.5) * (2 / side) - 1 for side in (height, width))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


@in_pieces
def elastic_transform(pixels: torch.Tensor, draws: Draws) -> Render:
    """Each pixel moves by uniform noise in [-1, 1], smoothed by a Gaussian of 1% of each side, cut at 3 sigma."""
    images, (height, width) = to_float(pixels), pixels.shape[2:]
    field = gaussian(draws.uniform(2, height, width), (0.01 * height, 0.01 * width), 3, "symmetric").sub_(0.5)
    if height != width:  # The displacement is a share of the height along both axes.
        field[:, 0] *= height / width

    def render(alpha: float, input_format: InputFormat | None) -> torch.Tensor:
        grid = torch.add(_pixel_centres(height, width, pixels.device), field, alpha=0.02 * alpha).permute(0, 2, 3, 1)
        warped = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        return blend(pixels, [warped], input_format=input_format)

    return render


def jpeg_compression(pixels: torch.Tensor, draws: Draws) -> Render:
    return lambda quality, input_format: jpeg(pixels, round(quality), input_format)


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
        function=jpeg_compression,
    ),
)
