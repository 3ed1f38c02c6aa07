"""What an attack on a segmenter aims at."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from assay.attacks.objective import Verdict
from assay.models.outputs import MASKED
from assay.models.segmenters import on_grid
from assay.tasks.outputs import lead


@dataclass(frozen=True)
class MaskObjective:
    """To make pixels wrong; or, with `erase`, to make them all background. Void pixels play no part.

    Each true class weighs the same, however small. A pixel pulls at full strength until it is won, and then lets go.
    `logits` gives (n, layers, classes, ...) scores.
    """

    logits: Callable[[torch.Tensor], torch.Tensor]
    grid: tuple[int, ...]
    truth: torch.Tensor
    weights: torch.Tensor
    erase: bool

    @classmethod
    def of(
        cls,
        logits: Callable[[torch.Tensor], torch.Tensor],
        stacks: Sequence[torch.Tensor],
        grid: tuple[int, ...],
        classes: int,
        erase: bool,
    ) -> "MaskObjective":
        """The `stacks` are (n, layers, ...) masks on their own grids."""
        resized = [functional.interpolate(stack.float(), grid, mode="nearest-exact") for stack in stacks]
        truth = torch.cat(resized).flatten(2).long().clamp_(max=classes)
        ones = torch.ones(1, device=truth.device).expand(truth.shape)
        areas = ones.new_zeros(*truth.shape[:2], classes + 1).scatter_add_(2, truth, ones)
        weights = (truth < classes) / areas.gather(2, truth)
        return cls(logits, grid, truth.masked_fill_(truth == classes, 0).flatten(1), weights.flatten(1), erase)

    def __call__(self, outputs: torch.Tensor, rows: torch.Tensor) -> Verdict:
        layers, truth, weights = self.logits(outputs), self.truth[rows], self.weights[rows]
        logits = (
            on_grid(layers.flatten(0, 1).clamp_min(MASKED), self.grid)
            .unflatten(0, layers.shape[:2])
            .transpose(1, 2)
            .flatten(2)
        )
        gain = lead(logits, torch.zeros_like(truth)) if self.erase else -lead(logits, truth)
        loss = (functional.logsigmoid(gain) * weights).sum(dim=1)
        record = {"scores": outputs.flatten(1)}
        done = ~loss.isfinite()
        if self.erase:
            record["target_hit"] = ((logits[:, 0] >= logits[:, 1:].amax(dim=1)) | (weights == 0)).all(dim=1)
            done = done | record["target_hit"]
        return Verdict(loss, done.int(), done, record)
