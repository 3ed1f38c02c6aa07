"""GPU body of `assay_kernels.fused_convolution`: cuDNN's fused kernel where it has one, and else a Triton epilogue."""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import launch
from assay_kernels.normalise import CHANNELS_LAST


@triton.jit(do_not_specialize=["count", "vectors"])
def _epilogue(
    values: tl.tensor,
    count: tl.int64,
    bias: tl.tensor,
    residual: tl.tensor,
    vectors: tl.int32,
    ACTIVATION: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Works in place on `count` vectors of `WIDTH` channels. A pixel has `vectors` of them, one after another."""
    first, own, lane = tl.program_id(0).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)[:, None], tl.arange(0, WIDTH)[None]
    index, inside = (first + own) * WIDTH + lane, first + own < count
    total = tl.load(values + index, mask=inside).to(tl.float32)
    if bias is not None:
        total += tl.load(bias + ((first % vectors).to(tl.int32) + own) % vectors * WIDTH + lane).to(tl.float32)
    if residual is not None:
        total += tl.load(residual + index, mask=inside).to(tl.float32)
    # Comparisons leave a NaN as it is, as torch's activations do. tl.maximum would turn it into 0.
    if ACTIVATION == "relu" or ACTIVATION == "relu6":
        total = tl.where(total < 0, 0.0, total)
    if ACTIVATION == "relu6":
        total = tl.where(total > 6, 6.0, total)
    if ACTIVATION == "hardswish":
        total *= tl.minimum(tl.maximum(total + 3, 0.0), 6.0) * (1 / 6)
    if ACTIVATION == "silu":
        total *= tl.sigmoid(total)
    tl.store(values + index, total.to(values.dtype.element_ty), mask=inside)


def _suits_cudnn(images: torch.Tensor, geometry: Any, bias: torch.Tensor | None, activation: str) -> bool:
    """Its fused kernels are slower than two plain ones for grouped convolutions, and no faster in float32."""
    is_plain = geometry.groups == 1 and not geometry.transposed and images.ndim == 4 and activation == "relu"
    is_half = images.dtype == torch.float16 and bias is not None and bias.dtype == images.dtype
    return is_plain and is_half and images.shape[1] % 8 == 0 and torch.backends.cudnn.is_acceptable(images)


def fused_convolution(
    images: torch.Tensor,
    weight: torch.Tensor,
    geometry: Any,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    activation: str,
) -> torch.Tensor:
    layout = CHANNELS_LAST[images.ndim]
    residual = None if residual is None else residual.contiguous(memory_format=layout)
    if _suits_cudnn(images, geometry, bias, activation):
        images = images.contiguous(memory_format=layout)
        rest = bias, geometry.stride, geometry.padding, geometry.dilation, geometry.groups
        if residual is None:
            return torch.cudnn_convolution_relu(images, weight, *rest)
        return torch.cudnn_convolution_add_relu(images, weight, residual, 1, *rest)
    values = torch.convolution(images, weight, None, *geometry).contiguous(memory_format=layout)
    width = math.gcd(values.shape[1], 8)
    arguments = bias, residual, values.shape[1] // width, activation, width
    launch(_epilogue, values, values.numel() // width, *arguments, rows=1, block=2048 // width)
    return values
