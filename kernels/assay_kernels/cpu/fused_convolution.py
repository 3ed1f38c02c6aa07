"""CPU body of `assay_kernels.fused_convolution`, in torch."""

from typing import Any

import torch
from torch.nn import functional


def fused_convolution(
    images: torch.Tensor,
    weight: torch.Tensor,
    geometry: Any,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    activation: str,
) -> torch.Tensor:
    total = torch.convolution(images, weight, None, *geometry).float()
    if bias is not None:
        total += bias.view(-1, *[1] * (total.ndim - 2))
    if residual is not None:
        total += residual
    return (total if activation == "identity" else getattr(functional, activation)(total)).to(images.dtype)
