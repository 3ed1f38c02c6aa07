"""`Engine.perturb`: perturbing a tensor of images, without a model."""

from typing import Any

import numpy as np
import torch

from assay.core.calibration import Calibration
from assay.core.errors import InputError, check_choice
from assay.core.hashing import key_of
from assay.core.pixels import as_pixels, as_tensor, send
from assay.data.scans.windows import Scaling
from assay.perturb.base import Distortion, Perturbation
from assay.perturb.draws import Draws
from assay.runner.catalogue import known
from assay.runner.settings import Settings


def _keys(keys: Any, count: int, device: torch.device) -> torch.Tensor:
    if keys is None:
        return torch.arange(count, device=device)
    if not isinstance(keys, torch.Tensor):
        given = [keys] if isinstance(keys, str | int) else keys
        if wrong := [key for key in given if not isinstance(key, str | int | np.integer)]:
            raise InputError(f"keys must be whole numbers, or paths as text; not {wrong[0]!r}.")
        numbers = [key_of(key) if isinstance(key, str) else int(key) for key in given]
        keys = torch.from_numpy(np.array([number % 2**64 for number in numbers], np.uint64).view(np.int64))
    if keys.shape != (count,) or keys.is_floating_point():
        raise InputError(f"{count} images need {count} whole-number keys, not {tuple(keys.shape)} of {keys.dtype}.")
    return send(keys.long(), device)


def without_model(distortion: Distortion) -> Perturbation:
    if not isinstance(distortion, Perturbation):
        raise InputError(f"{distortion.name} is an attack, which needs a model. Use it in a sweep.")
    return distortion


def perturb_images(
    images: Any,
    name: str,
    severity: int | None,
    strength: float | None,
    keys: Any,
    scaling: Scaling,
    settings: Settings,
) -> torch.Tensor:
    check_choice("perturbation", name, entries := known(settings.frost_textures))
    perturbation = without_model(entries[name])
    if (severity is None) == (strength is None):
        raise InputError(f"Give {name} either a severity (1 to {len(perturbation.severities)}) or a strength.")
    amount = perturbation.at(severity) if strength is None else perturbation.checked(strength)
    given = as_tensor(images)
    stack = given.unsqueeze(0) if given.ndim == 3 else given
    if scaling.window and given.dtype != torch.uint8 and len(stack):
        pieces, scans, _ = zip(*scaling.of_tensors(stack), strict=True)
        pixels = torch.stack(pieces).to(given.device)
        given = pixels[0] if given.ndim == 3 else pixels
    else:
        pixels = as_pixels(stack)
        scans = (scaling.as_made(tuple(stack.shape[2:])),) * len(stack)
    draws = Draws.of(settings.seed, name, _keys(keys, len(pixels), pixels.device))
    with torch.autocast("cuda" if pixels.is_cuda else "cpu", enabled=False):
        result = perturbation(pixels, amount, draws, Calibration(pixels, scans))
    result = result.mul(65535).round_() if given.dtype == torch.uint16 else result
    return result.to(given.dtype).reshape(given.shape)
