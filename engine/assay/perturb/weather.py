"""Snow and fog."""

import torch

from assay.core.pixels import luma, to_float
from assay.perturb.base import Render, tabled
from assay.perturb.draws import Draws
from assay.perturb.filters import streaks, tile_size, tiled, zoom_taps
from assay.perturb.floats import in_pieces
from assay_kernels.blend import blend
from assay_kernels.normalise import InputFormat
from assay_kernels.plasma import plasma
from assay_kernels.resample import resample

_SPREAD, _MOST_RADIUS = 0.3, 12
"""The deviation of the field that snowflakes are cut from, and the longest streak of any severity."""


@in_pieces
def snow(pixels: torch.Tensor, draws: Draws) -> Render:
    images, (height, width) = to_float(pixels), pixels.shape[2:]
    whitened = torch.maximum(images, luma(images).mul_(1.5).add_(0.5))
    noise = draws.normal(1, height, width).div_(16).add_(0.5)  # Scaled into [0, 1], to which resampling clamps.
    smeared = streaks(draws.fork("angle").uniform().mul_(90).sub_(135), _MOST_RADIUS)

    def render(
        mean: float,
        zoom: float,
        threshold: float,
        radius: int,
        sigma: float,
        kept: float,
        input_format: InputFormat | None,
    ) -> torch.Tensor:
        field = resample(noise, *(zoom_taps(size, (zoom,), pixels.device) for size in (height, width)))
        # The field's own values are gain * (field - zero). Those under the threshold become 0, and none exceeds 1.
        gain = 16 * _SPREAD
        zero = 0.5 - mean / gain
        field = torch.threshold_(field.sub_(zero), threshold / gain, 0)
        flakes = smeared(blend(field, (gain, field)), radius, sigma, None)
        terms = (kept, pixels), (1 - kept, whitened), (flakes,), (flakes.flip(2, 3),)
        return blend(pixels, *terms, input_format=input_format)

    return render


@in_pieces
def fog(pixels: torch.Tensor, draws: Draws) -> Render:
    height, width = pixels.shape[2:]
    noise = draws.uniform(4 ** (max(tile_size(height, width)) - 1).bit_length())
    brightest = to_float(pixels.amax(dim=(1, 2, 3), keepdim=True))

    def render(density: float, decay: float, input_format: InputFormat | None) -> torch.Tensor:
        cloud, gain = tiled(plasma(noise, decay)[:, None], height, width), brightest / (brightest + density)
        return blend(pixels, (gain, pixels), (density, gain, cloud), input_format=input_format)

    return render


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
