"""CPU body of `assay_kernels.plasma`, in torch."""

import torch


def plasma(draws: torch.Tensor, side: int, decay: float) -> torch.Tensor:
    noise = (2 * draws).sub_(1)
    known, roughness = torch.zeros_like(noise[:, :1, None]), 1.0
    while (size := known.shape[1]) < side:
        jitter = noise[:, size**2 : 4 * size**2].view(-1, 3, size, size) * roughness
        below, beside = known + known.roll(-1, 1), known + known.roll(-1, 2)
        centres = (below + below.roll(-1, 2)) / 4 + jitter[:, 0]
        finer = known.new_empty(len(known), 2 * size, 2 * size)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = known, centres
        finer[:, ::2, 1::2] = (beside + centres + centres.roll(1, 1)) / 4 + jitter[:, 1]
        finer[:, 1::2, ::2] = (below + centres + centres.roll(1, 2)) / 4 + jitter[:, 2]
        known, roughness = finer, roughness / decay**2
    known = known.sub_(known.amin(dim=(1, 2), keepdim=True))
    return known.div_(known.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12))
