"""Brightness, contrast, gamma and saturation. The HSV operations are in closed form: none of them needs the hue."""

import torch

from assay.perturb.base import Perturbation, tabled
from assay.perturb.draws import Draws
from assay.perturb.floats import on_floats, tint

_TINY = 1e-12


@on_floats
def brightness(images: torch.Tensor, draws: Draws, added: float) -> torch.Tensor:
    """Raising V scales a pixel's channels together; black becomes grey."""
    value = images.amax(dim=1, keepdim=True)
    raised = (value + added).clamp_(0, 1)
    return (images - value).mul_(raised / value.clamp(min=_TINY)).add_(raised)


@on_floats
def contrast(images: torch.Tensor, draws: Draws, factor: float) -> torch.Tensor:
    # One axis at a time: a single long sum is split among threads, in a way that depends on the batch.
    means = images.mean(dim=-1, keepdim=True).mean(dim=tuple(range(2, images.ndim)), keepdim=True)
    return (images * factor).add_(means * (1 - factor))


@on_floats
def saturate(images: torch.Tensor, draws: Draws, factor: float, offset: float) -> torch.Tensor:
    """Changing S scales each channel's distance below V. A grey pixel has HSV's hue 0, so it turns red."""
    if images.shape[1] != 3:
        return images.clone()
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    wanted = torch.minimum(factor * chroma + offset * value, value)
    below = (value - images).div_(chroma.clamp(min=_TINY)).add_((chroma == 0) * tint((0, 255, 255), 3, images.device))
    return value - below.mul_(wanted)


@on_floats
def gamma(images: torch.Tensor, draws: Draws, power: float) -> torch.Tensor:
    return images.log().mul_(power).exp_()  # Several times as fast as pow.


PERTURBATIONS = (
    Perturbation(
        name="brightness",
        unit="added to HSV's value",
        severities=(0.1, 0.2, 0.3, 0.4, 0.5),
        function=brightness,
        volumes=True,
    ),
    Perturbation(
        name="contrast",
        unit="factor",
        severities=(0.4, 0.3, 0.2, 0.1, 0.05),
        identity=1,
        function=contrast,
        volumes=True,
    ),
    *(
        Perturbation(
            name=name, unit="power", severities=powers, limits=limits, identity=1, function=gamma, volumes=True
        )
        for name, powers, limits in (
            ("gamma_dark", (1.3, 1.4, 1.6, 1.8, 2), (1, 10)),
            ("gamma_bright", (0.9, 0.8, 0.7, 0.6, 0.4), (0.1, 1)),
        )
    ),
    tabled("saturate", saturate, (0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)),
)
