"""What an attack on a detector aims at. Both losses work on the final boxes, so any differentiable detector will do."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from assay.attacks.objective import Record, Verdict
from assay.core.boxes import area, intersection
from assay.models.detectors import Detections

_FLOOR = 1e-6


def ious(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """(n, a, b) from (n, a, 4) and (n, b, 4)."""
    first, second = first.unsqueeze(2), second.unsqueeze(1)
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared).clamp(min=1e-12)


@dataclass(frozen=True)
class BoxObjective:
    """To make every object vanish; or, given the truth, to lose what is there and find what is not.

    `boxes` is (n, t, 4) in shares of the image, with empty ones as padding, and `labels` has the model's own numbers.
    """

    record: Callable[[Detections, torch.Tensor], Record]
    boxes: torch.Tensor | None = None
    labels: torch.Tensor | None = None

    def __call__(self, outputs: Detections, rows: torch.Tensor) -> Verdict:
        scores = torch.where(outputs.real, outputs.scores, 0).clamp(0, 1)
        if self.boxes is None or self.labels is None:
            loss = (1 + _FLOOR - scores).log().sum(dim=1)
        else:
            overlap = ious(outputs.boxes, self.boxes[rows]) * (
                outputs.labels.unsqueeze(2) == self.labels[rows].unsqueeze(1)
            )
            # Each box is pushed down by how well it covers a truth of its class, and up if it covers none.
            fit = torch.nn.functional.pad(overlap, (0, 1)).amax(dim=2)
            loss = torch.where(fit >= 0.5, (1 + _FLOOR - scores * fit).log(), scores * (1 - fit)).sum(dim=1)
        nothing = ~outputs.real.any(dim=1)
        return Verdict(loss, nothing.int(), nothing, self.record(outputs, rows))
