"""Spatial operations that several perturbations share."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch

from assay.core.pixels import to_float
from assay_kernels.blend import blend
from assay_kernels.convolution import Border, convolve, padded_axis
from assay_kernels.normalise import InputFormat
from assay_kernels.resample import Taps, as_taps

_NARROW = 8
"""Up to this radius a GPU, too, is quicker with the kernel than with kornia, which pads in passes of its own."""


def gaussian(
    images: torch.Tensor,
    sigma: float | tuple[float, float],
    cut: float = 4,
    border: Border = "edge",
    *,
    dtype: torch.dtype = torch.float32,
    input_format: InputFormat | None = None,
) -> torch.Tensor:
    """Blur pixels with a Gaussian cut at `cut` sigmas, into pixels of `dtype`. `sigma` may be one per axis."""
    sigmas = sigma if isinstance(sigma, tuple) else (sigma, sigma)
    radii = int(cut * sigmas[0] + 0.5), int(cut * sigmas[1] + 0.5)
    if not images.is_cpu and max(radii) > _NARROW:
        blurred = _with_kornia(to_float(images), sigmas, radii, border)
        return blend(blurred.new_empty(blurred.shape, dtype=dtype), [blurred], input_format=input_format)
    down, across = (_line(axis, sigmas[axis], radii[axis], images.device) for axis in (0, 1))
    if radii[1]:
        images = convolve(images, *down, radii[0], border, dtype=torch.float32)
    last = across if radii[1] else down
    return convolve(images, *last, radii[1] or radii[0], border, dtype=dtype, input_format=input_format)


@lru_cache(64)
def _line(axis: int, sigma: float, radius: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The shifts and weights of a Gaussian along one axis."""
    shifts = torch.zeros((1, 2, 2 * radius + 1), dtype=torch.int32, device=device)
    shifts[:, axis] = torch.arange(-radius, radius + 1, device=device)
    return shifts, _bell(sigma, radius, device)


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


@lru_cache(32)
def _fading(radius: int, sigma: float, device: torch.device) -> torch.Tensor:
    return torch.softmax(-(torch.arange(2 * radius + 1, device=device) ** 2) / (2 * sigma**2), dim=0)


def streaks(degrees: torch.Tensor, most_radius: int) -> Callable[..., torch.Tensor]:
    """A function that smears each image along its own angle, with 2 radius + 1 taps that fade as half a Gaussian."""
    angle, steps = degrees.double().deg2rad_(), torch.arange(2 * most_radius + 1, device=degrees.device)
    shifts = (torch.stack([angle.sin(), angle.cos()], dim=1).unsqueeze(2) * steps).sub_(0.5).ceil_().int()

    def smeared(pixels: torch.Tensor, radius: int, sigma: float, input_format: InputFormat | None) -> torch.Tensor:
        weights = _fading(radius, sigma, pixels.device)
        return convolve(pixels, shifts[..., : len(weights)], weights, 2 * radius, input_format=input_format)

    return smeared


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
