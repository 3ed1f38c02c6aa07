"""What an attack on a classifier aims at."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from assay.attacks.objective import Record, Verdict
from assay.models.outputs import MASKED
from assay.perturb.draws import Draws
from assay.tasks.outputs import lead


def choose_targets(rule: str, logits: torch.Tensor, labels: torch.Tensor, draws: Draws) -> torch.Tensor:
    """A class other than each sample's label: the one that the model likes least, or a seeded random one.

    A class that the model has ruled out cannot be reached, so it is never chosen.
    """
    count, possible = logits.shape[1], (logits > MASKED).scatter(1, labels[:, None], False)
    if rule == "least_likely":
        return logits.masked_fill(~possible, torch.inf).argmin(dim=1)
    following = (labels[:, None] + 1 + torch.arange(count, device=labels.device)) % count
    places = possible.gather(1, following).cumsum(dim=1)
    chosen = (draws.uniform().double() * places[:, -1]).long()
    return following.gather(1, (places > chosen[:, None]).byte().argmax(dim=1, keepdim=True))[:, 0]


@dataclass(frozen=True)
class ClassObjective:
    """Without `targets`, to make each sample wrong, by way of its nearest class; else that class.

    One that `persists` goes on after the first mistake, as is needed where samples' scores are pooled.
    """

    score: Callable[[Any, torch.Tensor], tuple[torch.Tensor, Record]]
    labels: torch.Tensor
    targets: torch.Tensor | None
    persists: bool = False

    def __call__(self, outputs: Any, rows: torch.Tensor) -> Verdict:
        verdict = self._judged(outputs, rows)
        if not self.persists:
            return verdict
        failed = verdict.record["prediction"] < 0
        return verdict._replace(rank=failed.int(), done=failed, margins=None)

    def _judged(self, outputs: Any, rows: torch.Tensor) -> Verdict:
        logits, record = self.score(outputs, self.labels[rows])
        wrong = ~record["correct"]
        if self.targets is None:
            labels = self.labels[rows, None]
            margins = (logits - logits.gather(1, labels)).scatter(1, labels, -torch.inf)
            return Verdict(margins.amax(dim=1), wrong.int(), wrong, record, margins)
        targets = self.targets[rows]
        hit = record["prediction"] == targets
        return Verdict(
            lead(logits, targets), wrong.int() + hit, hit, record | {"target": targets.int(), "target_hit": hit}
        )
