"""Users' own perturbations."""

import inspect
import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from assay.core.errors import InputError
from assay.core.pixels import as_tensor, to_dtype, to_float
from assay.core.rng import own_generators, seed_generators
from assay.perturb.draws import Draws


def _random_state(device: torch.device) -> tuple[Any, ...]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return random.getstate(), pickle.dumps(np.random.get_state()), [state.numpy().tobytes() for state in states]


class UserFunction:
    """Holds a user's function to the rules that the built-in perturbations keep.

    It gets a float copy of the pixels. If it turns out to draw from a global generator, it is called for one image at a
    time from then on, with the generators seeded from that image's key, so that batching still changes nothing.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function, self._uses_globals = name, function, False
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
        with own_generators(pixels.device):
            if not self._uses_globals:
                before = _random_state(pixels.device)
                result = self._call(pixels, draws, strength)
                if _random_state(pixels.device) == before:
                    return result
                self._uses_globals = True
            images = []
            for row, chance in enumerate(draws.fork("global").uniform(2).tolist()):
                seed_generators(int(chance[0] * 2**48 + chance[1] * 2**24), pixels.device)
                images.append(self._call(pixels[row : row + 1], draws[row : row + 1], strength))
            return torch.cat(images)
