"""Separable resampling by tables of taps: zooms, box filters and their sums."""

from typing import Any, NamedTuple

import numpy as np
import torch

from assay_kernels.backend import bodies, white
from assay_kernels.normalise import InputFormat, written


class Taps(NamedTuple):
    """One axis: output position p of layer l reads `indices[l, k, p]` with `weights[l, k, p]`, for each k."""

    indices: torch.Tensor
    weights: torch.Tensor


def as_taps(indices: np.ndarray, weights: np.ndarray, device: torch.device) -> Taps:
    indices, weights = np.broadcast_arrays(indices, weights)
    arrays = np.array(indices, np.int32, order="C"), np.array(weights, np.float32, order="C")
    return Taps(*(torch.from_numpy(array).to(device) for array in arrays))


def resample(
    pixels: torch.Tensor, rows: Taps, columns: Taps, *, input_format: InputFormat | None = None
) -> torch.Tensor:
    """The sum over layers of (n, c, h, w) pixels resampled along both axes, clamped, in the pixels' dtype.

    The taps are contiguous int32 and float32 on the pixels' device, and every index must lie inside the image.
    """
    source, shape = (
        pixels.contiguous().flatten(0, 1),
        (*pixels.shape[:2], rows.indices.shape[2], columns.indices.shape[2]),
    )

    def run(out: torch.Tensor, *fusion: Any) -> None:
        planes = out if fusion else out.flatten(0, 1)
        bodies("resample", pixels).resample(source, planes, *rows, *columns, white(pixels), *fusion)

    return written(run, pixels, shape, pixels.dtype, input_format)
