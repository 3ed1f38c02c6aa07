"""Pixels to a model's input: convert, scale, shift and change the memory layout in one pass."""

import torch

from assay_kernels.backend import bodies

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
"""By a tensor's number of axes."""


def normalise(pixels: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor, *, channels_last: bool) -> torch.Tensor:
    """float32 ``pixels * scale + shift`` with one scale and shift per channel. One channel is repeated to match them.

    Differentiable. The result is always a new tensor, so a model that writes to its input harms nothing.
    """
    if channels_last and pixels.ndim == 4 and pixels.is_cpu and len(scale) == 3 and not pixels.requires_grad:
        return bodies("normalise", pixels).interleave(pixels.contiguous(), scale, shift)
    per_channel = (-1,) + (1,) * (pixels.ndim - 2)
    scale, shift = scale.view(per_channel), shift.view(per_channel)
    layout = CHANNELS_LAST[pixels.ndim] if channels_last else torch.contiguous_format
    if pixels.requires_grad:
        return torch.addcmul(shift, pixels, scale).contiguous(memory_format=layout)
    shape = (len(pixels), max(pixels.shape[1], len(scale)), *pixels.shape[2:])
    out = torch.empty(shape, dtype=torch.float32, device=pixels.device, memory_format=layout)
    return torch.addcmul(shift, pixels, scale, out=out)
