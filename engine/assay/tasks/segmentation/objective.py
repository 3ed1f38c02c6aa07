"""What an attack on a segmenter aims at."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from assay.attacks.objective import Verdict
from assay.core.pixels import send
from assay.tasks.outputs import lead


@dataclass(frozen=True)
class MaskObjective:
    """To make pixels wrong; or, with `erase`, to make them all background.

    Each true class weighs the same, however small. A pixel pulls at full strength until it is won, and then lets go.
    """

    logits: Callable[[torch.Tensor], torch.Tensor]
    truth: torch.Tensor
    weights: torch.Tensor
    erase: bool

    @classmethod
    def of(
        cls,
        logits: Callable[[torch.Tensor], torch.Tensor],
        masks: Sequence[np.ndarray],
        clean: torch.Tensor,
        erase: bool,
    ) -> "MaskObjective":
        own = (torch.from_numpy(mask)[None, None] for mask in masks)
        truth = torch.cat([functional.interpolate(mask, clean.shape[2:], mode="nearest-exact") for mask in own])
        truth = send(truth, clean.device).flatten(1).long()
        areas = clean.new_zeros(len(truth), 256).scatter_add_(1, truth, clean.new_ones(1).expand(truth.shape))
        return cls(logits, truth, 1 / areas.gather(1, truth), erase)

    def alternatives(self) -> list["MaskObjective"]:
        return []

    def __call__(self, outputs: torch.Tensor, rows: torch.Tensor) -> Verdict:
        logits, truth = self.logits(outputs).flatten(2), self.truth[rows]
        gain = lead(logits, torch.zeros_like(truth)) if self.erase else -lead(logits, truth)
        loss = (functional.logsigmoid(gain) * self.weights[rows]).sum(dim=1)
        record = {"scores": outputs.flatten(1)}
        done = ~loss.isfinite()
        if self.erase:
            record["target_hit"] = (logits[:, 0] >= logits[:, 1:].amax(dim=1)).all(dim=1)
            done = done | record["target_hit"]
        return Verdict(loss, done.int(), done, record)
