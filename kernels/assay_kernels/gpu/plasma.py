"""Triton body of `assay_kernels.plasma`. One program makes a whole map, so its levels need only a barrier."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu import launch


@triton.jit
def _at(plane: tl.tensor, y: tl.tensor, x: tl.tensor, side: tl.tensor) -> tl.tensor:
    return plane + ((y & (side - 1)) * side + (x & (side - 1)))


@triton.jit
def _fill(
    plane: tl.tensor,
    jitter: tl.tensor,
    roughness: tl.tensor,
    size: tl.tensor,
    side: tl.tensor,
    KIND: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Set the centres (0), or the midpoints of the rows (1) or columns (2), to the mean of four neighbours."""
    half = side // size // 2
    for first in range(0, size * size, BLOCK):
        index = first + tl.arange(0, BLOCK)
        inside = index < size * size
        y, x = (2 * (index // size) + (KIND != 1)) * half, (2 * (index % size) + (KIND != 2)) * half
        slant = half * (KIND == 0)
        total = tl.load(_at(plane, y - half, x - slant, side), mask=inside)
        total += tl.load(_at(plane, y + half, x + slant, side), mask=inside)
        total += tl.load(_at(plane, y + slant, x - half, side), mask=inside)
        total += tl.load(_at(plane, y - slant, x + half, side), mask=inside)
        draw = tl.load(jitter + (KIND + 1) * size * size + index, mask=inside)
        tl.store(_at(plane, y, x, side), total / 4 + (2 * draw - 1) * roughness, mask=inside)


@triton.jit(do_not_specialize=["side"])
def _plasma(out: tl.tensor, noise: tl.tensor, side: tl.int32, fall: tl.float32, BLOCK: tl.constexpr) -> None:
    count = side * side
    plane, jitter = out + tl.program_id(0).to(tl.int64) * count, noise + tl.program_id(0).to(tl.int64) * count
    tl.store(plane, 0.0)
    size, roughness = tl.full((), 1, tl.int32), tl.full((), 1, tl.float32)
    while size < side:
        tl.debug_barrier()
        _fill(plane, jitter, roughness, size, side, 0, BLOCK)
        tl.debug_barrier()
        _fill(plane, jitter, roughness, size, side, 1, BLOCK)
        _fill(plane, jitter, roughness, size, side, 2, BLOCK)
        size, roughness = 2 * size, roughness * fall
    tl.debug_barrier()
    lows, highs = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)  # The first point is 0.
    for first in range(0, count, BLOCK):
        values = tl.load(plane + first + tl.arange(0, BLOCK), mask=first + tl.arange(0, BLOCK) < count, other=0.0)
        lows, highs = tl.minimum(lows, values), tl.maximum(highs, values)
    low = tl.min(lows)
    span = tl.maximum(tl.max(highs) - low, 1e-12)
    tl.debug_barrier()
    for first in range(0, count, BLOCK):
        index = first + tl.arange(0, BLOCK)
        tl.store(plane + index, (tl.load(plane + index, mask=index < count) - low) / span, mask=index < count)


def plasma(noise: torch.Tensor, side: int, decay: float) -> torch.Tensor:
    out = noise.new_empty((len(noise), side, side))
    if len(out):
        launch.start(_plasma, (out, noise, side, 1 / decay**2, launch.BLOCK), len(out))
    return out
