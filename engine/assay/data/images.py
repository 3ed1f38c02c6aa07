"""Decoding, resizing and cropping single images with Pillow, and resizing tensors to match."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from assay.data.headers import MAX_PIXELS, Unreadable, opened
from assay.errors import InputError
from assay.pixels import to_dtype, to_float
from assay.preprocessing import Preprocessing

GREY_MODES = ("1", "L", "LA")
_LUMA = (0.299, 0.587, 0.114)


def read_image(path: str | Path, preprocessing: Preprocessing) -> torch.Tensor:
    """A file's pixels, turned upright by its EXIF orientation."""
    with opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return from_pillow(image, preprocessing)


def from_pillow(image: Image.Image, preprocessing: Preprocessing) -> torch.Tensor:
    """(channels, height, width) pixels. Grey stays one channel, so that its noise is grey too."""
    if image.mode.startswith(("I", "F")):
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
    image = image.resize(resized[::-1], Image.Resampling[preprocessing.interpolation.upper()])
    image = image.crop((left, top, left + width, top + height))
    planes = np.stack([np.asarray(band) for band in image.split()])
    return torch.from_numpy(planes.clip(0, 1) if image.mode == "F" else planes)


def fit(pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """Bring a batch of tensors to the model's size and channels. One of that size already is taken as prepared."""
    if pixels.shape[1] == 3 and preprocessing.channels == 1:
        luma = torch.einsum("nc...,c->n...", to_float(pixels), torch.tensor(_LUMA, device=pixels.device))
        pixels = to_dtype(luma.unsqueeze(1), pixels.dtype)
    if preprocessing.size in (None, pixels.shape[2:]):
        return pixels
    if pixels.ndim != 4 or preprocessing.interpolation == "lanczos":
        raise InputError(f"Resize these tensors to the model's size, {preprocessing.size}, before passing them.")
    resized, (top, left), (height, width) = preprocessing.geometry(*pixels.shape[2:])
    smooth = preprocessing.interpolation != "nearest"
    mode = preprocessing.interpolation if smooth else "nearest-exact"
    values = torch.nn.functional.interpolate(to_float(pixels), resized, mode=mode, antialias=smooth)
    return to_dtype(values[..., top : top + height, left : left + width], pixels.dtype).contiguous()
