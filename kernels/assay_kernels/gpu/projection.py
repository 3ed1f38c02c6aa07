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
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`lines` is (groups, terms, length, lanes), with a zero before each line and two after it."""
    group, first = locate(count, BLOCK)
    index, lane = first.to(tl.int32) + tl.arange(0, BLOCK)[:, None], tl.arange(0, LANES)[None, :]
    row, column = tl.minimum(index, count - 1).to(tl.int32) // width * terms, (index % width).to(tl.float32)
    total = tl.zeros((BLOCK, LANES), tl.float32)
    for k in range(terms):
        position = tl.load(start + row + k) + 1 + column * tl.load(step + row + k)
        position = tl.minimum(tl.maximum(position, 0.0), length - 2.0)
        place = position.to(tl.int32)
        at = lines + (group * terms + k) * length * LANES + (place * LANES + lane)
        left = tl.load(at)
        total += left + (position - place) * (tl.load(at + LANES) - left)
    tl.store(out + group * count * LANES + (index * LANES + lane), total, mask=index < count)


def project_lines(lines: torch.Tensor, out: torch.Tensor, start: torch.Tensor, step: torch.Tensor) -> None:
    sizes = *lines.shape[1:3], *out.shape[2:]
    launch(_project_lines, out, out.shape[1:3].numel(), lines, start, step, *sizes, block=256)
