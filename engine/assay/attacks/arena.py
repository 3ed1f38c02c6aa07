"""Runs and judges the inputs that an attack proposes, so that no attack can exceed its budget or grade itself.

A sample *survives* until some attempt fools the model on it. A *trial* is one point that a search is moving.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from assay.attacks.losses import Loss, task_loss
from assay.attacks.objective import Objective, Record, Verdict
from assay.attacks.threat import Threat
from assay.attacks.trials import Trials, where
from assay.core.devices import bucket
from assay.core.errors import InputError
from assay.models.network import Forward
from assay.perturb.draws import Draws

_GPU_STEPS = 8
"""On a GPU, the steps between two checks of which samples survive. Each check synchronises with the host."""


@dataclass(frozen=True, kw_only=True)
class AttackOptions:
    """Gradient steps and gradient-free queries per budget; None leaves each attack its default."""

    steps: int | None = None
    queries: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, int) and value > 0):
                raise InputError(f"attack_{name} must be a positive whole number, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Victim:
    """The model under attack, with the samples' `clean` pixels in [0, 1]. `start` is the verdict on those pixels."""

    forward: Forward
    objective: Objective
    clean: torch.Tensor
    start: Verdict
    batch_size: int
    has_gradients: bool


def _merit(verdict: Verdict) -> torch.Tensor:
    """One number that orders attempts by their rank, and then by their loss."""
    return 1000 * verdict.rank + verdict.loss.detach().double().asinh().nan_to_num(-100, 100, -100)


