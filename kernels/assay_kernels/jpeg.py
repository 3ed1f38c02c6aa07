"""The losses of a baseline JPEG round trip, without the entropy coding, which loses nothing.

It follows libjpeg: JFIF colour, 4:2:0 chroma, the standard tables scaled by quality, and triangular upsampling.
8-bit input is rounded wherever libjpeg rounds it. Float input meets only the quantisation tables.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from assay_kernels.backend import bodies, white
from assay_kernels.normalise import InputFormat, written

# ITU-T T.81, Annex K, tables K.1 and K.2.
_LUMA = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA = np.pad([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], (0, 4), constant_values=99)
_DCT = np.cos(np.outer(range(8), np.arange(8) + 0.5) * np.pi / 8) * np.sqrt([[1 / 8]] + [[1 / 4]] * 7)


TO_YCC = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


FROM_CHROMA = ((0.0, 1.402), (-0.344136, -0.714136), (1.772, 0.0))
"""What red, green and blue add to the luma, from Cb and Cr."""


TIE = 1 / 16
"""libjpeg holds coefficients in eighths and rounds ties outwards, so one within a sixteenth of a tie goes outwards."""


@lru_cache(64)
def _matrices(quality: int, device: torch.device) -> torch.Tensor:
    """The DCT basis and the two quantisation tables."""
    percent = 5000 // quality if quality < 50 else 200 - 2 * quality
    tables = [((table * percent + 50) // 100).clip(1, 255) for table in (_LUMA, _CHROMA)]
    return torch.tensor(np.stack([_DCT, *tables]), dtype=torch.float32, device=device)


def jpeg(pixels: torch.Tensor, quality: int, input_format: InputFormat | None = None) -> torch.Tensor:
    """Compress and restore (n, c, h, w) pixels at `quality`, 1 to 100. Unless c is 3, each channel is a grey image."""
    source, matrices = pixels.contiguous(), _matrices(quality, pixels.device)

    def run(out: torch.Tensor, *fusion: Any) -> None:
        bodies("jpeg", pixels).jpeg(source, out, matrices, white(pixels), *fusion)

    return written(run, pixels, pixels.shape, pixels.dtype, input_format)
