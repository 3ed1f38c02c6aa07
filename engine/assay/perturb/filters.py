"""Spatial operations that several perturbations share."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
import torch

from assay_kernels.resample import Taps
from assay_kernels.shifted_sum import shifted_sum

Mirror = Literal["symmetric", "reflect"]
"""The first repeats the edge pixel; the second does not."""


def gaussian(images: torch.Tensor, sigma: float | tuple[float, float], cut: float = 4) -> torch.Tensor:
    """Blur floats in [0, 1] with a Gaussian cut at `cut` sigmas, repeating the edge. `sigma` may be one per axis."""
    sigmas = sigma if isinstance(sigma, tuple) else (sigma, sigma)
    radii = int(cut * sigmas[0] + 0.5), int(cut * sigmas[1] + 0.5)
    return (_with_kernel if images.is_cpu else _with_kornia)(images, sigmas, radii)


def _with_kornia(images: torch.Tensor, sigmas: tuple[float, float], radii: tuple[int, int]) -> torch.Tensor:
    from kornia.filters import gaussian_blur2d

    return gaussian_blur2d(images, (2 * radii[0] + 1, 2 * radii[1] + 1), sigmas, "replicate")


def _with_kernel(images: torch.Tensor, sigmas: tuple[float, float], radii: tuple[int, int]) -> torch.Tensor:
    """On a CPU, kornia takes several times as long."""
    for axis, (sigma, radius) in enumerate(zip(sigmas, radii, strict=True)):
        shifts = torch.zeros((len(images), 2, 2 * radius + 1), dtype=torch.int32, device="cpu")
        shifts[:, axis] = steps = torch.arange(-radius, radius + 1, device="cpu")
        images = shifted_sum(images, shifts, torch.softmax(-0.5 * (steps.double() / sigma) ** 2, dim=0).float())
    return images


def filtered_normal(
    noise: torch.Tensor, mean: float, spread: float, average: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """A normal field after an averaging filter. Filters clamp to [0, 1], so `noise` goes through scaled into it."""
    return average(noise.div_(16).add_(0.5)).sub_(0.5).mul_(16 * spread).add_(mean)


def streak(pixels: torch.Tensor, radius: int, sigma: float, degrees: torch.Tensor) -> torch.Tensor:
    """Smear each image along its own angle, with 2 radius + 1 taps that fade as one side of a Gaussian."""
    steps = torch.arange(2 * radius + 1, device=pixels.device)
    weights = torch.softmax(-(steps**2) / (2 * sigma**2), dim=0)
    angle = degrees.double().deg2rad()
    shifts = (torch.stack([angle.sin(), angle.cos()], dim=1).unsqueeze(2) * steps - 0.5).ceil().int()
    return shifted_sum(pixels, shifts, weights)


def as_taps(index: np.ndarray, weight: np.ndarray, device: torch.device) -> Taps:
    index, weight = np.broadcast_arrays(index, weight)
    return Taps(
        *(
            torch.from_numpy(np.array(a, kind, order="C")).to(device)
            for a, kind in ((index, np.int32), (weight, np.float32))
        )
    )


@lru_cache(256)
def zoom_taps(size: int, factors: Sequence[float], device: torch.device, gain: float = 1.0) -> Taps:
    """A layer per factor: the axis's middle, enlarged bilinearly with its corners aligned, and cut to `size`."""
    places = []
    for factor in factors:
        crop = math.ceil(size / factor)
        places.append((size - crop) // 2 + np.arange(size) * (crop - 1) / max(1, round(crop * factor) - 1))
    lower, share = np.divmod(places, 1)
    return as_taps(np.stack([lower, lower + 1], 1).clip(0, size - 1), gain * np.stack([1 - share, share], 1), device)


@lru_cache(256)
def _margins(size: int, margin: int, device: torch.device, mode: Mirror) -> tuple[torch.Tensor, torch.Tensor]:
    indices = torch.from_numpy(np.pad(np.arange(size), margin, mode)).to(device)
    return indices[:margin], indices[margin + size :]


def mirrored(images: torch.Tensor, rows: int, columns: int, mode: Mirror) -> torch.Tensor:
    """Pad images of any size on all sides."""
    for axis, margin in ((3, columns), (2, rows)):
        before, after = _margins(images.shape[axis], margin, images.device, mode)
        images = torch.cat([images.index_select(axis, before), images, images.index_select(axis, after)], dim=axis)
    return images
