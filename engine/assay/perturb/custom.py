"""Users' own perturbations."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from assay.core import rng
from assay.core.errors import InputError
from assay.core.pixels import as_tensor, to_dtype, to_float
from assay.perturb.draws import Draws


class UserFunction:
    """Holds a user's function to the rules that the built-in perturbations keep.

    It gets a float copy of the pixels. If it turns out to draw from a global generator, it is called for one image at a
    time from then on, with the generators seeded from that image's key, so that batching still changes nothing.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function, self._generators = name, function, set[str]()
        self._takes_draws = "draws" in inspect.signature(function).parameters

    def _call(self, pixels: torch.Tensor, draws: Draws, strength: float) -> torch.Tensor:
        result = self._function(to_float(pixels).clone(), strength, **({"draws": draws} if self._takes_draws else {}))
        if getattr(result, "shape", None) != pixels.shape or not (images := as_tensor(result)).is_floating_point():
            got = (
                f"{result.dtype} of shape {tuple(result.shape)}" if hasattr(result, "shape") else type(result).__name__
            )
            raise InputError(f"{self._name} must return floats in [0, 1] of shape {tuple(pixels.shape)}, not {got}.")
        if images.isnan().any():
            raise InputError(f"{self._name} returned NaN at strength {strength:g}.")
        return to_dtype(images.to(pixels.device, torch.float32, copy=True), pixels.dtype)

    def __call__(self, pixels: torch.Tensor, draws: Draws, strength: float) -> torch.Tensor:
        if not self._generators:
            with rng.preserved(pixels.device):
                result, self._generators = rng.watched(lambda: self._call(pixels, draws, strength), pixels.device)
            if not self._generators:
                return result
        images = []
        with rng.forked(self._generators, pixels.device) as generators:
            for row, chance in enumerate(draws.fork("global").uniform(2).tolist()):
                rng.seed(generators, int(chance[0] * 2**48 + chance[1] * 2**24))
                images.append(self._call(pixels[row : row + 1], draws[row : row + 1], strength))
        return torch.cat(images)
