"""Segmentation masks: a class number for each pixel, on the image's own grid."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from assay.data.headers import Unreadable, opened, turn_upright
from assay.data.paths import is_nifti
from assay.data.scans.nifti import read_nifti
from assay.data.scans.raw import STORED, Raw, oriented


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
        if not (0 <= whole.min() <= whole.max() <= 255 and np.abs(values - whole).max() < 1e-3):
            raise Unreadable("its mask must hold whole class numbers from 0 to 255")
        values = whole
    return torch.from_numpy(values.astype(np.uint8, order="C").reshape(shape))


def _from_picture(path: Path) -> np.ndarray:
    """A palette's indices are the classes, so nothing is converted."""
    with opened(path) as image:
        turn_upright(image)
        values = np.asarray(image)
    if values.ndim == 3 and values.shape[2] >= 3 and (values[..., 1:3] != values[..., :1]).any():
        raise Unreadable("it is in colour; save it as class numbers, in grey or with a palette")
    return values[..., 0] if values.ndim == 3 else values


def _lie_together(mask: Raw, image: Raw) -> bool:
    if mask.affine is None or image.affine is None:
        return mask.affine is image.affine
    corners = np.array([[0, 0, 0, 1], *np.column_stack([np.diag(image.values.shape[1:]), np.ones(3)])]).T
    return bool(np.abs(np.linalg.solve(image.affine, mask.affine @ corners) - corners).max() < 0.5)


def read_mask(path: Path, shape: tuple[int, ...], image: Raw | None, orientation: str) -> torch.Tensor:
    """The mask of an image of that `shape`. A volume's is turned as the `image` was, and must lie where it does."""
    try:
        if not is_nifti(path.name):
            values = _from_picture(path)
        else:
            mask = oriented(read_nifti(path), orientation)
            values = mask.values
            if image and orientation != STORED and values.shape[1:] == shape and not _lie_together(mask, image):
                raise Unreadable("its header places it elsewhere; if the arrays do match, use --orientation stored")
    except Unreadable as error:
        raise Unreadable(f"its mask, {path.name}: {error}") from error
    return as_mask(values, shape)
