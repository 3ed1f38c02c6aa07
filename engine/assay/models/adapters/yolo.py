"""The outputs of exported YOLO models."""

import torch

from assay.core.errors import InputError
from assay.core.preprocessing import Size
from assay.models.detectors import Detector

LEAST_SCORE, MOST_BOXES, MOST_CANDIDATES, NMS_IOU = 0.001, 300, 30_000, 0.7
"""The values that Ultralytics validates with."""

_MOST_FINAL = 1000


def _layout(shape: torch.Size, size: Size, classes: int | None) -> str:
    """``rows`` with objectness (v5, v7), ``columns`` without (v8 and later), or ``final`` boxes that need no NMS."""
    cells = [
        sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in strides)
        for strides in ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
    ]
    if shape[2] in cells and shape[1] - 4 == (classes or max(1, shape[1] - 4)):
        return "columns"
    if shape[1] in [3 * count for count in cells] and shape[2] - 5 == (classes or max(1, shape[2] - 5)):
        return "rows"
    if shape[2] == 6 and shape[1] <= _MOST_FINAL:
        return "final"
    raise InputError(
        f"The output {tuple(shape)} fits no YOLO detection head for a {size[0]} x {size[1]} input"
        + (f" and {classes} classes" if classes else "")
        + ". Wrap the model in a function that returns boxes, scores and labels."
    )


def _suppressed(centres: torch.Tensor, class_scores: torch.Tensor, iou: float) -> dict[str, torch.Tensor]:
    from torchvision.ops import batched_nms, box_convert

    scores, labels = class_scores.max(dim=1)
    rows = (~(scores <= LEAST_SCORE)).nonzero()[:, 0]  # NaN stays, to be reported.
    rows = rows[scores[rows].argsort(descending=True, stable=True)[:MOST_CANDIDATES]]
    boxes = box_convert(centres[rows], "cxcywh", "xyxy")
    kept = batched_nms(boxes, scores[rows], labels[rows], iou)[:MOST_BOXES]
    return {"boxes": boxes[kept], "scores": scores[rows[kept]], "labels": labels[rows[kept]]}


def yolo_detector(size: Size, classes: int | None, nms_iou: float | None) -> Detector:
    iou = NMS_IOU if nms_iou is None else nms_iou
    if not 0 < iou <= 1:
        raise InputError(f"nms_iou must be above 0 and at most 1, not {iou}.")

    def decode(outputs: torch.Tensor, size: Size) -> list[dict[str, torch.Tensor]]:
        layout = _layout(outputs.shape, size, classes)
        if layout == "final":
            kept = (rows[~(rows[:, 4] <= LEAST_SCORE)] for rows in outputs.float())
            return [{"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]} for rows in kept]
        if layout == "columns":
            return [_suppressed(rows[:, :4], rows[:, 4:], iou) for rows in outputs.float().transpose(1, 2)]
        return [_suppressed(rows[:, :4], rows[:, 4:5] * rows[:, 5:], iou) for rows in outputs.float()]

    decoding = (
        f"YOLO: each box's best class, above {LEAST_SCORE}; NMS within classes at IoU {iou:g}, keeping {MOST_BOXES}, "
        "unless the export has final boxes; clipped to the image"
    )
    return Detector(size=size, fit="letterbox", decode=decode, decoding=decoding)
