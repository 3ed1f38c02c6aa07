"""Noise and occlusion, on the fused kernels."""

from collections.abc import Callable

import torch

from assay.perturb.base import Function, Perturbation, Render
from assay.perturb.draws import Draws
from assay_kernels import noise, occlusion


def _fused(kernel: Callable[..., torch.Tensor]) -> Function:
    """Each strength is one pass of the kernel, which makes its draws again sooner than it could read them."""

    def staged(pixels: torch.Tensor, draws: Draws) -> Render:
        return lambda strength, input_format: kernel(pixels, strength, draws.keys, draws.stream, input_format)

    return staged


PERTURBATIONS = (
    Perturbation(
        name="gaussian_noise",
        unit="sigma on [0, 1] pixels",
        severities=(0.08, 0.12, 0.18, 0.26, 0.38),
        function=_fused(noise.gaussian_noise),
        volumes=True,
    ),
    Perturbation(
        name="shot_noise",
        unit="counts at white",
        severities=(60, 25, 12, 5, 3),
        limits=(1, noise.MOST_COUNTS),
        identity=None,
        function=_fused(noise.shot_noise),
        volumes=True,
    ),
    Perturbation(
        name="impulse_noise",
        unit="share of channel values",
        severities=(0.03, 0.06, 0.09, 0.17, 0.27),
        function=_fused(noise.impulse_noise),
        volumes=True,
    ),
    Perturbation(
        name="speckle_noise",
        unit="relative sigma",
        severities=(0.15, 0.2, 0.35, 0.45, 0.6),
        limits=(0, 4),
        function=_fused(noise.speckle_noise),
        volumes=True,
    ),
    Perturbation(
        name="salt_and_pepper",
        unit="share of pixels",
        severities=(0.01, 0.03, 0.06, 0.1, 0.2),
        function=_fused(noise.salt_and_pepper),
        volumes=True,
    ),
    Perturbation(
        name="occlusion",
        unit="share of area",
        severities=(0.05, 0.1, 0.2, 0.35, 0.5),
        function=_fused(occlusion.occlusion),
        volumes=True,
    ),
)
