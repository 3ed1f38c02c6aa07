"""Runs an `Evaluation` as a workload. Evaluations on the same data share its decoding and the perturbed images."""

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from assay.data.batch import regroup
from assay.data.decode.sample import SharedDecoding
from assay.data.loader import Clock
from assay.runner import sampling
from assay.runner.attack_series import batches_to_pool
from assay.runner.evaluation import Evaluation
from assay.runner.job import Stream, Workload
from assay.runner.predictions import Predictions
from assay.runner.rivals import check_conventions
from assay.store.parts import Piece, notes_in, with_notes
from assay.store.records import Records

_FIRST_LOOK = 200
"""Samples, or groups, before the intervals are first looked at. Those from fewer are too rough to stop on."""


class Collector(Workload):
    """Holds an evaluation's records. It runs the samples that the options ask for, or else exactly `samples`."""

    def __init__(self, evaluation: Evaluation, samples: np.ndarray | None = None, clock: Clock = nullcontext) -> None:
        super().__init__()
        self.evaluation, self._used, self.clock = evaluation, samples, clock
        self._records, self.run_length = Records(len(evaluation.conditions)), evaluation.source.run_length

    def __len__(self) -> int:
        return len(self.evaluation.source)

    def records(self) -> list[pa.Table]:
        """Each condition's table, on the first rank."""
        if not len(self._records.samples()):
            raise self.evaluation.loader.nothing_readable()
        return self._records.ordered(self._used)

    def replace_records(self, tables: Piece) -> None:
        self._records = Records(len(tables))
        self._records.add(tables)

    def rounds(self) -> Iterator[np.ndarray]:
        """Yield the samples to run: all at once, or with a `tolerance`, growing sets until the intervals are narrow.

        Each set's size follows from the records alone, so neither the number of ranks nor a restart changes it.
        """
        if self._used is not None:
            yield self._used
            return
        evaluation, options, seed = self.evaluation, self.evaluation.request.options, self.evaluation.settings.seed
        self._used = allowed = sampling.subset(evaluation.source, seed, options.samples)
        if not len(self.done):  # A resumed run has passed this check already.
            check_conventions(evaluation, allowed)
        if not options.tolerance:
            yield allowed
            return
        places, count = sampling.places(evaluation.source, seed)[allowed], _FIRST_LOOK
        while True:
            self._used = allowed[places < count]
            yield self._used
            if len(self._used) == len(allowed):
                return
            bounds, _ = Predictions(evaluation, self.records(), copy.copy(evaluation.task)).intervals
            if (excess := np.nan_to_num(np.ptp(bounds, axis=1).max() / 2 / options.tolerance, nan=2)) <= 1:
                return
            count = int(count * np.clip(excess**2, 1.05, 4))

    @property
    def group(self) -> Hashable:
        return id(self.evaluation.source)

    def _pixel_kind(self) -> Hashable:
        """Equal for evaluations that get the same batches. Normalisation comes later, so it may differ."""
        evaluation, request = self.evaluation, self.evaluation.request
        preprocessing = replace(evaluation.network.preprocessing, mean=(0,), std=(1,))
        return preprocessing, evaluation.resize, id(request.plan), request.options.for_attacks()

    @contextmanager
    def streams(self, group: Sequence["Collector"], indices: np.ndarray) -> Iterator[list[Stream]]:
        cohorts = defaultdict(list)
        for collector in group:
            collector.evaluation.tune(indices)
            cohorts[collector._pixel_kind()].append(collector)
        shared = SharedDecoding(len(cohorts)) if len(cohorts) > 1 else None
        with ExitStack() as stack:
            yield [stack.enter_context(self._stream(cohort, indices, shared)) for cohort in cohorts.values()]

    @contextmanager
    def _stream(
        self, cohort: Sequence["Collector"], indices: np.ndarray, shared: SharedDecoding | None
    ) -> Iterator[Stream]:
        evaluations, clock = [collector.evaluation for collector in cohort], self.clock
        lead = min(evaluations, key=lambda evaluation: evaluation.loader.batch_size)
        loader = replace(lead.loader, reading=replace(lead.loader.reading, shared=shared))

        def current_size() -> int:
            return stream.batch_size

        members = [evaluation.member for evaluation in evaluations]
        pooled = batches_to_pool(lead.request.plan, members, lead.settings.device)
        step = replace(lead.step(), members=members, loader=loader, batch_size=current_size, pooled=pooled, clock=clock)

        def sink(tables: Piece) -> None:
            with clock("metrics"):
                for evaluation, clean in zip(evaluations, tables, strict=False):
                    evaluation.task.check(clean)
                for place, collector in enumerate(cohort):
                    clean, *others = tables[place :: len(cohort)]
                    if (sums := lead.source.checksums(clean["sample"].to_numpy())) is not None:
                        clean = clean.append_column("_checksum", pa.array(sums))
                    collector.store([with_notes(clean, lead.source.notes), *others])

        records = len(lead.conditions) * len(cohort)
        with loader.batches(indices, None if clock is nullcontext else clock) as batches:
            stream = Stream(
                batches=regroup(batches, pooled * loader.batch_size, pooled * loader.reading.most_pixels)
                if pooled > 1
                else batches,
                step=step,
                records=records,
                sink=sink,
                batch_size=loader.batch_size,
                pooled=pooled,
            )
            yield stream
        for evaluation in evaluations:
            evaluation.loader = replace(lead.loader, batch_size=stream.batch_size)

    def add(self, piece: Piece) -> None:
        self._records.add(piece)
        self.evaluation.source.note(*notes_in(piece[0]))

    def check_unchanged(self) -> None:
        self.evaluation.source.check_unchanged()

    def hand_over(self) -> list[Any]:
        return [*self._records.hand_over(), self.evaluation.loader.reading.skipped]

    def merge(self, item: Any) -> None:
        if isinstance(item, dict):
            self.evaluation.loader.reading.skipped.update(item)
        else:
            self.add(item)
