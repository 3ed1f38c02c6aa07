"""The artefacts of magnetic resonance. The phase is encoded down the rows of each slice."""

import math
from functools import lru_cache

import torch
from torch.nn import functional

from assay.perturb.base import Perturbation
from assay.perturb.draws import Draws
from assay.perturb.floats import on_floats

_ORDER = 3
_GHOSTS = 3
_MOVES = 2


@on_floats
def rician_noise(images: torch.Tensor, draws: Draws, sigma: float) -> torch.Tensor:
    """sqrt((A + n1)^2 + n2^2)."""
    real, imaginary = draws.normal(2, *images.shape[1:]).mul_(sigma).unbind(1)
    return real.add_(images).square_().addcmul_(imaginary, imaginary).sqrt_()


@lru_cache(64)
def _powers(size: int, device: torch.device) -> torch.Tensor:
    return torch.linspace(-1, 1, size, device=device) ** torch.arange(_ORDER + 1, device=device)[:, None]


@on_floats
def bias_field(images: torch.Tensor, draws: Draws, reach: float) -> torch.Tensor:
    """Times the exponential of a cubic in coordinates from -1 to 1. Its constant is 0, so the centre stays."""
    axes, degree = images.ndim - 2, torch.arange(_ORDER + 1, device=images.device)
    total = sum(torch.meshgrid(*[degree] * axes, indexing="ij"), degree[0])
    field = (2 * draws.uniform(*total.shape) - 1) * reach * ((total > 0) & (total <= _ORDER))
    for size in images.shape[2:]:
        field = field.movedim(1, -1) @ _powers(size, images.device)
    return images * field.exp_().unsqueeze(1)


@on_floats
def ghosting(images: torch.Tensor, draws: Draws, intensity: float) -> torch.Tensor:
    """Every third line of k-space but the central one loses `intensity` of its signal."""
    lines = torch.arange(images.shape[-2] // 2 + 1, device=images.device)
    kept = 1 - intensity * ((lines % _GHOSTS == 0) & (lines > 0))
    return torch.fft.irfft(torch.fft.rfft(images, dim=-2).mul_(kept[:, None]), images.shape[-2], dim=-2).abs_()


def _moved(planes: torch.Tensor, chance: torch.Tensor, reach: float) -> torch.Tensor:
    """Each (c, h, w) stack turned by up to `reach` degrees and shifted by up to as many pixels."""
    (height, width), (turn, right, down) = planes.shape[2:], ((2 * chance - 1) * reach).unbind(1)
    cos, sin = turn.deg2rad().cos(), turn.deg2rad().sin()
    rows = cos, -sin * height / width, 2 * right / width, sin * width / height, cos, 2 * down / height
    grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), [len(planes), 1, height, width], False)
    return functional.grid_sample(planes, grid, padding_mode="border", align_corners=False)


@on_floats
def patient_motion(images: torch.Tensor, draws: Draws, reach: float) -> torch.Tensor:
    """k-space is filled from its centre outwards, and the patient moves twice meanwhile, within the slices' plane."""
    planes, chance = images.flatten(1, -3), draws.uniform(_MOVES, 4)
    spectrum = torch.fft.rfft(planes, dim=2)
    lines = torch.arange(spectrum.shape[2], device=images.device).view(1, 1, -1, 1)
    for move in range(_MOVES):
        time = math.ceil(0.03 * planes.shape[2]) + (move + chance[:, move, 3]) * (0.12 * planes.shape[2])
        later = torch.fft.rfft(_moved(planes, chance[:, move, :3], reach), dim=2)
        spectrum = torch.where(lines >= time.view(-1, 1, 1, 1), later, spectrum)
    return torch.fft.irfft(spectrum, planes.shape[2], dim=2).abs_().reshape(images.shape)


PERTURBATIONS = (
    Perturbation(
        name="rician_noise",
        unit="sigma on [0, 1] pixels",
        severities=(0.03, 0.06, 0.09, 0.12, 0.16),
        function=rician_noise,
        volumes=True,
    ),
    Perturbation(
        name="bias_field",
        unit="largest coefficient",
        severities=(0.1, 0.2, 0.3, 0.4, 0.5),
        limits=(0, 3),
        function=bias_field,
        volumes=True,
    ),
    Perturbation(
        name="ghosting",
        unit="intensity",
        severities=(0.2, 0.4, 0.6, 0.8, 1),
        function=ghosting,
        volumes=True,
        by_slice=True,
    ),
    Perturbation(
        name="patient_motion",
        unit="degrees and pixels",
        severities=(1, 2, 3, 4, 6),
        limits=(0, 45),
        function=patient_motion,
        volumes=True,
        by_slice=True,
    ),
)
