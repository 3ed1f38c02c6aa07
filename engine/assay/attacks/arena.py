"""Where attacks on one batch are carried out and judged. No attack grades itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from assay.attacks.objective import Objective, Record, Verdict
from assay.core.devices import bucket
from assay.core.errors import InputError
from assay.models.network import Forward
from assay.perturb.draws import Draws

_GPU_STEPS = 8
"""Steps between two looks at which samples survive."""


@dataclass(frozen=True, kw_only=True)
class AttackOptions:
    """Gradient steps and gradient-free queries per budget; None leaves each attack its default."""

    steps: int | None = None
    queries: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, int) and value > 0):
                raise InputError(f"attack_{name} must be a positive whole number, not {value!r}.")


def where(condition: torch.Tensor, chosen: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Choose between two batches, sample by sample."""
    return torch.where(condition.view(-1, *[1] * (chosen.ndim - 1)), chosen, other)


def _gradient(loss: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(loss, inputs, materialize_grads=True)[0] if loss.requires_grad else 0 * inputs.detach()


class Arena:
    """An attack works on whole-batch tensors, while the model sees only the samples that still survive.

    Finding out which those are makes a GPU wait, so there it is done every few steps, and the batch is filled up to one
    of a few sizes with samples that have fallen. What the model makes of those is ignored.

    `start` is the verdict on the clean batch.

    Attributes:
        clean: The batch, as floats in [0, 1].
        records: For each finished budget, the record of every sample's best attempt so far.
    """

    def __init__(
        self,
        forward: Forward,
        objective: Objective,
        clean: torch.Tensor,
        start: Verdict,
        budgets: Sequence[float],
        draws: Draws,
    ) -> None:
        self.clean, self.draws = clean, draws
        self.records: list[Record] = []
        self._forward, self._objective, self._budgets = forward, objective, budgets
        self._low = self._high = clean
        self._loss, self._rank, done, record = start
        self._record = dict(record)
        self._alive, self._no_gradient, self._linear = ~done, torch.zeros_like(done), torch.zeros_like(done)
        self._signs = torch.zeros_like(clean)
        self._regroup()

    def _regroup(self) -> None:
        """Choose the rows that the model will see, and learn whether it is linear about any survivor."""
        survivors, linear = torch.stack([self._alive, self._alive & self._linear]).sum(dim=1).tolist()
        rows = self._alive.argsort(descending=True, stable=True)
        self._rows, self._any_linear = rows[: bucket(survivors, len(rows), rows.device)], linear > 0
        self._steps = 0

    @property
    def over(self) -> bool:
        return not len(self._rows)

    def budgets(self) -> Iterator[float]:
        """Yield each budget, in rising order, for as long as any sample survives."""
        for budget in self._budgets:
            if budget and not self.over:
                self._low, self._high = (self.clean - budget).clamp_(min=0), (self.clean + budget).clamp_(max=1)
                yield budget
                self._finish(budget)
            self.records.append(self._record | {"no_gradient": self._no_gradient & self._alive})

    def _finish(self, budget: float) -> None:
        """Where a step left a gradient's signs as they were, the model is linear and that climb has ended.

        One step for each other loss then finds every other peak: for a linear model, the exact worst case.
        """
        self._regroup()
        for objective in self._objective.alternatives() if self._any_linear else ():
            if not self.over and (signs := self._run(objective, self.clean, True)[1]) is not None:
                self._run(objective, self.clean + budget * signs, False)

    def random_direction(self) -> torch.Tensor:
        """A point of the unit ball. Later budgets start from the best direction that the one before them found."""
        return self.draws.uniform(*self.clean.shape[1:]).mul_(2).sub_(1)

    def project(self, images: torch.Tensor) -> torch.Tensor:
        """The nearest images that are inside the current budget and [0, 1]."""
        return images.clamp(self._low, self._high)

    def _run(
        self, objective: Objective, images: torch.Tensor, differentiate: bool
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        rows = self._rows
        inputs = self.project(images)[rows].requires_grad_(differentiate)
        with torch.set_grad_enabled(differentiate):
            verdict = objective(self._forward(inputs), rows)
            loss = verdict.loss.sum()
        self._keep(rows, verdict)
        self._alive[rows] &= ~verdict.done
        self._steps += 1
        if self._steps >= (_GPU_STEPS if rows.is_cuda else 1):
            self._regroup()
        losses = torch.full_like(self._loss, -torch.inf).index_copy_(0, rows, verdict.loss.detach())
        if not differentiate or self.over:
            return losses, None
        return losses, torch.zeros_like(images).index_copy_(0, rows, self._direction(rows, _gradient(loss, inputs)))

    def _direction(self, rows: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """The gradient's signs. Samples for which it is zero or not finite are noted."""
        size = gradient.flatten(1).abs().amax(dim=1)
        self._no_gradient[rows] = ~(size.isfinite() & (size > 0))
        return gradient.nan_to_num_(0).sign_()

    def _keep(self, rows: torch.Tensor, verdict: Verdict) -> None:
        loss, rank = verdict.loss.detach(), verdict.rank
        better = (rank > self._rank[rows]) | ((rank == self._rank[rows]) & (loss > self._loss[rows]))
        better &= self._alive[rows]
        for kept, new in ((self._loss, loss), (self._rank, rank)):
            kept[rows] = torch.where(better, new, kept[rows])
        for name, column in verdict.record.items():
            kept, new = self._record[name], column.detach()
            if new.ndim == 3:  # Tables, each padded to its own length.
                length = max(kept.shape[1], new.shape[1])
                kept, new = (
                    functional.pad(table, (0, 0, 0, length - table.shape[1]), value=torch.nan) for table in (kept, new)
                )
            self._record[name] = kept.index_copy(0, rows, where(better, new, kept[rows]))

    def query(self, images: torch.Tensor) -> torch.Tensor:
        """Try `images`, and return their losses."""
        return self._run(self._objective, images, False)[0]

    def climb(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Try `images`, and return their losses and the signs of their gradients."""
        losses, signs = self._run(self._objective, images, True)
        if signs is not None:
            self._linear |= (signs == self._signs).flatten(1).all(dim=1) & ~self._no_gradient
            self._signs = signs
        return losses, self._signs


class RandomArena(Arena):
    """For a model that answers differently to the same input, where one unlucky answer is no success.

    Losses and gradients are means over several draws, and no sample leaves the search. At each budget, the input with
    the highest mean loss is judged once, on a fresh draw, as the clean one was.
    """

    DRAWS = 10

    def __init__(
        self,
        forward: Forward,
        objective: Objective,
        clean: torch.Tensor,
        start: Verdict,
        budgets: Sequence[float],
        draws: Draws,
    ) -> None:
        super().__init__(forward, objective, clean, start, budgets, draws)
        self._rows, self._alive = torch.arange(len(clean), device=clean.device), torch.ones_like(self._alive)
        self._best, self._loss = clean, torch.full_like(start.loss, -torch.inf)

    def budgets(self) -> Iterator[float]:
        for budget in super().budgets():
            self._loss = torch.full_like(self._loss, -torch.inf)  # A lucky mean must not outlast its budget.
            yield budget

    def _run(
        self, objective: Objective, images: torch.Tensor, differentiate: bool
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        inputs = self.project(images).requires_grad_(differentiate)
        losses, gradient = torch.zeros_like(self._loss), torch.zeros_like(images)
        for _ in range(self.DRAWS):
            with torch.set_grad_enabled(differentiate):
                loss = objective(self._forward(inputs), self._rows).loss
                if differentiate:
                    gradient += _gradient(loss.sum(), inputs)
            losses += loss.detach() / self.DRAWS
        self._best, self._loss = where(losses > self._loss, inputs.detach(), self._best), torch.fmax(losses, self._loss)
        return losses, self._direction(self._rows, gradient) if differentiate else None

    def _finish(self, budget: float) -> None:
        verdict = self._objective(self._forward(self._best), self._rows)
        self._record = {name: column.clone() for name, column in verdict.record.items()}
        self._no_gradient &= ~verdict.done
