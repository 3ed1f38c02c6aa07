"""Triton body of `assay_kernels.photon_noise`."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import launch, locate


@triton.jit
def _photon_noise(
    out: tl.tensor,
    count: tl.int64,
    depth: tl.tensor,
    normals: tl.tensor,
    photons: tl.float32,
    electronic: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    sample, first = locate(count, BLOCK)
    index = first + tl.arange(0, BLOCK)
    inside = index < count
    expected = photons * tl.exp(-tl.minimum(tl.load(depth + sample * count + index, mask=inside, other=0.0), 30.0))
    counting = tl.load(normals + 2 * sample * count + index, mask=inside, other=0.0)
    counts = tl.maximum(tl.floor((counting * counting + 2) / 6 + tl.sqrt(expected) * counting + expected), 0.0)
    counts += electronic * tl.load(normals + (2 * sample + 1) * count + index, mask=inside, other=0.0)
    tl.store(out + sample * count + index, tl.log(tl.maximum(expected, 1.0) / tl.maximum(counts, 1.0)), mask=inside)


def photon_noise(depth: torch.Tensor, normals: torch.Tensor, photons: float, electronic: float) -> torch.Tensor:
    out = torch.empty_like(depth)
    launch(_photon_noise, out, depth.shape[1:].numel(), depth, normals, float(photons), float(electronic))
    return out
