"""Running trials on one source together: each file is decoded once, and models that take the same pixels share them."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from assay.data.decoding import SharedDecoding
from assay.data.loading import Clock
from assay.errors import InputError, listing
from assay.jobs.step import Member, Step
from assay.jobs.trial import Trial
from assay.results.records import Records
from assay.runner.loop import Loop
from assay.runner.progress import progress_bar
from assay.runner.ranks import Ranks


def _pixel_kind(trial: Trial) -> tuple[Any, ...]:
    """Equal for trials that get the same batches. Normalisation comes later, so it may differ."""
    request, preprocessing = trial.request, replace(trial.network.preprocessing, mean=(0,), std=(1,))
    return preprocessing, trial.prepare, id(request.plan), request.effort


class Collector:
    """Holds the records of `trials`, with their parts in the folders `parts`. The first rank ends up with them all."""

    def __init__(
        self, trials: Sequence[Trial], parts: Sequence[Path | None], ranks: Ranks, clock: Clock = nullcontext
    ) -> None:
        self._trials, self._ranks, self._clock, self._settings = trials, ranks, clock, trials[0].settings
        self._records = {trial: Records(len(trial.conditions), own) for trial, own in zip(trials, parts, strict=True)}
        for records in self._records.values() if ranks.rank == 0 else ():
            records.restore()

    def records(self, trial: Trial, wanted: np.ndarray | None = None) -> list[pa.Table]:
        """Each condition's table, on the first rank."""
        if not len(self._records[trial].samples()):
            raise InputError(
                f"None of the files can be read: {listing(trial.feed.skipped().agg(': '.join, axis=1), 3)}."
            )
        return self._records[trial].ordered(wanted)

    def collect(self, wanted: np.ndarray) -> None:
        """Run those of the `wanted` samples that some trial lacks."""
        ranks = self._ranks
        remaining = ranks.first(
            lambda: np.unique(np.concatenate([np.setdiff1d(wanted, each.samples()) for each in self._records.values()]))
        )
        title, shown = self._trials[0].request.job, self._settings.progress
        with self.committing():
            with progress_bar(title, len(wanted), len(wanted) - len(remaining), shown) as advance:
                self._run(ranks.share(remaining), advance)
            if ranks.size > 1:
                self._commit()  # The wait for the slowest rank may be long.
                with self._clock("ranks"):
                    self._gather()

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Keep the finished work if the block is stopped or fails."""
        try:
            yield
        except InputError:
            # The input will change, and with it the run: a few seconds' records would only be in the way.
            raise
        except BaseException:
            self._commit()
            raise

    def _commit(self) -> None:
        for records in self._records.values():
            records.commit()

    def _gather(self) -> None:
        for trial, records in self._records.items():
            for piece in self._ranks.gather(records.hand_over()):
                records.keep(piece)
            for skipped, notes in self._ranks.gather([(trial.feed.reading.skipped, trial.source.notes)]):
                trial.feed.reading.skipped.update(skipped)
                trial.source.note(*notes)

    def _members(self, stack: ExitStack) -> dict[Trial, Member]:
        members = {}
        # A callable holds whichever modules it meets, so it must let go before the other trials hand theirs back.
        for trial in sorted(self._trials, key=lambda trial: not isinstance(trial.network.function, torch.nn.Module)):
            members[trial] = Member(stack.enter_context(trial.running()), trial.task)
            if self._ranks.size > 1:  # DDP leaves each rank with running statistics of its own.
                buffers = trial.network.buffers()
                for own, first in zip(buffers, self._ranks.first(lambda: [x.cpu() for x in buffers]), strict=True):  # noqa: B023
                    own.copy_(first)
        return members

    def _run(self, indices: np.ndarray, advance: Callable[[float], None]) -> None:
        cohorts = defaultdict(list)
        for trial in self._trials:
            cohorts[_pixel_kind(trial)].append(trial)
        shared = SharedDecoding(len(cohorts)) if len(cohorts) > 1 else None

        def advanced(images: float) -> None:
            advance(images * self._ranks.size / len(cohorts))

        with ExitStack() as stack:
            members = self._members(stack)
            runs = (self._cohort(cohort, members, indices, shared, advanced) for cohort in cohorts.values())
            reached = {stack.enter_context(closing(run)): 0 for run in runs}
            while reached:  # Always the one that is furthest behind, so that little waits in `shared`.
                behind = min(reached, key=reached.__getitem__)
                if count := next(behind, 0):
                    reached[behind] += count
                else:
                    del reached[behind]

    def _cohort(
        self,
        trials: Sequence[Trial],
        members: dict[Trial, Member],
        indices: np.ndarray,
        shared: SharedDecoding | None,
        advance: Callable[[float], None],
    ) -> Generator[int, None, None]:
        lead = min(trials, key=lambda trial: trial.feed.batch_size)
        feed, request = replace(lead.feed, reading=replace(lead.feed.reading, shared=shared)), lead.request
        step = Step(
            members=[members[trial] for trial in trials],
            prepare=lead.prepare,
            feed=feed,
            plan=request.plan,
            seed=self._settings.seed,
            effort=request.effort,
            batch_size=lambda: loop.batch_size,
            clock=self._clock,
        )

        def sink(tables: Sequence[pa.Table]) -> None:
            with self._clock("metrics"):
                for place, trial in enumerate(trials):
                    trial.task.check(tables[place])
                for place, trial in enumerate(trials):
                    self._records[trial].add(tables[place :: len(trials)])

        loop: Loop = Loop(step, len(lead.conditions) * len(trials), feed.batch_size, sink, advance)
        with feed.batches(indices, None if self._clock is nullcontext else self._clock) as batches:
            yield from loop.steps(batches)
        for trial in trials:
            trial.feed = replace(lead.feed, batch_size=loop.batch_size)
