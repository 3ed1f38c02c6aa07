"""What an attack on a classifier aims at."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from assay.attacks.objective import Record, Verdict
from assay.models.outputs import MASKED
from assay.perturb.draws import Draws
from assay.tasks.outputs import lead

_RIVALS = 9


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
    """Without `targets`, to make each sample wrong, by way of its nearest class or a given `rival`; else that class.

    One that `persists` goes on after the first mistake, as is needed where samples' scores are pooled.
    """

    score: Callable[[Any, torch.Tensor], tuple[torch.Tensor, Record]]
    labels: torch.Tensor
    clean_logits: torch.Tensor
    targets: torch.Tensor | None
    rival: torch.Tensor | None = None
    persists: bool = False

    def alternatives(self) -> list["ClassObjective"]:
        count = self.clean_logits.shape[1]
        if self.targets is not None or count == 2 or self.persists:
            return []
        rivals = self.clean_logits.scatter(1, self.labels[:, None], -torch.inf).topk(min(count - 1, _RIVALS)).indices
        return [replace(self, rival=rival) for rival in rivals.unbind(1)]

    def __call__(self, outputs: Any, rows: torch.Tensor) -> Verdict:
        verdict = self._judged(outputs, rows)
        if not self.persists:
            return verdict
        failed = verdict.record["prediction"] < 0
        return verdict._replace(rank=failed.int(), done=failed)

    def _judged(self, outputs: Any, rows: torch.Tensor) -> Verdict:
        logits, record = self.score(outputs, self.labels[rows])
        wrong = ~record["correct"]
        if self.targets is None:
            labels = self.labels[rows, None]
            others = logits.scatter(1, labels, -torch.inf)
            rival = others.amax(dim=1, keepdim=True) if self.rival is None else logits.gather(1, self.rival[rows, None])
            return Verdict((rival - logits.gather(1, labels))[:, 0], wrong.int(), wrong, record)
        targets = self.targets[rows]
        hit = record["prediction"] == targets
        return Verdict(
            lead(logits, targets), wrong.int() + hit, hit, record | {"target": targets.int(), "target_hit": hit}
        )
