"""Triton body of `assay_kernels.shifted_sum`."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import launch, locate, store_pixels


@triton.jit(do_not_specialize=["channels", "height", "width", "taps"])
def _shifted_sum(
    out: tl.tensor,
    count: tl.int64,
    planes: tl.tensor,
    shifts: tl.tensor,
    weights: tl.tensor,
    top: tl.float32,
    channels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    taps: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    plane, first = locate(count, BLOCK)
    index = first.to(tl.int32) + tl.arange(0, BLOCK)
    y, x = index // width, index % width
    own = shifts + plane // channels * 2 * taps
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(taps):
        row = tl.minimum(tl.maximum(y + tl.load(own + tap), 0), height - 1)
        column = tl.minimum(tl.maximum(x + tl.load(own + taps + tap), 0), width - 1)
        total += tl.load(weights + tap) * tl.load(planes + plane * count + (row * width + column)).to(tl.float32)
    store_pixels(out + plane * count + index, total, top, index < count)


def shifted_sum(
    planes: torch.Tensor, out: torch.Tensor, shifts: torch.Tensor, weights: torch.Tensor, channels: int, top: float
) -> None:
    launch(
        _shifted_sum, out, out.shape[1:].numel(), planes, shifts, weights, top, channels, *out.shape[1:], len(weights)
    )
