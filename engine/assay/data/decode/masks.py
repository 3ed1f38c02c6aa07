"""Segmentation masks: a class number for each pixel, on the image's own grid."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from assay.core.frames import Frame
from assay.data.headers import Unreadable, opened, turn_upright
from assay.data.paths import is_itk, is_nifti
from assay.data.scans.itk import read_itk
from assay.data.scans.nifti import read_nifti

_DEEP_WHITE = 65535
_JPEG_NOISE = 64
"""How far from black and white JPEG leaves nearly every pixel of a binary mask."""
_MOST_COLOURS = 18
"""Cityscapes' palette, which has black at the end, is the shortest that is longer."""


def is_mask(label: Any) -> bool:
    return isinstance(label, np.ndarray | torch.Tensor) and label.ndim >= 2


def as_mask(values: Any, shape: tuple[int, ...]) -> torch.Tensor:
    """uint8 classes for an image of that `shape`. There may be a channel axis of length 1."""
    values = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
    if values.shape not in (shape, (1, *shape)):
        hint = "; for one-hot masks, pass their argmax" * (values.shape[1:] == shape)
        raise Unreadable(f"its mask has the shape {values.shape} and the image {shape}{hint}")
    if values.dtype not in (np.uint8, bool):
        whole = np.rint(values)
        if whole.max() == _DEEP_WHITE and np.isin(whole, (0, _DEEP_WHITE)).all():
            values = whole = whole / _DEEP_WHITE
        if not (0 <= whole.min() <= whole.max() <= 255 and np.abs(values - whole).max() < 1e-3):
            raise Unreadable("its mask must hold whole class numbers from 0 to 255")
        values = whole
    return torch.from_numpy(values.astype(np.uint8, order="C").reshape(shape))


def _from_palette(image: Image.Image) -> np.ndarray:
    """A palette's indices are the classes, unless an encoder chose them, as it does for quantised pictures."""
    indices, palette = np.asarray(image), np.array(image.getpalette("RGB") or [0, 0, 0], np.uint8).reshape(-1, 3)
    if indices.max() >= len(palette):
        return indices
    used = np.flatnonzero(np.bincount(indices.ravel()))
    if (palette != palette[:, :1]).any():
        is_black = palette[used].max(axis=1) == 0
        if is_black[1:].any() and not is_black[0] and len(used) == len(palette) <= _MOST_COLOURS:
            raise Unreadable("its palette does not begin with black, so its indices may not be the classes")
        return indices
    levels = palette[used, 0]
    if (levels == used).all() or not palette.any():
        return indices
    if np.isin(palette, (0, 255)).all():
        return palette[indices, 0] // 255
    if levels[levels < 255].max(initial=0) < _JPEG_NOISE:
        return palette[indices, 0]
    if (np.diff(levels.astype(int)) > 0).all():
        return indices
    raise Unreadable("its palette is grey, but its levels and its indices are in different orders")


def _without_alpha(values: np.ndarray) -> np.ndarray:
    """One colour painted on a transparent ground is a binary mask. Otherwise what is transparent is background."""
    colours, opaque = values[..., :-1], values[..., -1] > 127
    if opaque.all():
        return colours
    painted = colours[opaque]
    is_class_number = len(painted) and (painted[0] == painted[0, 0]).all() and 0 < painted[0, 0] < _JPEG_NOISE
    if (painted == painted[:1]).all() and not is_class_number:
        return opaque[..., None]
    return colours * opaque[..., None]


def _from_jpeg(image: Image.Image) -> np.ndarray:
    levels = np.asarray(image.convert("L"))
    if np.mean((levels > _JPEG_NOISE) & (levels < 255 - _JPEG_NOISE)) > 0.05 or 0 < levels.max() < 255 - _JPEG_NOISE:
        raise Unreadable("JPEG does not keep class numbers, and it is not black and white; save it as PNG")
    return levels > 127


def _from_picture(image: Image.Image) -> np.ndarray:
    if image.format in ("JPEG", "MPO"):
        return _from_jpeg(image)
    if image.mode == "P":
        return _from_palette(image)
    values = np.atleast_3d(np.asarray(image))
    values = _without_alpha(values) if image.mode in ("LA", "RGBA") else values
    if (values[..., 1:3] != values[..., :1]).any():
        raise Unreadable("it is in colour; save it as class numbers, in grey or with a palette")
    return values[..., 0]


def read_mask(file: Path | bytes) -> tuple[np.ndarray, Frame]:
    """A mask's values, in the frame that its own file gives."""
    if isinstance(file, Path) and (is_nifti(file.name) or is_itk(file.name)):
        raw = read_nifti(file) if is_nifti(file.name) else read_itk(file)
        if len(raw.values) > 1:
            raise Unreadable(f"it has {len(raw.values)} channels or layers; save it as one map of class numbers")
        return raw.values[0], raw.frame
    with opened(file) as image:
        frame = turn_upright(image)
        return _from_picture(image), frame
