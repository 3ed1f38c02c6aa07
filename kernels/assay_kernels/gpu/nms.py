"""Triton body of `assay_kernels.nms`: a program for each image, which holds its kept boxes in registers."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import launch


@triton.jit(do_not_specialize=["candidates"])
def _nms(
    kept: tl.tensor,
    most: tl.int64,
    boxes: tl.tensor,
    labels: tl.tensor,
    counts: tl.tensor,
    iou: tl.float32,
    candidates: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    image, slots = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    left, top = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    right, bottom = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    classes, places = tl.zeros((BLOCK,), tl.int32), tl.full((BLOCK,), -1, tl.int32)
    count, place, taken = tl.load(counts + image), 0, 0
    while (place < count) & (taken < most):
        at = image * candidates + place
        x1, y1, x2, y2 = (
            tl.load(boxes + 4 * at),
            tl.load(boxes + 4 * at + 1),
            tl.load(boxes + 4 * at + 2),
            tl.load(boxes + 4 * at + 3),
        )
        label = tl.load(labels + at)
        shared = tl.maximum(tl.minimum(right, x2) - tl.maximum(left, x1), 0.0)
        shared *= tl.maximum(tl.minimum(bottom, y2) - tl.maximum(top, y1), 0.0)
        union = tl.where(shared > 0, (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared, 1.0)
        stays = 1 - tl.max(((classes == label) & (tl.div_rn(shared, union) > iou)).to(tl.int32))
        own = (slots == taken) & (stays > 0)
        left, top = tl.where(own, x1, left), tl.where(own, y1, top)
        right, bottom = tl.where(own, x2, right), tl.where(own, y2, bottom)
        classes, places = tl.where(own, label, classes), tl.where(own, place, places)
        place, taken = place + 1, taken + stays
    tl.store(kept + image * most + slots, places, mask=slots < most)


def nms(boxes: torch.Tensor, labels: torch.Tensor, counts: torch.Tensor, iou: float, kept: torch.Tensor) -> None:
    most = kept.shape[1]
    launch(_nms, kept, most, boxes, labels, counts, iou, boxes.shape[1], block=triton.next_power_of_2(most))
