"""Clouds by the diamond-square algorithm, on a square that wraps round."""

import math

import torch

from assay_kernels.backend import bodies


def plasma(noise: torch.Tensor, decay: float) -> torch.Tensor:
    """(n, side, side) maps scaled to [0, 1], from (n, side * side) uniform draws. `side` is a power of two.

    Each level doubles a grid of `size` points a side, and jitters its centres, its rows' and its columns' midpoints by
    the draws from ``size ** 2`` on. The jitter falls by the square of `decay` from level to level.
    """
    return bodies("plasma", noise).plasma(noise.contiguous(), math.isqrt(noise.shape[1]), float(decay))
