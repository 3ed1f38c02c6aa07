"""Numba body of `assay_kernels.nms`."""

import numpy as np
import torch

from assay_kernels.cpu.jit import exact_jit
from assay_kernels.cpu.threads import spread


@exact_jit
def _iou(a: np.ndarray, b: np.ndarray) -> np.float32:
    zero = np.float32(0)
    shared = max(zero, min(a[2], b[2]) - max(a[0], b[0])) * max(zero, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared) if shared else zero


@exact_jit
def _nms(
    start: int, stop: int, boxes: np.ndarray, labels: np.ndarray, counts: np.ndarray, iou: float, kept: np.ndarray
) -> None:
    for image in range(start, stop):
        taken = 0
        for place in range(counts[image]):
            for other in kept[image, :taken]:
                if (
                    labels[image, other] == labels[image, place]
                    and _iou(boxes[image, other], boxes[image, place]) > iou
                ):
                    break
            else:
                kept[image, taken] = place
                taken += 1
                if taken == kept.shape[1]:
                    break


def nms(boxes: torch.Tensor, labels: torch.Tensor, counts: torch.Tensor, iou: float, kept: torch.Tensor) -> None:
    arrays = boxes.numpy(), labels.numpy(), counts.numpy(), np.float32(iou), kept.numpy()
    spread(_nms, len(boxes), int(counts.sum()) * kept.shape[1], *arrays)
