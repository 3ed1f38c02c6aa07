"""Glass blur's local shuffle."""

import torch

from assay_kernels import philox
from assay_kernels.backend import bodies


def shuffle(pixels: torch.Tensor, reach: int, passes: int, keys: torch.Tensor, stream: int) -> torch.Tensor:
    """Overwrite each pixel of (n, c, h, w), in place and in turn, with a random neighbour.

    A pass visits rows ``h - reach`` down to ``reach + 1``, and the columns likewise. A pixel's word gives the offsets,
    in [-reach, reach - 1]: the row's from its high half and the column's from its low half.
    """
    height, width = pixels.shape[2:]
    words = philox.bits(keys, stream, passes * height * width).view(len(pixels), passes, height, width)
    return bodies("shuffle", pixels).shuffle(pixels.contiguous(), words, reach)
