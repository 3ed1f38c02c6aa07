"""Noise and occlusion, on the fused kernels."""

from dataclasses import dataclass

import torch

from assay.core.calibration import Calibration
from assay.perturb.base import Perturbation
from assay.perturb.draws import Draws
from assay_kernels import noise, occlusion
from assay_kernels.normalise import InputFormat


@dataclass(frozen=True, kw_only=True)
class Fused(Perturbation):
    """`function` is a kernel, which can also normalise what it writes."""

    volumes: bool = True

    def _apply(self, pixels: torch.Tensor, strength: float, draws: Draws, calibration: Calibration) -> torch.Tensor:
        return self.function(pixels, strength, draws.keys, draws.stream)

    def normalised(
        self, strength: float, draws: Draws, pixels: torch.Tensor, input_format: InputFormat
    ) -> torch.Tensor:
        return self.function(pixels, strength, draws.keys, draws.stream, input_format)


PERTURBATIONS = (
    Fused(
        name="gaussian_noise",
        unit="sigma on [0, 1] pixels",
        severities=(0.08, 0.12, 0.18, 0.26, 0.38),
        function=noise.gaussian_noise,
    ),
    Fused(
        name="shot_noise",
        unit="counts at white",
        severities=(60, 25, 12, 5, 3),
        limits=(1, noise.MOST_COUNTS),
        identity=None,
        function=noise.shot_noise,
    ),
    Fused(
        name="impulse_noise",
        unit="share of channel values",
        severities=(0.03, 0.06, 0.09, 0.17, 0.27),
        function=noise.impulse_noise,
    ),
    Fused(
        name="speckle_noise",
        unit="relative sigma",
        severities=(0.15, 0.2, 0.35, 0.45, 0.6),
        limits=(0, 4),
        function=noise.speckle_noise,
    ),
    Fused(
        name="salt_and_pepper",
        unit="share of pixels",
        severities=(0.01, 0.03, 0.06, 0.1, 0.2),
        function=noise.salt_and_pepper,
    ),
    Fused(
        name="occlusion",
        unit="share of area",
        severities=(0.05, 0.1, 0.2, 0.35, 0.5),
        function=occlusion.occlusion,
    ),
)
