"""Counter-based random numbers: Philox4x32-10, one sequence per sample.

Word ``4 i + j`` of a sample's sequence is output ``j`` of Philox with the counter ``(i, 0, key low, key high)``
and the 64-bit `stream` as Philox's key. Nothing else enters, so batching, threads and device change no draw.
"""

import torch

from assay_kernels.backend import bodies


def _draw(kind: str, keys: torch.Tensor, stream: int, count: int, dtype: torch.dtype) -> torch.Tensor:
    out = torch.empty((len(keys), count), dtype=dtype, device=keys.device)
    bodies("philox", keys).draw(out, keys.contiguous(), stream, kind)
    return out


def bits(keys: torch.Tensor, stream: int, count: int) -> torch.Tensor:
    """The first `count` words of each int64 key's sequence, as (n, count) int32."""
    return _draw("bits", keys, stream, count, torch.int32)


def uniform(keys: torch.Tensor, stream: int, count: int) -> torch.Tensor:
    """(n, count) float32 in [0, 1): the top 24 bits of each word."""
    return _draw("uniform", keys, stream, count, torch.float32)


def normal(keys: torch.Tensor, stream: int, count: int) -> torch.Tensor:
    """(n, count) standard normal float32, by Box-Muller on successive pairs of words; the tails reach 6.6 sigma."""
    return _draw("normal", keys, stream, count, torch.float32)
