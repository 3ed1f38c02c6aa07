"""Triton body of `assay_kernels.projection`."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import launch, locate


@triton.jit(do_not_specialize=["terms", "length", "width"])
def _project_lines(
    out: tl.tensor,
    count: tl.int64,
    lines: tl.tensor,
    start: tl.tensor,
    step: tl.tensor,
    terms: tl.int32,
    length: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    image, first = locate(count, BLOCK)
    index = first.to(tl.int32) + tl.arange(0, BLOCK)
    row, column = tl.minimum(index, count - 1).to(tl.int32) // width, (index % width).to(tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    for k in range(terms):
        position = tl.load(start + row * terms + k) + column * tl.load(step + row * terms + k)
        floor = tl.floor(position)
        place, line = floor.to(tl.int32), lines + (image * terms + k) * length
        left = tl.load(line + place, mask=(place >= 0) & (place < length), other=0.0)
        right = tl.load(line + place + 1, mask=(place >= -1) & (place < length - 1), other=0.0)
        total += left + (position - floor) * (right - left)
    tl.store(out + image * count + index, total, mask=index < count)


def project_lines(lines: torch.Tensor, out: torch.Tensor, start: torch.Tensor, step: torch.Tensor) -> None:
    launch(_project_lines, out, out.shape[1:].numel(), lines, start, step, *lines.shape[1:], out.shape[2])
