"""Non-maximum suppression for a batch, with a result of fixed shape, so that a GPU need not be waited for."""

import torch

from assay_kernels.backend import bodies


def nms(boxes: torch.Tensor, labels: torch.Tensor, counts: torch.Tensor, iou: float, most: int) -> torch.Tensor:
    """(n, most) places of the boxes that are kept, padded with -1.

    Each image has `counts` candidates at the start of its (k, 4) xyxy `boxes`, the most confident first. One is dropped
    if its IoU with a kept box of the same label is above `iou`.
    """
    kept = torch.full((len(boxes), most), -1, dtype=torch.int32, device=boxes.device)
    bodies("nms", boxes).nms(boxes.detach().float().contiguous(), labels.int().contiguous(), counts.int(), iou, kept)
    return kept.long()
