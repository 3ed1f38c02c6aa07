"""Launches a kernel whose programs each take one block of one sample."""

from typing import Any

import torch
import triton
import triton.language as tl

BLOCK = 2048
"""Values per program: 16 for each thread of four warps."""

OPTIONS = {"enable_fp_fusion": True}
"""For the compiler. Triton warns where this is left to its default, which is to change."""

Fusion = tuple[torch.Tensor, torch.Tensor, int, int, int, int] | None
"""What `store` normalises by: scale, shift, a plane's pixels, copies of a channel, and the two strides."""


@triton.jit
def locate(count: tl.int64, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's sample, and the first of its values among that sample's `count`; both int64."""
    blocks = tl.cdiv(count, BLOCK).to(tl.int32)
    program = tl.program_id(0)
    return (program // blocks).to(tl.int64), (program % blocks).to(tl.int64) * BLOCK


@triton.jit
def locate_planes(count: tl.int64, planes: tl.int32, GROUP: tl.constexpr, BLOCK: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's planes, (GROUP, 1), and its places in each, (1, BLOCK). A last, short group repeats a plane.

    A thread that takes the same place in several planes works out its taps once for all of them.
    """
    group, first = locate(count, BLOCK)
    own = tl.minimum(group * GROUP + tl.arange(0, GROUP), planes - 1)
    return own[:, None], first.to(tl.int32) + tl.arange(0, BLOCK)[None]


@triton.jit
def as_pixels(values: tl.tensor, top: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    """Clamp to [0, top] and convert, rounding if the `kind` is 8-bit."""
    values = tl.minimum(tl.maximum(values, 0.0), top)
    if kind == tl.uint8:
        values += 0.5
    return values.to(kind)


@triton.jit
def store(
    out: tl.tensor, first: tl.tensor, index: tl.tensor, pixels: tl.tensor, mask: tl.tensor, input_format: tl.tensor
) -> None:
    """Store the values at `index` of the sample that starts at `first`: as they are, or as `input_format` says."""
    if input_format is None:
        tl.store(out + first + index, pixels, mask=mask)
    else:
        scale, shift, plane, copies, channel_step, pixel_step = input_format
        own, place = index.to(tl.int32) // plane, index.to(tl.int32) % plane
        for copy in range(copies):  # A grey image fills each of the model's channels.
            gain, bias = tl.load(scale + own + copy, mask=mask), tl.load(shift + own + copy, mask=mask)
            at = (own + copy).to(tl.int64) * channel_step + place.to(tl.int64) * pixel_step
            tl.store(out + first * copies + at, pixels.to(tl.float32) * gain + bias, mask=mask)


@triton.jit
def store_plane(
    out: tl.tensor,
    plane: tl.tensor,
    channels: tl.tensor,
    count: tl.tensor,
    index: tl.tensor,
    values: tl.tensor,
    top: tl.tensor,
    input_format: tl.tensor,
) -> None:
    """Clamp values to [0, top], round them if that is an 8-bit white, and `store` them in one plane of `count`."""
    values = tl.minimum(tl.maximum(values, 0.0), top)
    values = tl.where(top > 1, tl.floor(values + 0.5), values)
    if input_format is None:
        tl.store(out + plane * count + index, values.to(out.dtype.element_ty), mask=index < count)
    else:
        scale, shift, _, copies, channel_step, pixel_step = input_format
        first = out + plane // channels * channels * copies * count + index.to(tl.int64) * pixel_step
        for copy in range(copies):
            channel = plane % channels + copy
            normalised = values * tl.load(scale + channel) + tl.load(shift + channel)
            tl.store(first + channel * channel_step, normalised, mask=index < count)


def start(kernel: Any, arguments: tuple[Any, ...], programs: int) -> None:
    """Run a kernel on the current stream of its first argument's device."""
    with torch.cuda.device_of(arguments[0]):
        kernel[(programs,)](*arguments, **OPTIONS)


def launch(
    kernel: Any, out: torch.Tensor, count: int, *arguments: Any, rows: int | None = None, block: int = BLOCK
) -> None:
    """Run ``kernel(out, count, *arguments, block)`` over `rows` of `count` values, by default those of `out`.

    The grid has one axis, since the others stop at 65,535.
    """
    if out.numel():
        start(kernel, (out, count, *arguments, block), (len(out) if rows is None else rows) * triton.cdiv(count, block))
