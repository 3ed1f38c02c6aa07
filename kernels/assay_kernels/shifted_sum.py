"""A weighted sum of shifted copies, with shifts of each image's own: motion, defocus and Gaussian blur."""

import torch

from assay_kernels.backend import bodies, white


def shifted_sum(pixels: torch.Tensor, shifts: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """clamp(sum over t of weights[t] pixels[y + shifts[n, 0, t], x + shifts[n, 1, t]]), repeating the edge.

    `pixels` is (n, c, h, w), `shifts` (n, 2, taps) int32 and `weights` (taps,) float32, all on one device.
    """
    source = pixels.contiguous().flatten(0, 1)
    out = torch.empty_like(source)
    bodies("shifted_sum", pixels).shifted_sum(source, out, shifts.contiguous(), weights, pixels.shape[1], white(pixels))
    return out.view(pixels.shape)
