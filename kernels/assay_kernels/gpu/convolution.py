"""Triton body of `assay_kernels.convolution`."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import as_pixels, launch, locate


@triton.jit(do_not_specialize=["channels", "height", "width", "taps", "reach"])
def _convolve(
    out: tl.tensor,
    count: tl.int64,
    planes: tl.tensor,
    shifts: tl.tensor,
    weights: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    top: tl.float32,
    channels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    taps: tl.int32,
    reach: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    plane, first = locate(count, BLOCK)
    index = first.to(tl.int32) + tl.arange(0, BLOCK)
    y, x = tl.minimum(index // width, height - 1) + reach, index % width + reach
    own = shifts + plane // channels * 2 * taps
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(taps):
        row = tl.load(rows + y + tl.load(own + tap))
        column = tl.load(columns + x + tl.load(own + taps + tap))
        total += tl.load(weights + tap) * tl.load(planes + plane * count + (row * width + column)).to(tl.float32)
    tl.store(out + plane * count + index, as_pixels(total, top, out.dtype.element_ty), mask=index < count)


def convolve(
    planes: torch.Tensor,
    out: torch.Tensor,
    shifts: torch.Tensor,
    weights: torch.Tensor,
    rows: torch.Tensor,
    columns: torch.Tensor,
    top: float,
) -> None:
    sizes = len(planes) // len(shifts), *out.shape[1:], len(weights), (len(rows) - out.shape[1]) // 2
    launch(_convolve, out, out.shape[1:].numel(), planes, shifts, weights, rows, columns, top, *sizes)
