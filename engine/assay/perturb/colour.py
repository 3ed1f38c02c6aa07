"""Brightness, contrast, gamma and saturation. The HSV operations are in closed form: none of them needs the hue."""

import torch

from assay.core.pixels import to_float
from assay.perturb.base import Perturbation, Render, tabled
from assay.perturb.draws import Draws
from assay.perturb.floats import in_pieces, on_floats, tint
from assay_kernels.backend import white
from assay_kernels.blend import blend
from assay_kernels.normalise import InputFormat

_TINY = 1e-12


@in_pieces
def brightness(pixels: torch.Tensor, draws: Draws) -> Render:
    """Raising V scales a pixel's channels together; black becomes grey."""
    value = to_float(pixels.amax(dim=1, keepdim=True))
    black, inverse = (value == 0).float(), value.clamp(min=_TINY).reciprocal_()

    def render(added: float, input_format: InputFormat | None) -> torch.Tensor:
        gain = (value + added).clamp_(max=1).mul_(inverse)
        return blend(pixels, (gain, pixels), (added, black), input_format=input_format)

    return render


@in_pieces
def contrast(pixels: torch.Tensor, draws: Draws) -> Render:
    # One axis at a time: a single long sum is split among threads, in a way that depends on the batch.
    sums = pixels.sum(dim=-1, keepdim=True, dtype=torch.float32).sum(dim=tuple(range(2, pixels.ndim)), keepdim=True)
    share = 1 / (pixels.shape[2:].numel() * white(pixels))
    return lambda factor, input_format: blend(
        pixels, (factor, pixels), (1 - factor, share, sums), input_format=input_format
    )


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
