"""CPU body of `assay_kernels.blend`, in torch. It is quickest on batches that fit the cache."""

from collections.abc import Sequence

import torch


def blend(
    out: torch.Tensor, shape: torch.Size, products: Sequence[tuple[float, Sequence[torch.Tensor]]], top: float
) -> None:
    total = out if top == 1 else torch.empty(shape, dtype=torch.float32, device="cpu")
    for place, (number, tensors) in enumerate(products):
        first, *others = (each.float() for each in tensors)
        if not place:
            torch.mul(first.expand(shape), number * others[0] if others else number, out=total)
        elif others:
            total.addcmul_(first, others[0], value=number)
        else:
            total.add_(first, alpha=number)
    total.clamp_(0, top)
    if top > 1:
        out.copy_(total.round_())
