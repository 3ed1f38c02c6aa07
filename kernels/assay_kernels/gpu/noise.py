"""Triton bodies of `assay_kernels.noise`."""

import math

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import Fusion, as_pixels, launch, locate, store
from assay_kernels.gpu.philox import normals, unit, words


@triton.jit(do_not_specialize=["stream"])
def _normal_noise(
    out: tl.tensor,
    count: tl.int64,
    pixels: tl.tensor,
    keys: tl.tensor,
    stream: tl.int64,
    sigma: tl.float32,
    gain: tl.float32,
    top: tl.float32,
    input_format: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    sample, first = locate(count, BLOCK)
    index = first + tl.arange(0, BLOCK)
    value = tl.load(pixels + sample * count + index, mask=index < count).to(tl.float32)
    value += (sigma + gain * value) * normals(first, tl.load(keys + sample), stream, BLOCK)
    store(out, sample * count, index, as_pixels(value, top, pixels.dtype.element_ty), index < count, input_format)


def normal_noise(
    pixels: torch.Tensor,
    out: torch.Tensor,
    keys: torch.Tensor,
    stream: int,
    sigma: float,
    gain: float,
    top: float,
    input_format: Fusion = None,
) -> None:
    launch(_normal_noise, out, pixels.shape[1], pixels, keys, stream, sigma, gain, top, input_format)


@triton.jit(do_not_specialize=["stream", "most"])
def _shot_noise(
    out: tl.tensor,
    count: tl.int64,
    pixels: tl.tensor,
    keys: tl.tensor,
    stream: tl.int64,
    per_level: tl.float32,
    most: tl.int32,
    top: tl.float32,
    input_format: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    sample, first = locate(count, BLOCK)
    index = first + tl.arange(0, BLOCK)
    rate = tl.load(pixels + sample * count + index, mask=index < count, other=0).to(tl.float32) * per_level
    left = unit(words(first, tl.load(keys + sample), stream, BLOCK))
    mass, drawn = tl.exp(-rate), tl.zeros_like(rate)
    for before in range(most):
        left -= mass
        drawn += (left >= 0).to(tl.float32)
        mass *= rate * (1.0 / (before + 1))
    value = as_pixels(drawn / per_level, top, pixels.dtype.element_ty)
    store(out, sample * count, index, value, index < count, input_format)


def shot_noise(
    pixels: torch.Tensor,
    out: torch.Tensor,
    keys: torch.Tensor,
    stream: int,
    counts: float,
    top: float,
    input_format: Fusion = None,
) -> None:
    launch(_shot_noise, out, pixels.shape[1], pixels, keys, stream, counts / top, math.ceil(counts), top, input_format)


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
    input_format: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    sample, first = locate(count, BLOCK)
    index = first + tl.arange(0, BLOCK)
    word = words(first, tl.load(keys + sample), stream, BLOCK)
    hit = (word >> 2).to(tl.int32) < below
    colour = ((word & 1).to(tl.float32) * top).to(pixels.dtype.element_ty)
    for channel in range(channels):
        start, at = sample * channels * count, channel * count + index
        value = tl.load(pixels + start + at, mask=index < count)
        store(out, start, at, tl.where(hit, colour, value), index < count, input_format)


def salt_and_pepper(
    pixels: torch.Tensor,
    out: torch.Tensor,
    keys: torch.Tensor,
    stream: int,
    below: int,
    top: float,
    input_format: Fusion = None,
) -> None:
    launch(_salt_and_pepper, out, pixels.shape[2], pixels, keys, stream, below, top, pixels.shape[1], input_format)
