"""What a perturbation declares about itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import torch

from assay.core.calibration import Calibration
from assay.core.errors import InputError
from assay.perturb.draws import Draws
from assay_kernels.normalise import InputFormat, normalise

Render = Callable[..., torch.Tensor]
"""Takes a strength, or a severity's parameters, and then an `InputFormat` or None.

It returns new pixels of the input's shape and dtype; or with a format, the model's input that those pixels make.
"""

Function = Callable[[Any, Draws], Render]
"""Takes a batch of pixels and their draws, makes what all strengths share, and leaves the pixels alone."""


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
    """A change to pixels that needs no model.

    Attributes:
        images: Whether it takes images.
        volumes: Whether it takes volumes.
        by_slice: Whether it needs a volume's slices along the first axis.
        is_registered: Whether it is a user's own.
    """

    function: Function
    images: bool = True
    volumes: bool = False
    by_slice: bool = False
    is_registered: bool = False

    def __call__(
        self, pixels: torch.Tensor, strength: float, draws: Draws, calibration: Calibration | None = None
    ) -> torch.Tensor:
        return self.renderer(pixels, draws, calibration)(strength, None)

    def renderer(self, pixels: torch.Tensor, draws: Draws, calibration: Calibration | None = None) -> Render:
        """Gives these pixels at any strength. What the strengths share is made once, when it is first needed."""
        if pixels.ndim == 5 and not self.volumes:
            raise InputError(f"{self.name} works on images, not on volumes of shape {tuple(pixels.shape[1:])}.")
        if pixels.ndim == 4 and not self.images:
            raise InputError(f"{self.name} works on volumes, not on images.")
        shared = cache(lambda: self._shared(pixels, draws, calibration or Calibration(pixels)))

        def render(strength: float, input_format: InputFormat | None) -> torch.Tensor:
            if strength == self.identity or not len(pixels):
                return normalise(pixels, input_format) if input_format else pixels.clone()
            return shared()(strength, input_format)

        return render

    def _shared(self, pixels: torch.Tensor, draws: Draws, calibration: Calibration) -> Render:
        if not (self.by_slice and pixels.ndim == 5):
            return self.function(pixels, draws)
        axis = 2 + calibration.through
        render = self.function(pixels.movedim(axis, 2).contiguous(), draws)
        return lambda strength, input_format: normalise(
            render(strength, None).movedim(2, axis).contiguous(), input_format
        )


def unshared(function: Callable[..., torch.Tensor]) -> Function:
    """For ``function(pixels, draws, strength)``, which returns pixels, and whose strengths share nothing."""

    def staged(pixels: torch.Tensor, draws: Draws) -> Render:
        return lambda strength, input_format: normalise(function(pixels, draws, strength), input_format)

    return staged


def tabled(name: str, function: Function, *rows: tuple[Any, ...]) -> Perturbation:
    """A perturbation with a row of parameters for each severity."""

    def by_severity(pixels: torch.Tensor, draws: Draws) -> Render:
        render = function(pixels, draws)
        return lambda severity, input_format: render(*rows[int(severity) - 1], input_format)

    return Perturbation(name=name, limits=(1, len(rows)), identity=None, measured=False, function=by_severity)
