"""What is done with one batch: clean, then each series of the plan, for every model that shares its pixels."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from assay.attacks.arena import Arena, AttackOptions, check_gradients
from assay.attacks.catalogue import Attack
from assay.core.calibration import Calibration
from assay.core.pixels import to_float
from assay.data.batch import Batch
from assay.data.loader import Clock
from assay.models.network import Forward, Normalising
from assay.perturb.base import Perturbation
from assay.perturb.draws import Draws
from assay.perturb.noise import Fused
from assay.runner.conditions import Series
from assay.runner.imagenet_c import Stored
from assay.runner.inputs import Loader
from assay.tasks.base import Task
from assay.tasks.records import Pending


@dataclass
class Member:
    """One model, while it runs."""

    forward: Forward
    task: Task
    has_gradients: bool = False


class _ModelBatch:
    """One member's work on one batch."""

    def __init__(self, member: Member, read: Batch, batch: Batch, step: "Step", keys: torch.Tensor) -> None:
        """`batch` is what was `read`, once it has been prepared."""
        self._member, self._batch, self._clock, task = member, batch, step.clock, member.task
        with self._clock("model"):
            self._outputs = outputs = member.forward(batch.pixels)
        with self._clock("metrics"):
            self._targets = task.targets(read, outputs)
            self.clean = task.record(outputs, self._targets, clean=True)
        # Every attack starts from the clean outputs, which a model may reuse for its next call.
        self._attacks = {}
        for distortion in (series.distortion for series in step.plan if isinstance(series.distortion, Attack)):
            with self._clock(distortion.name):
                aim = Draws.of(step.seed, "targets", keys) if distortion.targeted else None
                objective = task.objective(batch, outputs, self._targets, aim)
                start = objective(outputs, torch.arange(len(batch), device=keys.device))
                self._attacks[distortion.name] = (
                    objective,
                    start._replace(record={k: v.clone() for k, v in start.record.items()}),
                )
                if distortion.needs_gradients and not member.has_gradients and len(rows := (~start.done).nonzero()):
                    check_gradients(member.forward, objective, to_float(batch.pixels), rows[0], distortion.name)
                    member.has_gradients = True

    def _recorded(self, forward: Callable[[], Any], versions: int = 1) -> list[Pending]:
        with self._clock("model"):
            outputs = forward()
        with self._clock("metrics"):
            parts = outputs.split(len(self._batch)) if versions > 1 else [outputs]
            return [self._member.task.record(part, self._targets, clean=False) for part in parts]

    def perturbed(self, versions: Sequence[torch.Tensor]) -> Iterator[Pending]:
        """The versions go through the model in one call, if it is plain how to take its outputs apart again."""
        if len(versions) > 1 and torch.is_tensor(self._outputs) and self._outputs.ndim > 1:
            yield from self._recorded(partial(self._member.forward, torch.cat(list(versions))), len(versions))
        else:
            for pixels in versions:
                yield from self._recorded(partial(self._member.forward, pixels))

    def fused(
        self, forward: Normalising, distortion: Fused, strengths: Sequence[float], draws: Draws
    ) -> Iterator[Pending]:
        for strength in strengths:
            yield from self._recorded(
                partial(forward, self._batch.pixels, partial(distortion.normalised, strength, draws))
            )

    def attacked(self, attack: Attack, budgets: Sequence[float], draws: Draws, effort: AttackOptions) -> list[Pending]:
        objective, start = self._attacks[attack.name]
        with self._clock(attack.name):
            arena = Arena(self._member.forward, objective, to_float(self._batch.pixels), start, budgets, draws)
            attack.search(arena, effort)
        with self._clock("metrics"):
            return [self._member.task.settle(kept, self._outputs, self._targets) for kept in arena.records]


def _in_turns(members: Iterable[Iterable[Pending]]) -> Iterator[Pending]:
    return itertools.chain.from_iterable(zip(*members, strict=True))


@dataclass(frozen=True, kw_only=True)
class Step:
    """Yields, condition by condition, a record for each of its members."""

    members: Sequence[Member]
    prepare: Callable[[torch.Tensor], torch.Tensor]
    """What is done to the pixels before they are perturbed."""
    loader: Loader
    plan: Sequence[Series]
    seed: int
    effort: AttackOptions
    batch_size: Callable[[], int] = lambda: 1
    """The loop's, which falls when memory runs out."""
    clock: Clock = nullcontext

    def __call__(self, read: Batch) -> Iterator[Pending]:
        batch, keys, turns = replace(read, pixels=self.prepare(read.pixels)), self.loader.keys(read), []
        for member in self.members:
            turns.append(_ModelBatch(member, read, batch, self, keys))
            yield turns[-1].clean
        calibration = self.loader.calibration(batch)
        for series in self.plan:
            distortion, draws = series.distortion, Draws.of(self.seed, series.name, keys)
            if isinstance(distortion, Attack):
                yield from _in_turns(turn.attacked(distortion, series.strengths, draws, self.effort) for turn in turns)
                continue
            # Samples of a rare shape come a few at a time, so several strengths fill their batch.
            several = max(1, self.batch_size() // len(batch))
            if isinstance(distortion, Fused) and several == 1 and (forward := self._sole_consumer()):
                yield from turns[0].fused(forward, distortion, series.strengths, draws)
                continue
            versions = self._versions(series, batch, draws, calibration)
            for done in range(0, len(series.strengths), several):
                with self.clock(series.name):
                    pixels = [next(versions) for _ in series.strengths[done : done + several]]
                yield from _in_turns(turn.perturbed(pixels) for turn in turns)

    def _sole_consumer(self) -> Normalising | None:
        """The model, if nothing else needs the perturbed pixels: no other model, no resize, and no stopwatch."""
        forward = self.members[0].forward
        alone = len(self.members) == 1 and self.clock is nullcontext
        return forward if alone and isinstance(forward, Normalising) else None

    def _versions(self, series: Series, batch: Batch, draws: Draws, calibration: Calibration) -> Iterator[torch.Tensor]:
        if isinstance(series.distortion, Stored):
            return series.distortion.read(batch, series.severities, self.loader.reading)
        assert isinstance(series.distortion, Perturbation)
        return (series.distortion(batch.pixels, strength, draws, calibration) for strength in series.strengths)
