"""GPU body of `assay_kernels.jpeg`, in batched torch."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from assay_kernels.jpeg import FROM_CHROMA, TIE, TO_YCC


def _mix(weights: Sequence[float], planes: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack([weight * plane for weight, plane in zip(weights, planes, strict=True)]).sum(0)


def _padded(planes: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Repeat the last row and column up to multiples of `rows` and `columns`."""
    return functional.pad(planes, (0, -planes.shape[3] % columns, 0, -planes.shape[2] % rows), "replicate")


def _quantise(planes: torch.Tensor, basis: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    blocks = _padded(planes, 8, 8).unfold(2, 8, 8).unfold(3, 8, 8)
    both_ways = torch.kron(basis, basis)
    coefficients, steps = blocks.flatten(4) @ both_ways.T, table.flatten()
    kept = ((coefficients.abs() + TIE) / steps + 0.5).floor_().mul_(steps).copysign_(coefficients)
    restored = (kept @ both_ways).view(blocks.shape).transpose(3, 4).flatten(4).flatten(2, 3)
    return restored[..., : planes.shape[2], : planes.shape[3]].clamp(-128, 127)


def jpeg(pixels: torch.Tensor, matrices: torch.Tensor, top: float) -> torch.Tensor:
    def whole(values: torch.Tensor, bias: float | torch.Tensor = 0.5) -> torch.Tensor:
        return (values + bias).floor_() if top > 1 else values

    (height, width), (basis, luma_table, chroma_table) = pixels.shape[2:], matrices
    levels = (pixels * (255 / top) - 128).split(1, dim=1)
    if len(levels) == 1:
        restored = whole(_quantise(levels[0], basis, luma_table))
    else:
        luma, *chroma = (whole(_mix(weights, levels)) for weights in TO_YCC)
        small = functional.avg_pool2d(_padded(torch.cat(chroma, dim=1), 2, 16), 2)
        small = whole(small, 0.25 + 0.25 * (torch.arange(small.shape[3], device=pixels.device) % 2))
        small = whole(_quantise(small, basis, chroma_table))[..., : (width + 1) // 2]
        large = functional.interpolate(small, scale_factor=2, mode="bilinear")[..., :height, :width]
        large = whole(large, 0.5 - (torch.arange(width, device=pixels.device) % 2) / 16).split(1, dim=1)
        luma = whole(_quantise(luma, basis, luma_table))
        restored = whole(torch.cat([luma + _mix(weights, large) for weights in FROM_CHROMA], dim=1))
    return ((restored + 128) * (top / 255)).clamp_(0, top).to(pixels.dtype)