def _gradient(loss: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(loss, inputs, materialize_grads=True)[0] if loss.requires_grad else 0 * inputs.detach()


class Arena:
    """Projects each trial into the threat model, runs it, and keeps every sample's best attempt.

    The samples may be those of several batches. The model sees only those that still survive, a full batch at a time.

    Attributes:
        best: Each sample's best attempt so far.
        no_gradient: Whether each sample's latest gradient was zero or not finite.
        records: For each finished budget, the record of the best attempts.
        examples: For each finished budget, those attempts themselves, if they are to be kept.
    """

    is_random = False

    def __init__(
        self, victim: Victim, threat: Threat, budgets: Sequence[float], draws: Draws, keep_examples: bool = False
    ) -> None:
        self.victim, self.threat, self.draws, self.budget = victim, threat, draws, 0.0
        self.records: list[Record] = []
        self.examples: list[torch.Tensor] = []
        self.best, self.no_gradient = victim.clean.clone(), torch.zeros_like(victim.start.done)
        self._budgets, self._keep_examples, self._last_budget, self._steps = budgets, keep_examples, 0.0, 0
        self._merit, self._record, self._alive = _merit(victim.start), dict(victim.start.record), ~victim.start.done

    def budgets(self) -> Iterator[float]:
        """Yield each budget, in rising order, for as long as any sample survives."""
        for budget in self._budgets:
            if budget and self._alive.any():
                self._last_budget, self.budget = self.budget, budget
                yield budget
                self._finish()
            self.records.append(self._record | {"no_gradient": self.no_gradient & self._alive})
            if self._keep_examples:
                self.examples.append(self.best.to("cpu", copy=True))

    def _finish(self) -> None:
        """Called after the search at each budget. `RandomArena` judges its attempts here."""

    def trials(self, among: torch.Tensor | None = None) -> Trials:
        """A trial at the clean image of each survivor, or only of the survivors that the mask `among` selects."""
        rows = (self._alive if among is None else self._alive & among).nonzero()[:, 0]
        clean, lowest = self.victim.clean[rows], torch.full(rows.shape, -torch.inf, device=rows.device)
        return Trials(rows=rows, clean=clean, images=clean, best=clean, highest=lowest)

    def warm_trials(self) -> Trials:
        """A trial for each survivor, at its best change so far scaled up to this budget, or else at a random point."""
        trials = self.trials()
        change = self.best[trials.rows] - trials.clean
        direction = self.threat.random_direction(self.draws[trials.rows], change.shape[1:])
        if self._last_budget:
            direction = where(change.flatten(1).any(dim=1), change / self._last_budget, direction)
        trials.images = trials.clean.add(direction, alpha=self.budget)
        return trials

    def project(self, images: torch.Tensor, trials: Trials) -> torch.Tensor:
        return self.threat.project(images, trials.clean, self.budget)

    def query(self, trials: Trials, loss: Loss = task_loss) -> None:
        """Try the trials' `images`, and set their `loss`."""
        self._run(trials, loss, differentiate=False)

    def climb(self, trials: Trials, loss: Loss = task_loss) -> None:
        """As `query`, and also set the `direction` of steepest ascent, and the loss's `slope` along it."""
        self._run(trials, loss, differentiate=True)

    def _run(self, trials: Trials, loss: Loss, *, differentiate: bool) -> None:
        trials.images, size = self.project(trials.images, trials), self.victim.batch_size
        parts = [self._pass(trials[at : at + size], loss, differentiate) for at in range(0, len(trials), size)]
        nothing = trials.highest, trials.images, self._alive[:0]
        trials.loss, gradient, done = map(_joined, zip(*parts, strict=True)) if parts else nothing
        if differentiate:
            steepness = gradient.flatten(1).abs().amax(dim=1)
            is_flat = (~(steepness.isfinite() & (steepness > 0))).byte()
            self.no_gradient = (
                self.no_gradient.byte().scatter_reduce(0, trials.rows, is_flat, "amin", include_self=False) > 0
            )
            trials.direction = self.threat.steepest(gradient := gradient.nan_to_num(0), trials.images)
            trials.slope = (gradient * trials.direction).flatten(1).sum(dim=1)
        trials.best = where(trials.loss > trials.highest, trials.images, trials.best)
        trials.highest = torch.fmax(trials.loss, trials.highest)
        self._alive &= torch.zeros_like(self._merit).index_add_(0, trials.rows, done.double()) == 0
        self._steps += 1
        is_due = trials.rows.is_cpu or not self._steps % _GPU_STEPS
        if is_due and len(alive := self._alive[trials.rows].nonzero()[:, 0]) < len(trials):
            vars(trials).update(vars(trials[alive]))

    def _judged(self, trials: Trials, loss: Loss, differentiate: bool) -> tuple[Verdict, torch.Tensor, torch.Tensor]:
        """One call of the model: the verdict, the loss and its gradient."""
        inputs = trials.images.detach().requires_grad_(differentiate and self.victim.has_gradients)
        with torch.set_grad_enabled(inputs.requires_grad):
            verdict = self.victim.objective(self.victim.forward(inputs), trials.rows)
            total = (losses := loss(verdict, trials)).sum()
        return verdict, losses.detach(), _gradient(total, inputs) if differentiate else inputs[:0]

    def _pass(self, trials: Trials, loss: Loss, differentiate: bool) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A batch's losses and gradients, and which trials succeeded. A GPU's batch is padded to a `bucket`'s size."""
        count, device = len(trials), trials.rows.device
        if (size := bucket(count, self.victim.batch_size, device)) > count:
            trials = trials[torch.arange(size, device=device).clamp_(max=count - 1)]
        verdict, losses, gradient = self._judged(trials, loss, differentiate)
        self._keep(trials, verdict)
        return losses[:count], gradient[:count], verdict.done[:count]

    def _keep(self, trials: Trials, verdict: Verdict) -> None:
        """Update each sample's best attempt and its record.

        A sample may have several trials in the batch, and indexed writes to one row land in no fixed order. So all of
        its trials write the same values: those of the first trial that has the highest merit.
        """
        rows, count, before = trials.rows, len(trials), self._merit
        merit = torch.where(self._alive[rows], _merit(verdict), -torch.inf)
        self._merit = before.scatter_reduce(0, rows, merit, "amax")
        is_best = (merit == self._merit[rows]) & (merit > before[rows])
        places = torch.where(is_best, torch.arange(count, device=rows.device), count)
        source = places.new_full(before.shape, count).scatter_reduce_(0, rows, places, "amin")[rows]
        is_better, source = source < count, source.clamp(max=count - 1)
        self.best[rows] = where(is_better, trials.images[source], self.best[rows])
        for name, column in verdict.record.items():
            kept, new = self._record[name], column.detach()
            if new.ndim == 3:  # Boxes or encoded masks, whose padded lengths may differ.
                length, padding = max(kept.shape[1], new.shape[1]), torch.nan if new.is_floating_point() else 0
                kept, new = (
                    functional.pad(table, (0, 0, 0, length - table.shape[1]), value=padding) for table in (kept, new)
                )
            self._record[name] = kept.index_copy(0, rows, where(is_better, new[source], kept[rows]))


def _joined(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


class RandomArena(Arena):
    """For a model that answers differently to the same input, where one unlucky answer is no success.

    Losses and gradients are means over several draws, and no sample leaves the search. At each budget, the input with
    the highest mean loss is judged once, on a fresh draw, as the clean one was. A sample has one trial at a time.
    """

    is_random, DRAWS = True, 10

    def budgets(self) -> Iterator[float]:
        self._alive = torch.ones_like(self._alive)
        for budget in super().budgets():
            self._merit = torch.full_like(self._merit, -torch.inf)  # Forget the last budget's noisy means.
            yield budget

    def _pass(self, trials: Trials, loss: Loss, differentiate: bool) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        _, losses, gradient = self._judged(trials, loss, differentiate)
        for _ in range(1, self.DRAWS):
            _, more, further = self._judged(trials, loss, differentiate)
            losses, gradient = losses + more, gradient + further
        rows, mean = trials.rows, losses / self.DRAWS
        self.best[rows] = where(mean > self._merit[rows], trials.images, self.best[rows])
        self._merit[rows] = torch.fmax(mean.double(), self._merit[rows])
        return mean, gradient, ~self._alive[rows]

    def _finish(self) -> None:
        rows = torch.arange(len(self.best), device=self.best.device)
        verdict = self.victim.objective(self.victim.forward(self.best), rows)
        self._record = {name: column.clone() for name, column in verdict.record.items()}
        self.no_gradient &= ~verdict.done
