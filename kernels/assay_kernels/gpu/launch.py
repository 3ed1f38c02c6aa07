"""Launches a kernel whose programs each take one block of one sample."""

from typing import Any

import torch
import triton
import triton.language as tl

BLOCK = 2048
"""Values per program: 16 for each thread of four warps."""


@triton.jit
def locate(count: tl.int64, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's sample, and the first of its values among that sample's `count`; both int64."""
    blocks = tl.cdiv(count, BLOCK).to(tl.int32)
    program = tl.program_id(0)
    return (program // blocks).to(tl.int64), (program % blocks).to(tl.int64) * BLOCK


@triton.jit
def store_pixels(pointers: tl.tensor, values: tl.tensor, top: tl.tensor, mask: tl.tensor) -> None:
    """Clamp to [0, top] and store, rounding if the target is 8-bit."""
    values = tl.minimum(tl.maximum(values, 0.0), top)
    if pointers.dtype.element_ty == tl.uint8:
        values += 0.5
    tl.store(pointers, values.to(pointers.dtype.element_ty), mask=mask)


def start(kernel: Any, arguments: tuple[Any, ...], programs: int) -> None:
    """Run a kernel on the current stream of its first argument's device."""
    with torch.cuda.device_of(arguments[0]):
        kernel[(programs,)](*arguments)


def launch(kernel: Any, out: torch.Tensor, count: int, *arguments: Any) -> None:
    """Run ``kernel(out, count, *arguments, BLOCK)``. The grid has one axis, since the others stop at 65,535."""
    if out.numel():
        start(kernel, (out, count, *arguments, BLOCK), len(out) * triton.cdiv(count, BLOCK))
