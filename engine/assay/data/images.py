"""Decoding, resizing and cropping single images with Pillow, and resizing tensors to match."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from assay.data.headers import MAX_PIXELS, Unreadable, opened, turn_upright
from assay.errors import InputError
from assay.pixels import to_dtype, to_float
from assay.preprocessing import Preprocessing, region

GREY_MODES = ("1", "L", "LA")
_SMOOTH = {"bilinear": "bilinear", "bicubic": "bicubic"}
_LUMA = (0.299, 0.587, 0.114)


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def read_image(path: str | Path, preprocessing: Preprocessing) -> torch.Tensor:
    """A file's pixels, turned upright by its EXIF orientation."""
    with opened(path) as image:
        turn_upright(image)
        return from_pillow(image, preprocessing)


def from_pillow(image: Image.Image, preprocessing: Preprocessing) -> torch.Tensor:
    """(channels, height, width) pixels. Grey stays one channel, so that its noise is grey too."""
    if is_deep(image):
        levels = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
        if not 0 <= levels.min() <= levels.max() <= 1:
            raise Unreadable(f"its values lie outside {'[0, 1]' if image.mode == 'F' else '0 to 65535'}")
        image = Image.fromarray(levels)
    else:
        mode = "L" if image.mode in GREY_MODES or preprocessing.channels == 1 else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    resized, (top, left), (height, width) = preprocessing.geometry(image.height, image.width)
    if resized[0] * resized[1] > MAX_PIXELS:
        raise Unreadable(f"resized to {resized[1]} x {resized[0]}, it is over the limit of {MAX_PIXELS:,} pixels")
    if image.size != resized[::-1]:
        image = image.resize((resized[1], resized[0]), Image.Resampling[preprocessing.interpolation.upper()])
    if (height, width) != resized:
        image = image.crop((left, top, left + width, top + height))
    if image.mode == "RGB":
        joined = bytearray().join([image.tobytes("raw", band) for band in "RGB"])
        return torch.from_numpy(np.frombuffer(joined, np.uint8).reshape(3, height, width))
    planes = np.array(image)[None]
    return torch.from_numpy(planes.clip(0, 1) if image.mode == "F" else planes)


def resized(pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """Bring a batch of images or volumes to the model's size and channels."""
    if pixels.shape[1] == 3 and preprocessing.channels == 1:
        luma = torch.einsum("nc...,c->n...", to_float(pixels), torch.tensor(_LUMA, device=pixels.device))
        pixels = to_dtype(luma.unsqueeze(1), pixels.dtype)
    if preprocessing.size is None:
        return pixels
    scaled, corner, size = preprocessing.geometry(*pixels.shape[2:])
    if scaled == size == pixels.shape[2:]:
        return pixels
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
