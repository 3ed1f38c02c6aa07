"""Resizing and cropping single pictures as Pillow does, and resizing tensors to match."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from assay.core.errors import InputError
from assay.core.pixels import luma, to_dtype, to_float
from assay.core.preprocessing import Preprocessing, Size, region
from assay.data.headers import MAX_PIXELS, Unreadable, opened, turn_upright
from assay_kernels.resample import resample
from assay_kernels.resize import filter_taps, resize

GREY_MODES = ("1", "L", "LA")
_SMOOTH = {"bilinear": "bilinear", "bicubic": "bicubic"}


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def read_image(path: str | Path, preprocessing: Preprocessing) -> torch.Tensor:
    """A file's pixels, turned upright by its EXIF orientation."""
    with opened(path) as image:
        turn_upright(image)
        return torch.from_numpy(from_pillow(image, preprocessing))


@lru_cache(1024)
def _geometry(height: int, width: int, preprocessing: Preprocessing) -> tuple[Size, Size, Size]:
    scaled, corner, size = preprocessing.geometry(height, width)
    if scaled[0] * scaled[1] > MAX_PIXELS:
        raise Unreadable(f"resized to {scaled[1]} x {scaled[0]}, it is over the limit of {MAX_PIXELS:,} pixels")
    return scaled, corner, size


def from_levels(pictures: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """(n, c, h, w) pixels from 8-bit (n, h, w, c) pictures. Grey stays one channel, so that its noise is grey too."""
    count, height, width, channels = pictures.shape
    if channels == 3 and preprocessing.channels == 1:
        grey = Image.fromarray(pictures.reshape(-1, width, 3)).convert("L")
        pictures = np.asarray(grey).reshape(count, height, width, 1)
    return resize(
        pictures, *_geometry(height, width, preprocessing), preprocessing.interpolation, preprocessing.as_torch
    )


def from_pillow(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """(c, h, w) pixels: 8-bit, or floats for a deeper image."""
    if not is_deep(image):
        mode = "L" if image.mode in GREY_MODES or preprocessing.channels == 1 else "RGB"
        picture = np.asarray(image if image.mode == mode else image.convert(mode))
        return from_levels(np.atleast_3d(picture)[None], preprocessing)[0]
    levels = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
    if not 0 <= levels.min() <= levels.max() <= 1:
        span = "[0, 1]" if image.mode == "F" else "0 to 65535"
        raise Unreadable(f"its values lie outside {span}; say which are black and white with --window")
    geometry = _geometry(image.height, image.width, preprocessing)
    return _filtered(torch.from_numpy(levels[None, None]), geometry, preprocessing).numpy()[0]


def _filtered(values: torch.Tensor, geometry: tuple[Size, Size, Size], preprocessing: Preprocessing) -> torch.Tensor:
    axes = zip(values.shape[2:], *geometry, strict=True)
    return resample(values, *(filter_taps(*axis, preprocessing.interpolation, values.device) for axis in axes))


def resized(pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """Bring a batch of images or volumes to the model's size and channels."""
    if pixels.shape[1] == 3 and preprocessing.channels == 1:
        pixels = to_dtype(luma(to_float(pixels)), pixels.dtype)
    if preprocessing.size is None:
        return pixels
    scaled, corner, size = preprocessing.geometry(*pixels.shape[2:])
    if scaled == size == pixels.shape[2:]:
        return pixels
    if pixels.ndim == 4 and pixels.dtype == torch.float32 and preprocessing.interpolation != "nearest":
        return _filtered(pixels, (scaled, corner, size), preprocessing)
    modes = {"nearest": "nearest-exact"} | ({"bilinear": "trilinear"} if pixels.ndim == 5 else _SMOOTH)
    if (mode := modes.get(preprocessing.interpolation)) is None:
        raise InputError(f"These images can be resized by {' or '.join(modes)}, not by {preprocessing.interpolation}.")
    values = torch.nn.functional.interpolate(to_float(pixels), scaled, mode=mode, antialias=mode in _SMOOTH)
    return to_dtype(values[region(corner, size)], pixels.dtype).contiguous()


def fit(pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """`resized` for a user's tensors: those of the model's size already are taken as prepared."""
    return resized(
        pixels, replace(preprocessing, resize=None) if preprocessing.size == pixels.shape[2:] else preprocessing
    )
