"""Triton body of `assay_kernels.occlusion`."""

import torch
import triton
import triton.language as tl

from assay_kernels import occlusion as geometry
from assay_kernels.gpu.launch import Fusion, launch, locate, store
from assay_kernels.gpu.philox import philox

ONE = tl.constexpr(geometry.ONE)


@triton.jit
def _draws(counter: tl.constexpr, key: tl.tensor, stream: tl.tensor) -> tuple[tl.tensor, ...]:
    a, b, c, d = philox(tl.full((), counter, tl.int32), key, stream)
    return (a >> 16).to(tl.int64), (b >> 16).to(tl.int64), (c >> 16).to(tl.int64), (d >> 16).to(tl.int64)


@triton.jit
def _within(
    at: tl.tensor, size: tl.tensor, cells: tl.constexpr, cell: int, side: tl.tensor, place: tl.tensor, shift: tl.tensor
) -> tl.tensor:
    """Whether positions along one axis lie under a rectangle that takes `side` of its cell."""
    begin = cell * ONE + place * (ONE - side) // ONE + shift * cells
    first = begin * size // (cells * ONE)
    length = (begin + side) * size // (cells * ONE) - first
    offset = at - (first % size).to(tl.int32)
    return tl.where(offset < 0, offset + size, offset) < length.to(tl.int32)


@triton.jit(do_not_specialize=["stream", "area", "narrow", "wide", "deep", "channels", "depth", "height", "width"])
def _occlusion(
    out: tl.tensor,
    count: tl.int64,
    pixels: tl.tensor,
    keys: tl.tensor,
    stream: tl.int64,
    area: tl.int32,
    narrow: tl.int32,
    wide: tl.int32,
    deep: tl.int32,
    channels: tl.int32,
    depth: tl.int32,
    height: tl.int32,
    width: tl.int32,
    input_format: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    sample, first = locate(count, BLOCK)
    key = tl.load(keys + sample)
    index = first.to(tl.int32) + tl.arange(0, BLOCK)
    x, y, z = index % width, index // width % height, index // width // height
    shift_x, shift_y, shift_z, _ = _draws(4, key, stream)
    covered = index < 0
    for cell in tl.static_range(4):
        aspect, place_x, place_y, place_z = _draws(cell, key, stream)
        across = narrow + aspect * (wide - narrow) // ONE
        down = tl.minimum(area.to(tl.int64) * ONE // across, ONE)
        covered |= (
            _within(x, width, 2, cell % 2, across, place_x, shift_x)
            & _within(y, height, 2, cell // 2, down, place_y, shift_y)
            & _within(z, depth, 1, 0, deep, place_z, shift_z)
        )
    for channel in range(channels):
        start, at = sample * channels * count, channel * count + index
        value = tl.load(pixels + start + at, mask=index < count)
        store(out, start, at, tl.where(covered, 0, value), index < count, input_format)


def occlusion(
    pixels: torch.Tensor,
    out: torch.Tensor,
    keys: torch.Tensor,
    stream: int,
    area: int,
    narrow: int,
    wide: int,
    deep: int,
    input_format: Fusion = None,
) -> None:
    sizes = area, narrow, wide, deep, *pixels.shape[1:]
    launch(_occlusion, out, pixels.shape[2:].numel(), pixels, keys, stream, *sizes, input_format)
