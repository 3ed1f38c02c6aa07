"""The outputs of Ultralytics' detectors, exported or not, decoded as its own validation does."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from assay.core.errors import InputError
from assay.core.preprocessing import Size
from assay.models.adapters.detr import in_pixels
from assay.models.detectors import Detections, Detector, corners
from assay_kernels.nms import nms

LEAST_SCORE, MOST_BOXES, MOST_CANDIDATES = 0.001, 300, 30_000
NMS_IOU = {"columns": 0.7, "rows": 0.6}
"""The values that Ultralytics validates with. The IoU is YOLOv8's or YOLOv5's, by the layout."""

_MOST_FINAL = 1000


def _layout(shape: torch.Size, size: Size, classes: int | None, extra: int) -> str:
    """``rows`` with objectness (v5, v7), ``columns`` without (v8 and later), or ``final`` boxes that need no NMS.

    `extra` is the number of mask coefficients that each box has.
    """
    cells = [
        sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in strides)
        for strides in ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
    ]
    if shape[2] in cells and shape[1] - 4 - extra == (classes or max(1, shape[1] - 4 - extra)):
        return "columns"
    if shape[1] in [3 * count for count in cells] and shape[2] - 5 - extra == (classes or max(1, shape[2] - 5 - extra)):
        return "rows"
    if shape[2] == 6 + extra and shape[1] <= _MOST_FINAL:
        return "final"
    raise InputError(
        f"The output {tuple(shape)} fits no YOLO detection head for a {size[0]} x {size[1]} input"
        + (f" and {classes} classes" if classes else "")
        + ". Wrap the model in a function that returns boxes, scores and labels."
    )


def _suppressed(centres: torch.Tensor, class_scores: torch.Tensor, iou: float) -> tuple[Detections, torch.Tensor]:
    """NMS on (n, boxes, 4) and (n, boxes, classes). Also returns each detection's index among those boxes.

    A box is a candidate for each class that it scores enough in.
    """
    scores = class_scores.flatten(1)
    counts = (~(scores <= LEAST_SCORE)).sum(dim=1).clamp_(max=MOST_CANDIDATES)  # NaN stays, to be reported.
    # On a CPU, reading the count needs no synchronisation, and it saves most of the sorting.
    scores, pairs = scores.topk(max(1, int(counts.max())) if scores.is_cpu else min(scores.shape[1], MOST_CANDIDATES))
    anchors, labels = pairs // class_scores.shape[2], pairs % class_scores.shape[2]
    boxes = corners(centres).take_along_dim(anchors[..., None], dim=1)
    kept = nms(boxes.detach(), labels, counts, iou, MOST_BOXES)
    places = kept.clamp(min=0)
    boxes = boxes.take_along_dim(places[..., None], dim=1)
    return Detections(boxes, scores.gather(1, places), labels.gather(1, places), kept >= 0), anchors.gather(1, places)


def _masks(
    prototypes: torch.Tensor, weights: torch.Tensor, boxes: torch.Tensor, size: Size, row: int, places: torch.Tensor
) -> torch.Tensor:
    """Each is a weighted sum of the image's prototypes, enlarged to the input and cut to its box."""
    small = torch.tensordot(weights[row, places], prototypes[row].float(), dims=1)
    masks, (x1, y1, x2, y2) = (
        functional.interpolate(small[None], size, mode="bilinear")[0],
        boxes[row, places].T[..., None],
    )
    y, x = (torch.arange(side, device=masks.device) for side in size)
    return masks.mul_(((x >= x1) & (x < x2))[:, None]).mul_(((y >= y1) & (y < y2))[..., None])


def yolo_detector(size: Size, classes: int | None, nms_iou: float | None) -> Detector:
    """The model gives its head's output, or that and a segmentation head's prototypes."""
    if nms_iou is not None and not 0 < nms_iou <= 1:
        raise InputError(f"nms_iou must be above 0 and at most 1, not {nms_iou}.")

    def decode(outputs: Any, size: Size) -> Detections:
        head, prototypes = (outputs, None) if torch.is_tensor(outputs) else outputs
        layout = _layout(head.shape, size, classes, extra := 0 if prototypes is None else prototypes.shape[1])
        rows = head.float().mT if layout == "columns" else head.float()
        rows, weights = rows.split([rows.shape[2] - extra, extra], dim=2)
        if layout == "final":
            found = Detections(rows[..., :4], rows[..., 4], rows[..., 5], ~(rows[..., 4] <= LEAST_SCORE))
        else:
            scores = rows[..., 4:] if layout == "columns" else rows[..., 4:5] * rows[..., 5:]
            found, anchors = _suppressed(rows[..., :4], scores, nms_iou or NMS_IOU[layout])
            weights = weights.take_along_dim(anchors[..., None], dim=1) if extra else weights
        # Heads that regress distances directly now and then give a box that is inside out. It covers nothing.
        found = found._replace(boxes=found.boxes.maximum(found.boxes[..., :2].repeat(1, 1, 2)))
        return found._replace(masks=partial(_masks, prototypes, weights, found.boxes, size) if extra else None)  # type: ignore[arg-type]

    iou = f"{nms_iou:g}" if nms_iou else "{columns} ({rows} for a head with objectness)".format(**NMS_IOU)
    decoding = (
        f"YOLO: each class of a box that scores above {LEAST_SCORE}; NMS within classes at IoU {iou}, keeping "
        f"{MOST_BOXES}, unless the export has final boxes; clipped to the image"
    )
    return Detector(size=size, fit="letterbox", antialias=False, decode=decode, decoding=decoding)


def rtdetr_detector(size: Size, classes: int | None) -> Detector:
    """A query has a box in shares of the input; then its score and class, or in older exports each class's score."""

    def decode(rows: torch.Tensor, size: Size) -> Detections:
        rows = rows.float()
        is_final = rows.shape[2] == 6 and (classes != 2 or bool((rows[..., 5] % 1 == 0).all()))
        scores, labels = (rows[..., 4], rows[..., 5]) if is_final else rows[..., 4:].max(dim=2)
        return in_pixels(rows[..., :4], scores, labels, size)._replace(real=~(scores <= LEAST_SCORE))

    return Detector(
        size=size, antialias=False, decode=decode, decoding=f"RT-DETR: queries that score above {LEAST_SCORE}"
    )
