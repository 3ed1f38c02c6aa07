"""The last step of many perturbations: add up products of images and coefficients, clamp, round, and normalise."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from assay_kernels.backend import bodies, white
from assay_kernels.normalise import InputFormat, written

Factor = float | torch.Tensor
"""A number, or a tensor that broadcasts to the pixels. A uint8 one is pixels, and counts as its levels over 255."""


def blend(like: torch.Tensor, *terms: Sequence[Factor], input_format: InputFormat | None = None) -> torch.Tensor:
    """clamp(the sum of each term's product), with the shape and the dtype of the (n, c, ...) pixels `like`.

    Each term holds one or two tensors and any numbers, as in ``blend(pixels, (0.8, pixels), (0.6, frost))``.
    """
    top, products = white(like), []
    for term in terms:
        tensors = [factor for factor in term if isinstance(factor, torch.Tensor)]
        number = math.prod(factor for factor in term if not isinstance(factor, torch.Tensor))
        products.append((top * number / 255 ** sum(each.dtype == torch.uint8 for each in tensors), tensors))

    def run(out: torch.Tensor, *fusion: Any) -> None:
        bodies("blend", like).blend(out, like.shape, products, top, *fusion)

    return written(run, like, like.shape, like.dtype, input_format)
