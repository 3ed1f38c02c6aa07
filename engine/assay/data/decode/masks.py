"""Segmentation masks as tensors, on their image's own grid."""

from typing import Any

import numpy as np
import torch

from assay.data.decode.mask_files import class_numbers
from assay.data.headers import Unreadable


def is_mask(label: Any) -> bool:
    return isinstance(label, np.ndarray | torch.Tensor) and label.ndim >= 2


def mask_values(mask: Any) -> np.ndarray:
    return class_numbers(mask.detach().cpu().numpy() if isinstance(mask, torch.Tensor) else np.asarray(mask))


def as_mask(mask: Any, shape: tuple[int, ...]) -> torch.Tensor:
    """Class numbers for an image of that `shape`; or a channel for each structure, if there are several."""
    values = mask_values(mask)
    if shape not in (values.shape, values.shape[1:]):
        raise Unreadable(f"its mask has the shape {values.shape} and the image {shape}")
    return torch.from_numpy(np.require(values[0] if values.shape == (1, *shape) else values, None, ["C", "W"]))
