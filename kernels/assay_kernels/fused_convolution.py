"""A network's convolution together with its epilogue: the bias, a residual and the activation."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch

from assay_kernels.backend import bodies

Activation = Literal["identity", "relu", "relu6", "hardswish", "silu"]


class Geometry(NamedTuple):
    """The arguments of ``torch.convolution`` that follow the bias."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


def fused_convolution(
    images: torch.Tensor,
    weight: torch.Tensor,
    geometry: Sequence[object],
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    activation: Activation,
) -> torch.Tensor:
    """activation(convolution + bias + residual), in the dtype of `images`, without gradients.

    The bias has a value for each output channel and may be float32 beside half-precision weights. The residual has
    the output's shape. Run one after another, the three steps would each read and write the whole output.
    """
    body = bodies("fused_convolution", images).fused_convolution
    return body(images, weight, Geometry._make(geometry), bias if bias is None else bias.ravel(), residual, activation)
