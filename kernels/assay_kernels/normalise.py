"""Pixels to a model's input: convert, scale, shift and change the memory layout in one pass."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from assay_kernels import backend

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
"""By a tensor's number of axes."""


class InputFormat(NamedTuple):
    """What a model takes: ``pixels * scale + shift``, with a scale and a shift for each of its channels."""

    scale: torch.Tensor
    shift: torch.Tensor
    channels_last: bool
    dtype: torch.dtype = torch.float32

    def layout(self, pixels: torch.Tensor) -> torch.memory_format:
        return CHANNELS_LAST[pixels.ndim] if self.channels_last else torch.contiguous_format

    def empty(self, shape: Sequence[int]) -> torch.Tensor:
        """The model's input for pixels of this shape."""
        layout = CHANNELS_LAST[len(shape)] if self.channels_last else torch.contiguous_format
        own = shape[0], len(self.scale), *shape[2:]
        return torch.empty(own, dtype=self.dtype, device=self.scale.device, memory_format=layout)


def normalise(pixels: torch.Tensor, input_format: InputFormat | None) -> torch.Tensor:
    """One channel is repeated to match the format's. Without a format, the pixels stay as they are.

    Differentiable. With a format the result is a new tensor, so a model that writes to its input harms nothing.
    """
    if input_format is None:
        return pixels
    scale, shift, channels_last, dtype = input_format
    if channels_last and pixels.ndim == 4 and pixels.is_cpu and len(scale) == 3 and not pixels.requires_grad:
        return backend.bodies("normalise", pixels).interleave(pixels.contiguous(), scale, shift).to(dtype)
    scale, shift = (values.view(-1, *[1] * (pixels.ndim - 2)) for values in (scale, shift))
    if pixels.requires_grad:
        return torch.addcmul(shift, pixels, scale).to(dtype).contiguous(memory_format=input_format.layout(pixels))
    return torch.addcmul(shift, pixels, scale, out=input_format.empty(pixels.shape))


def written(
    body: Callable[..., None],
    like: torch.Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    input_format: InputFormat | None,
) -> torch.Tensor:
    """The pixels of this `shape` and `dtype` that ``body(out)`` writes; with an `input_format`, normalised.

    A Triton body does that as it stores, and is called as ``body(out, fusion)`` for it. On a CPU, where the pixels are
    still in the cache, it is a second pass.
    """
    if input_format and backend.family(like) == "gpu":
        out, plane = input_format.empty(shape), math.prod(shape[2:])
        steps = (1, len(input_format.scale)) if input_format.channels_last else (plane, 1)
        body(out, (input_format.scale, input_format.shift, plane, out.shape[1] // shape[1], *steps))
        return out
    body(out := like.new_empty(shape, dtype=dtype))
    return normalise(out, input_format)


def perturbed(
    body: Callable[..., None], pixels: torch.Tensor, shape: Any, input_format: InputFormat | None, *arguments: Any
) -> torch.Tensor:
    """`written` by ``body(source, out, *arguments)``, which sees the pixels in that `shape`."""
    source = pixels.contiguous().view(shape)

    def run(out: torch.Tensor, *fusion: Any) -> None:
        body(source, out if fusion else out.view(shape), *arguments, *fusion)

    return written(run, pixels, pixels.shape, pixels.dtype, input_format)
