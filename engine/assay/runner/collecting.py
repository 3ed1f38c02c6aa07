"""Evaluations on one source: each file is decoded once, and models that take the same pixels share them."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from assay.core.errors import InputError, listing
from assay.data.decode.sample import SharedDecoding
from assay.data.loader import Clock
from assay.runner.evaluation import Evaluation
from assay.runner.loop import Loop
from assay.runner.progress import progress_bar
from assay.runner.ranks import Ranks
from assay.runner.step import Member, Step
from assay.store.parts import Records


def _pixel_kind(evaluation: Evaluation) -> tuple[Any, ...]:
    """Equal for evaluations that get the same batches. Normalisation comes later, so it may differ."""
    request, preprocessing = evaluation.request, replace(evaluation.network.preprocessing, mean=(0,), std=(1,))
    return preprocessing, evaluation.prepare, id(request.plan), request.effort


class Collector:
    """Holds the records of `evaluations`, with their parts in `parts`. The first rank ends up with them all."""

    def __init__(
        self, evaluations: Sequence[Evaluation], parts: Sequence[Path | None], ranks: Ranks, clock: Clock = nullcontext
    ) -> None:
        self._trials, self._ranks, self._clock, self._settings = evaluations, ranks, clock, evaluations[0].settings
        self._records = {
            evaluation: Records(len(evaluation.conditions), own)
            for evaluation, own in zip(evaluations, parts, strict=True)
        }
        for records in self._records.values() if ranks.rank == 0 else ():
            records.restore()

    def records(self, evaluation: Evaluation, wanted: np.ndarray | None = None) -> list[pa.Table]:
        """Each condition's table, on the first rank."""
        if not len(self._records[evaluation].samples()):
            raise InputError(
                f"None of the files can be read: {listing(evaluation.loader.skipped().agg(': '.join, axis=1), 3)}."
            )
        return self._records[evaluation].ordered(wanted)

    def collect(self, wanted: np.ndarray) -> None:
        """Run those of the `wanted` samples that some evaluation lacks."""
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
        for evaluation, records in self._records.items():
            for piece in self._ranks.gather(records.hand_over()):
                records.keep(piece)
            for skipped, notes in self._ranks.gather([(evaluation.loader.reading.skipped, evaluation.source.notes)]):
                evaluation.loader.reading.skipped.update(skipped)
                evaluation.source.note(*notes)

    def _members(self, stack: ExitStack) -> dict[Evaluation, Member]:
        members = {}
        # A callable holds whichever modules it meets, so it must let go before the other evaluations hand theirs back.
        for evaluation in sorted(
            self._trials, key=lambda evaluation: not isinstance(evaluation.network.function, torch.nn.Module)
        ):
            members[evaluation] = Member(stack.enter_context(evaluation.running()), evaluation.task)
            if self._ranks.size > 1:  # DDP leaves each rank with running statistics of its own.
                buffers = evaluation.network.buffers()
                for own, first in zip(buffers, self._ranks.first(lambda: [x.cpu() for x in buffers]), strict=True):  # noqa: B023
                    own.copy_(first)
        return members

    def _run(self, indices: np.ndarray, advance: Callable[[float], None]) -> None:
        cohorts = defaultdict(list)
        for evaluation in self._trials:
            cohorts[_pixel_kind(evaluation)].append(evaluation)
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
        evaluations: Sequence[Evaluation],
        members: dict[Evaluation, Member],
        indices: np.ndarray,
        shared: SharedDecoding | None,
        advance: Callable[[float], None],
    ) -> Generator[int, None, None]:
        lead = min(evaluations, key=lambda evaluation: evaluation.loader.batch_size)
        loader, request = replace(lead.loader, reading=replace(lead.loader.reading, shared=shared)), lead.request
        step = Step(
            members=[members[evaluation] for evaluation in evaluations],
            prepare=lead.prepare,
            loader=loader,
            plan=request.plan,
            seed=self._settings.seed,
            effort=request.effort,
            batch_size=lambda: loop.batch_size,
            clock=self._clock,
        )

        def sink(tables: Sequence[pa.Table]) -> None:
            with self._clock("metrics"):
                for place, evaluation in enumerate(evaluations):
                    evaluation.task.check(tables[place])
                for place, evaluation in enumerate(evaluations):
                    self._records[evaluation].add(tables[place :: len(evaluations)])

        loop: Loop = Loop(step, len(lead.conditions) * len(evaluations), loader.batch_size, sink, advance)
        with loader.batches(indices, None if self._clock is nullcontext else self._clock) as batches:
            yield from loop.steps(batches)
        for evaluation in evaluations:
            evaluation.loader = replace(lead.loader, batch_size=loop.batch_size)
