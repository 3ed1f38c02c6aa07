"""Pillow's resize of 8-bit pictures, to the last bit, with the crop and the move to channel-first. On the CPU alone.

Pillow filters along the rows and then along the columns, in 22-bit fixed point, rounding to 8 bits after each.
Here the picture is transposed for the first of those, so that both are sums of whole lines, which vectorise.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from assay_kernels.cpu import resize as body
from assay_kernels.resample import Taps, as_taps

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos")
"""Each one's place is its radius."""


def resize(
    pictures: np.ndarray,
    scaled: Sequence[int],
    corner: Sequence[int],
    size: Sequence[int],
    interpolation: str,
    as_torch: bool = False,
) -> np.ndarray:
    """The (n, c, *size) crops at `corner` of (n, h, w, c) uint8 pictures resized to `scaled`. It frees the GIL.

    With `as_torch`, it rounds as torchvision does for uint8 tensors.
    """
    count, height, width, channels = pictures.shape
    rows, radius = np.ascontiguousarray(pictures).reshape(count, height, -1), FILTERS.index(interpolation)
    if not as_torch and height - scaled[0] > max(
        0, 2 * (width - scaled[1])
    ):  # Here Pillow 13 filters along the columns first.
        length = width * channels
        rows = _resized(rows, 1, (scaled[0], length), (corner[0], 0), (size[0], length), radius, False)[:, 0]
        scaled, corner = (size[0], scaled[1]), (0, corner[1])
    return _resized(rows, channels, scaled, corner, size, radius, as_torch)


def _resized(
    rows: np.ndarray,
    channels: int,
    scaled: Sequence[int],
    corner: Sequence[int],
    size: Sequence[int],
    radius: int,
    as_torch: bool,
) -> np.ndarray:
    out = np.empty((len(rows), channels, *size), np.uint8)
    rows.setflags(write=False)  # Pillow's arrays are read-only, and Numba would compile for both kinds.
    body.resize(rows, out, *scaled, *corner, radius, as_torch)
    return out


@lru_cache(256)
def filter_taps(size: int, scaled: int, start: int, count: int, interpolation: str, device: torch.device) -> Taps:
    """The same filter along one axis, for `assay_kernels.resample` to apply to floats."""
    spans, weights = body.taps(size, scaled, start, count, FILTERS.index(interpolation))
    steps = np.arange(np.diff(spans).max())
    return as_taps(np.minimum(spans[:, 0] + steps[:, None], size - 1)[None], weights.T[None, steps], device)
