"""The one pixel format: channel-first, uint8 or float32 in [0, 1], not normalised."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from assay.core.errors import InputError
from assay_kernels.cpu.bounds import within_unit

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
"""Mean and standard deviation, per channel or one for all."""

_SLACK = 1e-4
"""How far rounding may carry a float pixel outside [0, 1]."""


def to_float(pixels: torch.Tensor) -> torch.Tensor:
    """The pixels as float32 in [0, 1]. Float input is returned as it is, without a copy."""
    return pixels.float().div_(255) if pixels.dtype == torch.uint8 else pixels


def to_dtype(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Clamp floats to [0, 1] and give them a pixel dtype, rounding to 8 bits. Overwrites `values`."""
    if dtype == torch.uint8:
        return values.mul_(255).clamp_(0, 255).round_().to(dtype)
    return values.clamp_(0, 1)


def luma(images: torch.Tensor) -> torch.Tensor:
    """(n, 1, ...) brightness: Rec. 601 for three channels, else their mean."""
    if images.shape[1] != 3:
        return images.mean(dim=1, keepdim=True)
    red, green, blue = images.split(1, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to `device`; to a GPU through pinned memory, so that the host does not wait for its queue."""
    if tensor.is_cpu and device.type == "cuda":
        whole = tensor.contiguous() if 0 in tensor.stride() else tensor  # An expanded tensor cannot be pinned.
        return whole.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def as_tensor(images: Any) -> torch.Tensor:
    if isinstance(images, np.ndarray) and images.dtype.kind in "buif":
        return torch.from_numpy(np.require(images, images.dtype.newbyteorder("="), ["C", "W"]))
    if not isinstance(images, torch.Tensor):
        raise InputError(f"Images must be a tensor or a numeric array, not {type(images).__name__}.")
    return images.detach().as_subclass(torch.Tensor)


def check_layout(shape: Sequence[int]) -> None:
    """Refuse what is not a batch of channel-first images or volumes."""
    if len(shape) not in (4, 5) or 0 in shape[1:]:
        raise InputError(
            f"Images must have the shape (n, channels, height, width), not {tuple(shape)}. "
            "Grey images need a channel axis of length 1."
        )
    if len(shape) == 4 and shape[3] in (1, 3) and min(shape[1:3]) > 4:
        raise InputError(
            f"Images of shape {tuple(shape)} look channel-last. Assay takes (n, channels, height, width): "
            "use images.permute(0, 3, 1, 2)."
        )


def as_pixels(images: Any, normalised: Normalisation | None = None, *, is_data: bool = True) -> torch.Tensor:
    """Check a user's batch and bring it to the pixel format, undoing `normalised`. The input is never written to."""
    batch = as_tensor(images)
    check_layout(batch.shape)
    if not batch.is_floating_point():
        if normalised:
            raise InputError(f"The data's mean and std describe normalised floats, but its images are {batch.dtype}.")
        if batch.dtype == torch.uint16:
            return batch.float().div_(65535)
        if batch.dtype != torch.uint8:
            raise InputError(f"Images must be uint8, uint16 or floats in [0, 1], not {batch.dtype}.")
        return batch
    slack = max(_SLACK, 2 * torch.finfo(batch.dtype).eps)
    batch = batch.float()
    if normalised:
        if len(normalised[0]) not in (1, batch.shape[1]):
            raise InputError(f"The data's mean has {len(normalised[0])} channels, its images {batch.shape[1]}.")
        mean, std = (batch.new_tensor(values).view(-1, *[1] * (batch.ndim - 2)) for values in normalised)
        batch = batch * std + mean
    if batch.is_cpu and batch.is_contiguous() and within_unit(batch.numpy()):
        return batch
    low, high = torch.stack(torch.aminmax(batch)).tolist() if len(batch) else (0, 1)
    if not -slack <= low <= high <= 1 + slack:
        raise InputError(_out_of_range(low, high, undone=normalised is not None, is_data=is_data))
    return batch if low >= 0 and high <= 1 else batch.clamp(0, 1)


def _out_of_range(low: float, high: float, *, undone: bool, is_data: bool) -> str:
    if not np.isfinite([low, high]).all():
        return "The images hold NaN or infinite values."
    span = f"span [{low:.3g}, {high:.3g}], not [0, 1]"
    if undone:
        return (
            f"With the data's mean and std undone, the images {span}. Give the values that they were normalised with."
        )
    if low >= 0 and high > 16:
        return f"The float images {span}. If they are 8-bit levels, divide by 255 or pass them as uint8."
    if not is_data:
        return f"The float images {span}."
    return (
        f"The float images {span}, so they look already normalised. Pass them as they were before that, "
        "or say how they were normalised: assay.Data(data, mean=..., std=...)."
    )
