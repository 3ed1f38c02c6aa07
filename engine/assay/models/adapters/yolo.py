"""The outputs of exported YOLO models."""

import torch

from assay.core.errors import InputError
from assay.core.preprocessing import Size
from assay.models.detectors import Detections, Detector, corners
from assay_kernels.nms import nms

LEAST_SCORE, MOST_BOXES, MOST_CANDIDATES = 0.001, 300, 30_000
NMS_IOU = {"columns": 0.7, "rows": 0.6}
"""The values that Ultralytics validates with. The IoU is YOLOv8's or YOLOv5's, by the layout."""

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


def _suppressed(centres: torch.Tensor, class_scores: torch.Tensor, iou: float) -> Detections:
    """From (n, boxes, 4) and (n, boxes, classes). A box is a candidate for each class that it scores enough in."""
    scores = class_scores.flatten(1)
    counts = (~(scores <= LEAST_SCORE)).sum(dim=1).clamp_(max=MOST_CANDIDATES)  # NaN stays, to be reported.
    # On a CPU the count can be read for nothing, and spares most of the sorting.
    scores, pairs = scores.topk(max(1, int(counts.max())) if scores.is_cpu else min(scores.shape[1], MOST_CANDIDATES))
    boxes = corners(centres).take_along_dim((pairs // class_scores.shape[2])[..., None], dim=1)
    labels = pairs % class_scores.shape[2]
    kept = nms(boxes, labels, counts, iou, MOST_BOXES)
    places = kept.clamp(min=0)
    return Detections(
        boxes.take_along_dim(places[..., None], dim=1), scores.gather(1, places), labels.gather(1, places), kept >= 0
    )


def yolo_detector(size: Size, classes: int | None, nms_iou: float | None) -> Detector:
    if nms_iou is not None and not 0 < nms_iou <= 1:
        raise InputError(f"nms_iou must be above 0 and at most 1, not {nms_iou}.")

    def decode(outputs: torch.Tensor, size: Size) -> Detections:
        layout, rows = _layout(outputs.shape, size, classes), outputs.float()
        if layout == "final":
            return Detections(rows[..., :4], rows[..., 4], rows[..., 5], ~(rows[..., 4] <= LEAST_SCORE))
        if layout == "columns":
            return _suppressed(rows.mT[..., :4], rows.mT[..., 4:], nms_iou or NMS_IOU[layout])
        return _suppressed(rows[..., :4], rows[..., 4:5] * rows[..., 5:], nms_iou or NMS_IOU[layout])

    iou = f"{nms_iou:g}" if nms_iou else "{columns} ({rows} for a head with objectness)".format(**NMS_IOU)
    decoding = (
        f"YOLO: each class of a box that scores above {LEAST_SCORE}; NMS within classes at IoU {iou}, keeping "
        f"{MOST_BOXES}, unless the export has final boxes; clipped to the image"
    )
    return Detector(size=size, fit="letterbox", decode=decode, decoding=decoding)
