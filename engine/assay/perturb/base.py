"""What a perturbation declares about itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import torch

from assay.errors import InputError
from assay.perturb.draws import Draws

Function = Callable[[torch.Tensor, float, Draws], torch.Tensor]
SEVERITY = "severity"
"""The unit of a perturbation with several parameters, which takes severities only."""


@dataclass(frozen=True, kw_only=True)
class Scale:
    """A named thing that comes in strengths.

    Attributes:
        unit: What a strength measures.
        severities: The strengths of severities 1, 2 and so on.
        limits: The least and the greatest strength.
        identity: The strength that changes nothing, if there is one.
    """

    name: str
    unit: str = SEVERITY
    severities: tuple[float, ...] = (1, 2, 3, 4, 5)
    limits: tuple[float, float] = (0, 1)
    identity: float | None = 0

    def at(self, severity: object) -> float:
        if severity not in range(1, len(self.severities) + 1):
            raise InputError(f"{self.name} has severities 1 to {len(self.severities)}, not {severity!r}.")
        return self.severities[int(severity) - 1]  # type: ignore[call-overload]

    def checked(self, strength: object) -> float:
        if self.unit == SEVERITY:
            return self.at(strength)
        low, high = self.limits
        if not isinstance(strength, Real) or not math.isfinite(strength) or not low <= float(strength) <= high:
            levels = isinstance(strength, Real) and high == 1 and 1 < float(strength) <= 255 and "[0, 1]" in self.unit
            hint = f" For {strength:g} 8-bit levels, write {strength:g}/255." if levels else ""
            raise InputError(
                f"{self.name} takes a strength ({self.unit}) from {low:g} to {high:g}, not {strength!r}.{hint}"
            )
        return float(strength)


@dataclass(frozen=True, kw_only=True)
class Perturbation(Scale):
    """`function` maps a batch of pixels to a new batch of the same shape and dtype, and leaves its input alone."""

    function: Function
    volumes: bool = False

    def __call__(self, pixels: torch.Tensor, strength: float, draws: Draws) -> torch.Tensor:
        if pixels.ndim == 5 and not self.volumes:
            raise InputError(f"{self.name} works on images, not on volumes of shape {tuple(pixels.shape[1:])}.")
        if strength == self.identity or not len(pixels):
            return pixels.clone()
        return self.function(pixels, strength, draws)
