"""GPU body of `assay_kernels.matching`, in batched torch: each round takes all pairs that choose each other."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from assay_kernels.matching import BELOW, EXCUSED, UNMATCHED, Side

_PAIRS = 2**22
"""The most pairs worked on at once. Larger images are cut into blocks of rows."""

Merit = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
"""From pairs' intersections and their two areas: the merit (0 for a pair that is not allowed), and the tie-breaker."""


def _first_step(
    high: float, shared: torch.Tensor, own: torch.Tensor, other: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    iou = shared / (own + other - shared)
    return torch.where(iou > high, iou, 0), iou


def _second_step(
    low: float, high: float, shared: torch.Tensor, own: torch.Tensor, other: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    iou = shared / (own + other - shared)
    return torch.where((low <= iou) & (iou <= high), shared / torch.minimum(own, other), 0), iou


def _inside(shared: torch.Tensor, own: torch.Tensor, other: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.where(shared >= 0.5 * own, shared, 0), shared


def _best(
    own: torch.Tensor, own_free: torch.Tensor, others: torch.Tensor, free: torch.Tensor, merit: Merit
) -> torch.Tensor:
    """For (images, boxes, 4) `own`, each free box's best free partner among `others`, the earliest of equals; or -1."""
    chosen, others = [], others.unsqueeze(1)
    for block in own.unsqueeze(2).split(max(1, _PAIRS // free.numel()), dim=1):
        sides = (
            torch.minimum(block[..., 2:], others[..., 2:]) - torch.maximum(block[..., :2], others[..., :2])
        ).clamp_(min=0)
        areas = ((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]) for boxes in (block, others))
        shared = sides[..., 0] * sides[..., 1]
        merits, ties = merit(shared, *areas)
        merits = torch.where(free.unsqueeze(1) & (shared > 0), merits, 0)
        top = merits.amax(dim=2, keepdim=True)
        chosen.append(torch.where(top[..., 0] > 0, torch.where(merits == top, ties, -1).argmax(dim=2), -1))
    return torch.where(own_free, torch.cat(chosen, dim=1), -1)


def _groups(truths: list[int], predictions: list[int]) -> Iterator[tuple[list[int], int, int]]:
    """Images of like size that fit one padded block, with their greatest counts of truths and predictions."""
    group: list[int] = []
    rows = columns = 1
    for image in sorted(
        (at for at, count in enumerate(predictions) if count), key=lambda at: (truths[at], predictions[at])
    ):
        if group and (len(group) + 1) * max(rows, truths[image]) * max(columns, predictions[image]) > _PAIRS:
            yield group, rows, columns
            group, rows, columns = [], 1, 1
        group.append(image)
        rows, columns = max(rows, truths[image]), max(columns, predictions[image])
    if group:
        yield group, rows, columns


def _padded(side: Side, images: torch.Tensor, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """(images, length) rows of `side`, and which of them are real."""
    rows = side.offsets[images, None] + torch.arange(length, device=images.device)
    return rows.clamp(max=len(side.boxes) - 1), rows < side.offsets[images + 1, None]


def match(truth: Side, predictions: Side, low: float, high: float, least_confidence: float) -> torch.Tensor:
    out = torch.where(predictions.extra >= least_confidence, UNMATCHED, BELOW)
    counts = (side.offsets.diff().tolist() for side in (truth, predictions))
    for group, most_truths, most in _groups(*counts) if len(truth.boxes) else ():
        images = torch.tensor(group, device=out.device)
        truth_rows, real_truths = _padded(truth, images, most_truths)
        rows, real = _padded(predictions, images, most)
        order = predictions.extra[rows].argsort(
            dim=1, descending=True, stable=True
        )  # So that the earliest is the surest.
        rows, real = rows.gather(1, order), real.gather(1, order)
        truths, boxes, codes = truth.boxes[truth_rows], predictions.boxes[rows], out[rows]
        free_truths, free = real_truths & ~truth.extra[truth_rows], real & (codes == UNMATCHED)
        for merit in (partial(_first_step, high), partial(_second_step, low, high)):
            while True:
                wanted, wanting = (
                    _best(boxes, free, truths, free_truths, merit),
                    _best(truths, free_truths, boxes, free, merit),
                )
                mutual = (wanted >= 0) & (
                    wanting.gather(1, wanted.clamp(min=0)) == torch.arange(most, device=out.device)
                )
                if not mutual.any():
                    break
                codes = torch.where(mutual, truth_rows.gather(1, wanted.clamp(min=0)), codes)
                taken = wanted.gather(1, wanting.clamp(min=0)) == torch.arange(most_truths, device=out.device)
                free, free_truths = free & ~mutual, free_truths & ~(taken & (wanting >= 0))
        in_crowd = _best(boxes, free, truths, real_truths & truth.extra[truth_rows], _inside) >= 0
        out[rows[real]] = torch.where(in_crowd, EXCUSED, codes)[real]
    return out
