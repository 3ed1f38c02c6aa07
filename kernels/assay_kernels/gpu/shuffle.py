"""GPU body of `assay_kernels.shuffle`: each pass's chains of copies, resolved exactly by pointer doubling."""

import torch


def shuffle(pixels: torch.Tensor, words: torch.Tensor, reach: int) -> torch.Tensor:
    height, width = pixels.shape[2:]
    here = torch.arange(height * width, device=pixels.device)
    y, x = here // width, here % width
    visited = (y > reach) & (y <= height - reach) & (x > reach) & (x <= width - reach)
    origin = here.expand(len(pixels), -1)
    for word in words.flatten(2).unbind(1):
        down, across = (((half & 0xFFFF) * reach >> 15) - reach for half in (word >> 16, word))
        source = here + (down * width + across) * visited
        # A later pixel has been overwritten already, so follow it; an earlier one still holds its own value.
        follow = torch.where(source > here, source, here)
        for _ in range((height * width).bit_length()):
            follow = follow.gather(1, follow)
        origin = origin.gather(1, source.gather(1, follow))
    return pixels.flatten(2).gather(2, origin.unsqueeze(1).expand(-1, pixels.shape[1], -1)).view(pixels.shape)
