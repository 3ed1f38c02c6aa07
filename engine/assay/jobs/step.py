"""What a trial does with one batch: clean, then each series of the plan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from assay.attacks.arena import Arena, Effort, check_gradients
from assay.attacks.catalogue import Attack
from assay.data.batch import Batch
from assay.jobs.inputs import Feed
from assay.jobs.plan import Series
from assay.jobs.stored import Stored
from assay.models.network import Forward
from assay.perturb.base import Perturbation
from assay.perturb.draws import Draws
from assay.pixels import to_float
from assay.tasks.base import Record, Task


@dataclass(kw_only=True)
class Step:
    forward: Forward
    prepare: Callable[[torch.Tensor], torch.Tensor]
    """What is done to the pixels before they are perturbed."""
    task: Task
    feed: Feed
    plan: Sequence[Series]
    seed: int
    effort: Effort
    _checked: bool = False

    def __call__(self, batch: Batch) -> Iterator[Record]:
        task, pixels = self.task, self.prepare(batch.pixels)
        outputs = self.forward(pixels)
        targets = task.targets(batch, outputs)
        batch = replace(batch, pixels=pixels)
        yield task.record(outputs, targets, clean=True)
        keys = self.feed.keys(batch)
        # Every attack starts from the clean outputs, which a model may reuse for its next call.
        goals = {
            scale.name: task.goal(
                batch, outputs, targets, Draws.of(self.seed, "targets", keys) if scale.targeted else None
            )
            for series in self.plan
            if isinstance(scale := series.scale, Attack)
        }
        starts = {name: goal(outputs, torch.arange(len(batch), device=keys.device)) for name, goal in goals.items()}
        needing = [series.name for series in self.plan if getattr(series.scale, "needs_gradients", False)]
        if needing and not self._checked and len(open_rows := (~starts[needing[0]].done).nonzero()):
            check_gradients(self.forward, goals[needing[0]], to_float(batch.pixels), open_rows[0], needing[0])
            self._checked = True
        for series in self.plan:
            scale, draws = series.scale, Draws.of(self.seed, series.name, keys)
            if isinstance(scale, Attack):
                arena = Arena(
                    self.forward, goals[scale.name], to_float(batch.pixels), starts[scale.name], series.strengths, draws
                )
                scale.search(arena, self.effort)
                yield from arena.records
            else:
                for pixels in self._versions(series, batch, draws):
                    yield task.record(self.forward(pixels), targets, clean=False)

    def _versions(self, series: Series, batch: Batch, draws: Draws) -> Iterator[torch.Tensor]:
        if isinstance(series.scale, Stored):
            return series.scale.read(batch, series.severities, self.feed.reading)
        assert isinstance(series.scale, Perturbation)
        return (series.scale(batch.pixels, strength, draws) for strength in series.strengths)
