"""Fused noise: draw, perturb, clamp and convert in one pass.

`pixels` is (n, channels, ...) uint8, or float32 in [0, 1]; `keys` is (n,) int64 on the same device.
Each function returns a new contiguous tensor of the same shape and dtype, or with an `input_format` a normalised one.
"""

from torch import Tensor

from assay_kernels.backend import bodies, white
from assay_kernels.normalise import InputFormat, perturbed

MOST_COUNTS = 80
"""The greatest rate for `shot_noise`: beyond it, exp(-rate) is not a normal float32."""


def _by_value(
    name: str, pixels: Tensor, keys: Tensor, stream: int, input_format: InputFormat | None, *values: float
) -> Tensor:
    body, shape = getattr(bodies("noise", pixels), name), (len(pixels), pixels.shape[1:].numel())
    return perturbed(body, pixels, shape, input_format, keys.contiguous(), stream, *map(float, values), white(pixels))


def gaussian_noise(
    pixels: Tensor, sigma: float, keys: Tensor, stream: int, input_format: InputFormat | None = None
) -> Tensor:
    """clamp(x + sigma z), with an independent normal z for every channel value."""
    return _by_value("normal_noise", pixels, keys, stream, input_format, sigma * white(pixels), 0)


def speckle_noise(
    pixels: Tensor, sigma: float, keys: Tensor, stream: int, input_format: InputFormat | None = None
) -> Tensor:
    """clamp(x + sigma x z), with an independent normal z for every channel value."""
    return _by_value("normal_noise", pixels, keys, stream, input_format, 0, sigma)


def shot_noise(
    pixels: Tensor, counts: float, keys: Tensor, stream: int, input_format: InputFormat | None = None
) -> Tensor:
    """clamp(Poisson(counts x) / counts) for every channel value, by inverting the distribution at one uniform draw."""
    if not 0 < counts <= MOST_COUNTS:
        raise ValueError(f"counts must be above 0 and at most {MOST_COUNTS}, not {counts}")
    return _by_value("shot_noise", pixels, keys, stream, input_format, counts)


def _hits(
    pixels: Tensor, together: int, share: float, keys: Tensor, stream: int, input_format: InputFormat | None
) -> Tensor:
    body, shape = bodies("noise", pixels).salt_and_pepper, (len(pixels), together, pixels.shape[1:].numel() // together)
    return perturbed(body, pixels, shape, input_format, keys.contiguous(), stream, round(share * 2**30), white(pixels))


def impulse_noise(
    pixels: Tensor, share: float, keys: Tensor, stream: int, input_format: InputFormat | None = None
) -> Tensor:
    """`salt_and_pepper` on each channel value by itself."""
    return _hits(pixels, 1, share, keys, stream, input_format)


def salt_and_pepper(
    pixels: Tensor, share: float, keys: Tensor, stream: int, input_format: InputFormat | None = None
) -> Tensor:
    """Each pixel turns black or white in all its channels, with probability `share`.

    A word's top 30 bits decide the hit and its lowest bit the colour, so a larger share keeps a smaller one's hits.
    """
    return _hits(pixels, pixels.shape[1], share, keys, stream, input_format)
