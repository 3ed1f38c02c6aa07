"""What a perturbation declares about itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch

from assay.core.calibration import Calibration
from assay.core.errors import InputError
from assay.perturb.draws import Draws

Function = Callable[..., torch.Tensor]
"""Takes pixels, their draws, and then the strength or a severity's parameters."""


@dataclass(frozen=True, kw_only=True)
class Distortion:
    """A named thing that comes in strengths.

    Attributes:
        unit: What a strength measures.
        severities: The strengths of severities 1, 2 and so on.
        limits: The least and the greatest strength.
        identity: The strength that changes nothing, if there is one.
        measured: False for one with several parameters, which takes severities only.
        version: Tells apart different things of one name; None if nothing can.
    """

    name: str
    unit: str = "severity"
    severities: tuple[float, ...] = (1, 2, 3, 4, 5)
    limits: tuple[float, float] = (0, 1)
    identity: float | None = 0
    measured: bool = True
    version: str | None = ""

    def at(self, severity: object) -> float:
        if severity not in range(1, len(self.severities) + 1):
            raise InputError(f"{self.name} has severities 1 to {len(self.severities)}, not {severity!r}.")
        return self.severities[int(severity) - 1]  # type: ignore[call-overload]

    def checked(self, strength: object) -> float:
        if not self.measured:
            return self.at(strength)
        low, high = self.limits
        if isinstance(strength, Real) and math.isfinite(strength) and low <= float(strength) <= high:
            return float(strength)
        in_levels = "[0, 1]" in self.unit and isinstance(strength, Real) and 1 <= float(strength) <= 255 * high
        hint = f" For {strength:g} 8-bit levels, write {strength:g}/255." if in_levels else ""
        raise InputError(
            f"{self.name} takes a strength ({self.unit}) from {low:g} to {high:g}, not {strength!r}.{hint}"
        )


@dataclass(frozen=True, kw_only=True)
class Perturbation(Distortion):
    """`function` maps a batch of pixels to a new batch of the same shape and dtype, and leaves its input alone.

    Attributes:
        images: Whether it takes images.
        volumes: Whether it takes volumes.
        by_slice: Whether it needs a volume's slices along the first axis.
    """

    function: Function
    images: bool = True
    volumes: bool = False
    by_slice: bool = False

    def __call__(
        self, pixels: torch.Tensor, strength: float, draws: Draws, calibration: Calibration | None = None
    ) -> torch.Tensor:
        if pixels.ndim == 5 and not self.volumes:
            raise InputError(f"{self.name} works on images, not on volumes of shape {tuple(pixels.shape[1:])}.")
        if pixels.ndim == 4 and not self.images:
            raise InputError(f"{self.name} works on volumes, not on images.")
        if strength == self.identity or not len(pixels):
            return pixels.clone()
        return self._apply(pixels, strength, draws, calibration or Calibration(pixels))

    def _apply(self, pixels: torch.Tensor, strength: float, draws: Draws, calibration: Calibration) -> torch.Tensor:
        if not (self.by_slice and pixels.ndim == 5):
            return self.function(pixels, draws, strength)
        axis = 2 + calibration.through
        return self.function(pixels.movedim(axis, 2).contiguous(), draws, strength).movedim(2, axis).contiguous()


def tabled(name: str, function: Function, *rows: tuple[Any, ...]) -> Perturbation:
    """A perturbation with a row of parameters for each severity, called as ``function(pixels, draws, *row)``."""

    def apply(pixels: torch.Tensor, draws: Draws, severity: float) -> torch.Tensor:
        return function(pixels, draws, *rows[int(severity) - 1])

    return Perturbation(name=name, limits=(1, len(rows)), identity=None, measured=False, function=apply)
