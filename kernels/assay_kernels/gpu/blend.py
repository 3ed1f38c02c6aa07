"""Triton body of `assay_kernels.blend`."""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import Fusion, launch, locate, store_plane


@triton.jit
def _factor(view: tl.tensor, sample: tl.tensor, channel: tl.tensor, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    values, sample_step, channel_step, row_step, column_step = view
    plane = values + sample * sample_step + channel * channel_step
    return tl.load(plane + (y * row_step + x * column_step)).to(tl.float32)


@triton.jit(do_not_specialize=["channels", "width"])
def _blend(
    out: tl.tensor,
    count: tl.int64,
    products: tl.tensor,
    top: tl.float32,
    channels: tl.int32,
    width: tl.int32,
    input_format: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    plane, first = locate(count, BLOCK)
    index = first.to(tl.int32) + tl.arange(0, BLOCK)
    inside = tl.minimum(index, count - 1).to(tl.int32)
    sample, channel, y, x = plane // channels, plane % channels, inside // width, inside % width
    total = tl.zeros((BLOCK,), tl.float32)
    for term in tl.static_range(len(products)):
        product = products[term][0] * _factor(products[term][1], sample, channel, y, x)
        if len(products[term]) == 3:
            product *= _factor(products[term][2], sample, channel, y, x)
        total += product
    store_plane(out, plane, channels, count, index, total, top, input_format)


def blend(
    out: torch.Tensor,
    shape: torch.Size,
    products: Sequence[tuple[float, Sequence[torch.Tensor]]],
    top: float,
    input_format: Fusion = None,
) -> None:
    def view(tensor: torch.Tensor) -> tuple[torch.Tensor | int, ...]:
        """With four axes and their steps, which are 0 where it is broadcast. A volume's slices follow one another."""
        planes = tensor.expand(shape).flatten(2, -2)
        return planes, *planes.stride()

    views = tuple((float(number), *map(view, tensors)) for number, tensors in products)
    rows = shape[0] * shape[1]
    launch(_blend, out, math.prod(shape[2:]), views, top, shape[1], shape[-1], input_format, rows=rows, block=1024)
