"""Triton bodies of `assay_kernels.noise`."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import launch, locate
from assay_kernels.gpu.philox import normals, words


@triton.jit(do_not_specialize=["stream"])
def _gaussian_noise(
    out: tl.tensor,
    count: tl.int64,
    pixels: tl.tensor,
    keys: tl.tensor,
    stream: tl.int64,
    sigma: tl.float32,
    top: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    sample, first = locate(count, BLOCK)
    index = first + tl.arange(0, BLOCK)
    value = tl.load(pixels + sample * count + index, mask=index < count).to(tl.float32)
    value += sigma * normals(first, tl.load(keys + sample), stream, BLOCK)
    value = tl.minimum(tl.maximum(value, 0.0), top)
    if out.dtype.element_ty == tl.uint8:
        value += 0.5
    tl.store(out + sample * count + index, value.to(out.dtype.element_ty), mask=index < count)


def gaussian_noise(
    pixels: torch.Tensor, out: torch.Tensor, keys: torch.Tensor, stream: int, sigma: float, top: float
) -> None:
    launch(_gaussian_noise, out, out.shape[1], pixels, keys, stream, sigma, top)


@triton.jit(do_not_specialize=["stream", "below", "channels"])
def _salt_and_pepper(
    out: tl.tensor,
    count: tl.int64,
    pixels: tl.tensor,
    keys: tl.tensor,
    stream: tl.int64,
    below: tl.int32,
    top: tl.float32,
    channels: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    sample, first = locate(count, BLOCK)
    index = first + tl.arange(0, BLOCK)
    word = words(first, tl.load(keys + sample), stream, BLOCK)
    hit = (word >> 2).to(tl.int32) < below
    colour = ((word & 1).to(tl.float32) * top).to(out.dtype.element_ty)
    for channel in range(channels):
        offset = (sample * channels + channel) * count + index
        value = tl.load(pixels + offset, mask=index < count)
        tl.store(out + offset, tl.where(hit, colour, value), mask=index < count)


def salt_and_pepper(
    pixels: torch.Tensor, out: torch.Tensor, keys: torch.Tensor, stream: int, below: int, top: float
) -> None:
    launch(_salt_and_pepper, out, out.shape[2], pixels, keys, stream, below, top, out.shape[1])
