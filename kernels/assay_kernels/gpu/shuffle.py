"""Triton body of `assay_kernels.shuffle`: each pixel follows its chain of copies back to where it began."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import launch, locate


@triton.jit(do_not_specialize=["passes", "channels", "height", "width", "reach"])
def _shuffle(
    out: tl.tensor,
    count: tl.int64,
    pixels: tl.tensor,
    words: tl.tensor,
    passes: tl.int32,
    channels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    reach: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    sample, first = locate(count, BLOCK)
    index = first.to(tl.int32) + tl.arange(0, BLOCK)
    y, x = tl.minimum(index // width, height - 1), index % width
    for done in range(passes):
        own = words + (sample * passes + passes - 1 - done) * count
        following = index < count
        while tl.max(following.to(tl.int32)) > 0:
            following &= (y > reach) & (y <= height - reach) & (x > reach) & (x <= width - reach)
            word = tl.load(own + (y * width + x), mask=following, other=0)
            down = tl.where(following, (((word >> 16) & 0xFFFF) * reach >> 15) - reach, 0)
            across = tl.where(following, ((word & 0xFFFF) * reach >> 15) - reach, 0)
            y, x = y + down, x + across
            # A later pixel had been overwritten already, so follow it; an earlier one still held its own value.
            following = down * width + across > 0
    for channel in range(channels):
        plane = (sample * channels + channel) * count
        tl.store(out + plane + index, tl.load(pixels + plane + (y * width + x)), mask=index < count)


def shuffle(pixels: torch.Tensor, words: torch.Tensor, reach: int) -> torch.Tensor:
    out = torch.empty_like(pixels)
    launch(_shuffle, out, pixels.shape[2:].numel(), pixels, words, words.shape[1], *pixels.shape[1:], reach, block=256)
    return out
