"""Rotation, translation, scaling and shear about the image's centre. Each sample draws its own direction."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from assay.core.pixels import to_dtype, to_float
from assay.core.warping import warp
from assay.perturb.base import Perturbation, unshared
from assay.perturb.draws import Draws

Entries = tuple[torch.Tensor | float, ...]
"""Of a map in pixels about the centre, a, b, c and d of the matrix; then the shift, in shares of the sides."""


def _rotation(degrees: float, chance: torch.Tensor) -> Entries:
    sine, cosine = torch.where(chance < 0.5, -1, 1) * math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
    return cosine, -sine, sine, cosine, 0, 0


def _translation(share: float, chance: torch.Tensor) -> Entries:
    return 1, 0, 0, 1, share * (math.tau * chance).cos(), share * (math.tau * chance).sin()


def _scaling(factor: float, chance: torch.Tensor) -> Entries:
    own = torch.where(chance < 0.5, 1 / factor, factor)
    return own, 0, 0, own, 0, 0


def _shear(degrees: float, chance: torch.Tensor) -> Entries:
    slope = torch.where(chance % 0.5 < 0.25, -1, 1) * math.tan(math.radians(degrees))
    return 1, slope * (chance < 0.5), slope * (chance >= 0.5), 1, 0, 0


def _maps(entries: Callable[..., Entries], draws: Draws, strength: float, sides: Sequence[int]) -> torch.Tensor:
    chance, aspect = draws.uniform(), sides[1] / sides[0]
    a, b, c, d, right, down = (own + torch.zeros_like(chance) for own in entries(strength, chance))
    b, c = b / aspect, c * aspect
    return torch.stack([a, b, right + (1 - a - b) / 2, c, d, down + (1 - c - d) / 2], dim=1).view(-1, 2, 3)


@dataclass(frozen=True, kw_only=True)
class Motion(Perturbation):
    """A perturbation under which masks and boxes move too. A volume moves within its slices.

    `maps` gives, from the draws, a strength and a slice's height and width, what `assay.core.warping` takes.
    """

    maps: Callable[[Draws, float, Sequence[int]], torch.Tensor]


def _motion(
    name: str, entries: Callable[..., Entries], unit: str, severities: tuple[float, ...], limits: tuple[float, float]
) -> Motion:
    maps = partial(_maps, entries)

    def moved(pixels: torch.Tensor, draws: Draws, strength: float) -> torch.Tensor:
        planes = warp(to_float(pixels).flatten(1, -3), maps(draws, strength, pixels.shape[-2:]), "bilinear")
        return to_dtype(planes.clamp_(0, 1), pixels.dtype).reshape(pixels.shape)

    return Motion(
        name=name,
        unit=unit,
        severities=severities,
        limits=limits,
        identity=limits[0],
        function=unshared(moved),
        maps=maps,
        volumes=True,
        by_slice=True,
    )


PERTURBATIONS = (
    _motion("rotate", _rotation, "degrees", (5, 10, 15, 20, 30), (0, 180)),
    _motion("translate", _translation, "share of the sides", (0.02, 0.05, 0.1, 0.15, 0.2), (0, 1)),
    _motion("scale", _scaling, "factor, up or down", (1.1, 1.2, 1.35, 1.5, 1.75), (1, 16)),
    _motion("shear", _shear, "degrees", (5, 10, 15, 20, 30), (0, 80)),
)
