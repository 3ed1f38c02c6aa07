"""Fused noise: draw, perturb, clamp and convert in one pass.

`pixels` is (n, channels, ...) uint8, or float32 in [0, 1]; `keys` is (n,) int64 on the same device.
Each function returns a new contiguous tensor of the same shape and dtype.
"""

import torch

from assay_kernels.backend import bodies, white

MOST_COUNTS = 80
"""The greatest rate for `shot_noise`: beyond it, exp(-rate) is not a normal float32."""


def _by_value(body: str, pixels: torch.Tensor, keys: torch.Tensor, stream: int, *parameters: float) -> torch.Tensor:
    source = pixels.contiguous().flatten(1)
    out = torch.empty_like(source)
    getattr(bodies("noise", pixels), body)(
        source, out, keys.contiguous(), stream, *map(float, parameters), white(pixels)
    )
    return out.view(pixels.shape)


def gaussian_noise(pixels: torch.Tensor, sigma: float, keys: torch.Tensor, stream: int) -> torch.Tensor:
    """clamp(x + sigma z), with an independent normal z for every channel value."""
    return _by_value("normal_noise", pixels, keys, stream, sigma * white(pixels), 0)


def speckle_noise(pixels: torch.Tensor, sigma: float, keys: torch.Tensor, stream: int) -> torch.Tensor:
    """clamp(x + sigma x z), with an independent normal z for every channel value."""
    return _by_value("normal_noise", pixels, keys, stream, 0, sigma)


def shot_noise(pixels: torch.Tensor, counts: float, keys: torch.Tensor, stream: int) -> torch.Tensor:
    """clamp(Poisson(counts x) / counts) for every channel value, by inverting the distribution at one uniform draw."""
    if not 0 < counts <= MOST_COUNTS:
        raise ValueError(f"counts must be above 0 and at most {MOST_COUNTS}, not {counts}")
    return _by_value("shot_noise", pixels, keys, stream, counts)


def impulse_noise(pixels: torch.Tensor, share: float, keys: torch.Tensor, stream: int) -> torch.Tensor:
    """`salt_and_pepper` on each channel value by itself."""
    return salt_and_pepper(pixels.flatten(1).unsqueeze(1), share, keys, stream).view(pixels.shape)


def salt_and_pepper(pixels: torch.Tensor, share: float, keys: torch.Tensor, stream: int) -> torch.Tensor:
    """Each pixel turns black or white in all its channels, with probability `share`.

    A word's top 30 bits decide the hit and its lowest bit the colour, so a larger share keeps a smaller one's hits.
    """
    source = pixels.contiguous().flatten(2)
    out = torch.empty_like(source)
    bodies("noise", pixels).salt_and_pepper(source, out, keys.contiguous(), stream, round(share * 2**30), white(pixels))
    return out.view(pixels.shape)
