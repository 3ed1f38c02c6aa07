"""CPU body of `assay_kernels.photon_noise`, in torch, whose logarithms are vectorised."""

import torch


def photon_noise(depth: torch.Tensor, normals: torch.Tensor, photons: float, electronic: float) -> torch.Tensor:
    expected, (counting, own) = depth.clamp(max=30).neg_().exp_().mul_(photons), normals.unbind(1)
    counts = (counting.square() + 2).div_(6).addcmul_(expected.sqrt(), counting).add_(expected).floor_().clamp_(min=0)
    return expected.clamp_(min=1).div_(counts.add_(own, alpha=electronic).clamp_(min=1)).log_()
