"""The outputs of transformers' detectors.

A processor's own post-processing waits for the GPU three times for each image. Most do one of two things, so those
are done here for the whole batch, once a test has shown that the processor gives the same.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import functional

from assay.core.preprocessing import Size
from assay.models.detectors import Decode, Detections, corners

_TESTED_SIZE = 48, 64


def in_pixels(centres: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor, size: Size) -> Detections:
    boxes = corners(centres)
    scaled = torch.stack([boxes[..., 0::2] * size[1], boxes[..., 1::2] * size[0]], dim=3).flatten(2)
    return Detections(scaled, scores, labels, torch.ones_like(labels, dtype=torch.bool))


def best_class(outputs: Any, size: Size) -> Detections:
    """Decode as DETR does: each query takes the best class of a softmax whose last class means no object."""
    scores, labels = outputs.logits.softmax(dim=2)[..., :-1].max(dim=2)
    return in_pixels(outputs.pred_boxes, scores, labels, size)


def best_pairs(most: int | None) -> Decode:
    """Decode as RT-DETR and Deformable DETR do, by keeping the `most` best pairs of a query and a class.

    By default it keeps as many pairs as there are queries.
    """

    def decode(outputs: Any, size: Size) -> Detections:
        _, queries, classes = outputs.logits.shape
        scores, pairs = outputs.logits.sigmoid().flatten(1).topk(min(most or queries, queries * classes))
        centres = outputs.pred_boxes.take_along_dim((pairs // classes)[..., None], dim=1)
        return in_pixels(centres, scores, pairs % classes, size)

    return decode


def mask_queries(outputs: Any, size: Size) -> Detections:
    """MaskFormer's and Mask2Former's instances. A score is the class's, times the mean probability within the mask."""
    chances = outputs.class_queries_logits.softmax(dim=2)[..., :-1]
    scores, pairs = chances.flatten(1).topk(chances.shape[1])
    queries, logits = pairs // chances.shape[2], outputs.masks_queries_logits

    def masks(row: int, places: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(logits[row, queries[row, places]][None], size, mode="bilinear")[0]

    qualities, boxes = [], []
    for row in range(len(scores)):
        inside = (own := masks(row, torch.arange(scores.shape[1], device=scores.device))) > 0
        qualities.append((own.sigmoid() * inside).sum(dim=(1, 2)) / (inside.sum(dim=(1, 2)) + 1e-6))
        lines = [inside.any(dim=axis).byte() for axis in (1, 2)]
        ends = [line.shape[1] - line.flip(1).argmax(dim=1) for line in lines]
        boxes.append(torch.stack([*(line.argmax(dim=1) for line in lines), *ends], dim=1))
    scores = scores * torch.stack(qualities)
    return Detections(torch.stack(boxes), scores, pairs % chances.shape[2], ~(scores <= 0), masks)


def decoder_of(processor: Any) -> Decode:
    """The first batched decoder that agrees with the processor on random outputs, or else the processor's own."""
    if not hasattr(processor, "post_process_object_detection"):
        return mask_queries

    def own(outputs: Any, size: Size) -> Any:
        found = processor.post_process_object_detection(
            outputs, threshold=-1.0, target_sizes=[size] * len(outputs.logits)
        )
        # Only NaN scores fail that threshold; pass the failure on.
        failure = {"boxes": [[0.0] * 4], "scores": [float("nan")], "labels": [0]}
        return [each if len(each["scores"]) else failure for each in found]

    values = torch.rand((1, 150, 9), generator=torch.Generator().manual_seed(0), device="cpu")
    outputs = SimpleNamespace(logits=values[..., 4:], pred_boxes=values[..., :4])
    expected = [own(outputs, _TESTED_SIZE)[0][key] for key in ("boxes", "scores", "labels")]

    def agrees(decode: Decode) -> bool:
        pairs = zip(decode(outputs, _TESTED_SIZE), expected, strict=False)
        return all(ours[0].shape == theirs.shape and torch.allclose(ours[0], theirs) for ours, theirs in pairs)  # type: ignore[index]

    return next(filter(agrees, (best_class, best_pairs(None), best_pairs(100))), own)
