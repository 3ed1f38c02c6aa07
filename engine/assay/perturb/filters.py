"""Spatial operations that several perturbations share."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch

from assay_kernels.convolution import Border, convolve, padded_axis
from assay_kernels.resample import Taps, as_taps


def gaussian(
    images: torch.Tensor, sigma: float | tuple[float, float], cut: float = 4, border: Border = "edge"
) -> torch.Tensor:
    """Blur floats in [0, 1] with a Gaussian cut at `cut` sigmas. `sigma` may be one per axis."""
    sigmas = sigma if isinstance(sigma, tuple) else (sigma, sigma)
    radii = int(cut * sigmas[0] + 0.5), int(cut * sigmas[1] + 0.5)
    return (_with_kernel if images.is_cpu else _with_kornia)(images, sigmas, radii, border)


@lru_cache(64)
def _bell(sigma: float, radius: int, device: torch.device) -> torch.Tensor:
    steps = torch.arange(-radius, radius + 1, dtype=torch.float64, device=device)
    return torch.softmax(-0.5 * (steps / sigma) ** 2, dim=0).float()


def _with_kornia(
    images: torch.Tensor, sigmas: tuple[float, float], radii: tuple[int, int], border: Border
) -> torch.Tensor:
    """Not its gaussian_blur2d, which waits for the device to send it the sigmas."""
    from kornia.filters import filter2d_separable

    down, across = (_bell(*axis, images.device)[None] for axis in zip(sigmas, radii, strict=True))
    return filter2d_separable(padded(images, *radii, border), across, down, padding="valid")


def _with_kernel(
    images: torch.Tensor, sigmas: tuple[float, float], radii: tuple[int, int], border: Border
) -> torch.Tensor:
    """On a CPU, kornia takes several times as long."""
    for axis, (sigma, radius) in enumerate(zip(sigmas, radii, strict=True)):
        if axis and not radius:
            break
        shifts = torch.zeros((len(images), 2, 2 * radius + 1), dtype=torch.int32, device="cpu")
        shifts[:, axis] = torch.arange(-radius, radius + 1, device="cpu")
        images = convolve(images, shifts, _bell(sigma, radius, images.device), radius, border)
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
    return convolve(pixels, shifts, weights, 2 * radius)


@lru_cache(256)
def zoom_taps(size: int, factors: Sequence[float], device: torch.device, gain: float = 1.0) -> Taps:
    """A layer per factor: the axis's middle, enlarged bilinearly with its corners aligned, and cut to `size`."""
    places = []
    for factor in factors:
        crop = math.ceil(size / factor)
        places.append((size - crop) // 2 + np.arange(size) * (crop - 1) / max(1, round(crop * factor) - 1))
    lower, share = np.divmod(places, 1)
    return as_taps(np.stack([lower, lower + 1], 1).clip(0, size - 1), gain * np.stack([1 - share, share], 1), device)


def tile_size(height: int, width: int) -> tuple[int, int]:
    """How much of an image a square texture has to cover. Along a very thin one it repeats, so that it stays small."""
    most = max(512, 4 * math.isqrt(height * width))
    return min(height, most), min(width, most)


def tiled(texture: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """(n, c, height, width) from a texture's corner, repeating it if it is smaller."""
    repeats = -(-height // texture.shape[2]), -(-width // texture.shape[3])
    return (texture if repeats == (1, 1) else texture[..., :height, :width].repeat(1, 1, *repeats))[
        ..., :height, :width
    ]


def padded(images: torch.Tensor, rows: int, columns: int, border: Border) -> torch.Tensor:
    """Pad images of any size on all sides."""
    for axis, margin in ((3, columns), (2, rows)):
        shown = padded_axis(images.shape[axis], margin, border, images.device)
        before, after = shown[:margin], shown[len(shown) - margin :]
        images = torch.cat([images.index_select(axis, before), images, images.index_select(axis, after)], dim=axis)
    return images
