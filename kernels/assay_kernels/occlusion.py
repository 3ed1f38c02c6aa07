"""Random black rectangles that cover a given share of each image.

The image is cut into 2 x 2 cells, and each cell holds one rectangle with `share` of the cell's area, at a random place
and aspect ratio. The whole pattern is then shifted at random, wrapping at the borders. So rectangles never overlap,
every pixel is equally likely to be covered, and a larger share contains a smaller one. In a volume they are boxes.

The geometry is in integers, in units of 1 / ONE, so that both bodies round every edge the same way.
"""

import torch

from assay_kernels.backend import bodies
from assay_kernels.normalise import InputFormat, perturbed

ONE = 1 << 16


def occlusion(
    pixels: torch.Tensor, share: float, keys: torch.Tensor, stream: int, input_format: InputFormat | None = None
) -> torch.Tensor:
    """Occlude (n, c, h, w) images or (n, c, d, h, w) volumes. The arguments are as in `assay_kernels.noise`."""
    shape = pixels.shape if pixels.ndim == 5 else (*pixels.shape[:2], 1, *pixels.shape[2:])
    depth = share ** (1 / 3) if shape[2] > 1 else 1.0
    area = share / depth if share else 0.0
    # A rectangle's width lies between area^0.7 and area^0.3 of its cell's; its height makes up the area.
    narrow, wide = (max(1, round(area**power * ONE)) for power in (0.7, 0.3))
    sides = round(area * ONE), narrow, wide, round(depth * ONE)
    return perturbed(
        bodies("occlusion", pixels).occlusion, pixels, shape, input_format, keys.contiguous(), stream, *sides
    )
