"""Fused noise: draw, perturb, clamp and convert in one pass.

`pixels` is (n, channels, ...) uint8, or float32 in [0, 1]; `keys` is (n,) int64 on the same device.
Each function returns a new contiguous tensor of the same shape and dtype.
"""

import torch

from assay_kernels.backend import bodies, white


def gaussian_noise(pixels: torch.Tensor, sigma: float, keys: torch.Tensor, stream: int) -> torch.Tensor:
    """clamp(x + sigma z), with an independent normal z for every channel value."""
    source = pixels.contiguous().flatten(1)
    out = torch.empty_like(source)
    top = white(pixels)
    bodies("noise", pixels).gaussian_noise(source, out, keys.contiguous(), stream, sigma * top, top)
    return out.view(pixels.shape)


def salt_and_pepper(pixels: torch.Tensor, share: float, keys: torch.Tensor, stream: int) -> torch.Tensor:
    """Each pixel turns black or white in all its channels, with probability `share`.

    A word's top 30 bits decide the hit and its lowest bit the colour, so a larger share keeps a smaller one's hits.
    """
    source = pixels.contiguous().flatten(2)
    out = torch.empty_like(source)
    bodies("noise", pixels).salt_and_pepper(source, out, keys.contiguous(), stream, round(share * 2**30), white(pixels))
    return out.view(pixels.shape)
