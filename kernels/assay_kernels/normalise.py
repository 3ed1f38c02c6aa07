"""Pixels to a model's input: convert, scale, shift and change the memory layout in one pass."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from assay_kernels import backend

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
"""By a tensor's number of axes."""


class InputFormat(NamedTuple):
    """What a model takes: float32 ``pixels * scale + shift``, with a scale and a shift for each of its channels."""

    scale: torch.Tensor
    shift: torch.Tensor
    channels_last: bool

    def layout(self, pixels: torch.Tensor) -> torch.memory_format:
        return CHANNELS_LAST[pixels.ndim] if self.channels_last else torch.contiguous_format

    def empty(self, pixels: torch.Tensor) -> torch.Tensor:
        shape = len(pixels), len(self.scale), *pixels.shape[2:]
        return torch.empty(shape, dtype=torch.float32, device=pixels.device, memory_format=self.layout(pixels))


def normalise(pixels: torch.Tensor, input_format: InputFormat) -> torch.Tensor:
    """One channel is repeated to match the format's.

    Differentiable. The result is always a new tensor, so a model that writes to its input harms nothing.
    """
    scale, shift, channels_last = input_format
    if channels_last and pixels.ndim == 4 and pixels.is_cpu and len(scale) == 3 and not pixels.requires_grad:
        return backend.bodies("normalise", pixels).interleave(pixels.contiguous(), scale, shift)
    scale, shift = (values.view(-1, *[1] * (pixels.ndim - 2)) for values in (scale, shift))
    if pixels.requires_grad:
        return torch.addcmul(shift, pixels, scale).contiguous(memory_format=input_format.layout(pixels))
    return torch.addcmul(shift, pixels, scale, out=input_format.empty(pixels))


def perturbed(
    body: Callable[..., None], pixels: torch.Tensor, shape: Any, input_format: InputFormat | None, *arguments: Any
) -> torch.Tensor:
    """Run ``body(source, out, *arguments)`` on pixels of that `shape`; with an `input_format`, normalise the result.

    A Triton body does that as it stores. On a CPU, where the pixels are still in the cache, it is a second pass.
    """
    source = pixels.contiguous().view(shape)
    if input_format and backend.family(pixels) == "gpu":
        out, plane = input_format.empty(pixels), pixels.shape[2:].numel()
        steps = (1, len(input_format.scale)) if input_format.channels_last else (plane, 1)
        body(
            source,
            out,
            *arguments,
            (input_format.scale, input_format.shift, plane, out.shape[1] // pixels.shape[1], *steps),
        )
        return out
    body(source, out := torch.empty_like(source), *arguments)
    return normalise(out.view(pixels.shape), input_format) if input_format else out.view(pixels.shape)
