"""An attack as one of a sweep's series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from assay.attacks.arena import Arena, RandomArena, Victim
from assay.attacks.catalogue import Attack
from assay.attacks.diagnostics import gives_gradients
from assay.core.errors import InputError
from assay.core.pixels import to_float
from assay.data.batch import Batch
from assay.perturb.draws import Draws
from assay.runner.step import CleanPass, Member, Series, Step, interleaved
from assay.tasks.records import Pending

_POOLED = {"cpu": 4, "cuda": 8}
"""Batches that are attacked together. Most samples are soon fooled, and the others should still fill a batch."""


def batches_to_pool(plan: Sequence[Series], members: Sequence[Member], device: torch.device) -> int:
    """How many batches a step should take at once."""
    is_attacked = any(isinstance(series, AttackSeries) for series in plan)
    return (
        _POOLED[device.type]
        if is_attacked and all(own.task.falls_early and not own.is_random for own in members)
        else 1
    )


@dataclass(frozen=True)
class AttackSeries(Series):
    """An attack, whose strengths are budgets. Unlike a perturbation, it runs separately for each model."""

    distortion: Attack

    def start(self, step: Step, batch: Batch, clean: CleanPass, keys: torch.Tensor) -> None:
        member, attack = clean.member, self.distortion
        with step.clock(self.name):
            aim = Draws.of(step.seed, "targets", keys) if attack.targeted else None
            objective = member.task.objective(batch, clean.outputs, clean.targets, aim)
            verdict = objective(clean.outputs, torch.arange(len(batch), device=keys.device))
            record = {name: column.clone() for name, column in verdict.record.items()}
            clean.attacks[self.name] = objective, verdict._replace(record=record)
            self._check_gradients(batch, clean)

    def _check_gradients(self, batch: Batch, clean: CleanPass) -> None:
        member, (objective, start) = clean.member, clean.attacks[self.name]
        if member.has_gradients is None and len(rows := (~start.done).nonzero()):
            member.has_gradients = gives_gradients(member.model, objective, to_float(batch.pixels), rows[0])
        if member.has_gradients is False and self.distortion.search.needs_gradients:
            raise InputError(
                f"{self.name} needs gradients, and this model gives none for its input, as with ONNX files, NumPy "
                "code or torch.no_grad(). Use auto or square, which can do without them."
            )

    def _attacked(self, step: Step, batch: Batch, clean: CleanPass, draws: Draws) -> list[Pending]:
        member, attack, (objective, start) = clean.member, self.distortion, clean.attacks[self.name]
        with step.clock(self.name):
            victim = Victim(
                forward=member.model,
                objective=objective,
                clean=to_float(batch.pixels),
                start=start,
                batch_size=min(len(batch), step.batch_size()),
                has_gradients=bool(member.has_gradients),
            )
            kind = RandomArena if member.is_random else Arena
            arena = kind(victim, attack.threat, self.strengths, draws, keep_examples=bool(member.save_examples))
            attack.search.run(arena, step.attack_options)
        if member.save_examples:
            examples = torch.stack(arena.examples, dim=1).numpy()
            member.save_examples.write(self.name, self.strengths, batch.indices, victim.clean.cpu().numpy(), examples)
        with step.clock("metrics"):
            return [member.task.settle(kept, clean.outputs, clean.targets) for kept in arena.records]

    def run(self, step: Step, batch: Batch, passes: Sequence[CleanPass], draws: Draws) -> Iterator[Pending]:
        return interleaved(self._attacked(step, batch, clean, draws) for clean in passes)
