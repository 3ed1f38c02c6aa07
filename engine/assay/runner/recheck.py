"""The second half of screening: passes whose float16 decision was close are made again in float32.

A seeded share of all the others is audited too. If an error comes near the bound, the bound is widened and what it had
let through is made again. The host knows beforehand which passes it wants, so the GPU is never waited for.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.core.pixels import send
from assay.data.batch import Batch, regroup
from assay.perturb.draws import Draws
from assay.runner.collector import Collector
from assay.runner.job import Stream, Workload
from assay.runner.pilot import MOST_RECHECKED, are_close, decided, largest, margin_errors, rendered
from assay.runner.step import Step
from assay.store.parts import Piece
from assay.tasks.records import Record, matrix

_AUDITED_SHARE, _LEAST_AUDITED = 0.02, 256
_HEADROOM = 1.25
"""The least that the bound may be, as a multiple of the largest error seen."""


def _decisions(step: Step, wanted: np.ndarray, batch: Batch) -> Record:
    """The float32 decisions on the `wanted` passes, as (samples, conditions) matrices with zeros elsewhere."""
    (member,), size, device = step.members, step.batch_size(), batch.pixels.device
    # The passes of several conditions fill one batch.
    passes = (
        Batch(rows * wanted.shape[1] + number, images)
        for number, rows, images in rendered(step, batch, wanted, member.model)
    )
    record: Record = {}
    for full in regroup(passes, size):
        with step.clock("model"):
            decisions = decided(member.task, member.model.on_normalised, full, size)
        places = send(torch.from_numpy(full.indices), device)
        record = record or {name: column.new_zeros(wanted.shape) for name, column in decisions.items()}
        for name, column in decisions.items():
            record[name].view(-1).index_copy_(0, places, column)
    return record


class Recheck(Workload):
    """Its items are passes, numbered as ``sample * conditions + condition``. It ends by amending the collector."""

    stage, title = 1, "rechecking"

    def __init__(self, collector: Collector) -> None:
        super().__init__()
        self._collector, self._evaluation = collector, collector.evaluation
        self.per_sample = len(self._evaluation.conditions)
        self.run_length = self._evaluation.source.run_length
        self._exact: list[pa.Table] = []

    def __len__(self) -> int:
        return len(self._collector) * self.per_sample

    def _screened(self, tables: Sequence[pa.Table]) -> pd.DataFrame:
        """The passes that were made in float16, by item, with a uniform draw for each."""
        frames, evaluation = [], self._evaluation
        for number, table in enumerate(tables):
            if "_bound" in table.column_names:
                own = (
                    table.filter(table["_bound"].is_valid())
                    .select(["sample", "prediction", "_margin", "_bound"])
                    .to_pandas()
                )
                samples = own.pop("sample").to_numpy(np.int64)
                draws = Draws.of(
                    evaluation.settings.seed, f"audit/{number}", torch.from_numpy(evaluation.source.keys[samples])
                )
                frames.append(own.assign(draw=draws.uniform().numpy()).set_axis(samples * self.per_sample + number))
        return pd.concat(frames) if frames else pd.DataFrame()

    def _rechecked(self) -> pd.DataFrame:
        """The passes that have been made in float32, by item."""
        return pa.concat_tables(self._exact).to_pandas().set_index("sample")

    def rounds(self) -> Iterator[np.ndarray]:
        if not self._evaluation.task.can_screen or not self._evaluation.request.plan:
            return
        tables = self._collector.records()
        if (rough := self._screened(tables)).empty:
            return
        audited = rough["draw"].to_numpy() < max(_AUDITED_SHARE, _LEAST_AUDITED / len(rough))
        bound, margins = float(rough["_bound"].max()), rough["_margin"].to_numpy()
        while True:
            close = are_close(margins, bound)
            if close.mean() > MOST_RECHECKED:  # Errors of this size say nothing good of the other passes.
                close[:] = True
            yield np.sort(rough.index[close | audited])
            exact = self._rechecked()
            error = largest(margin_errors(rough.loc[exact.index], exact))
            if _HEADROOM * error <= bound or close.all():
                break
            bound = _HEADROOM * error
        self._collector.replace_records(list(self._amended(tables, exact.drop(columns="_margin"))))
        figures = {"bound": bound, "largest_error": error, "share_rechecked": len(exact) / len(rough)}
        self._evaluation.screening = {name: float(f"{value:.3g}") for name, value in figures.items()}

    def _amended(self, tables: Sequence[pa.Table], exact: pd.DataFrame) -> Iterator[pa.Table]:
        samples, conditions = np.divmod(exact.index.to_numpy(), self.per_sample)
        for number, table in enumerate(tables):
            if "_bound" in table.column_names:
                records, own = table.drop_columns(["_margin", "_bound"]).to_pandas(), conditions == number
                rows = np.searchsorted(records["sample"], samples[own])
                records.loc[rows, exact.columns] = exact[own].set_axis(rows)
                records = self._evaluation.task.amend(records, tables[0])
                yield pa.table({name: column.to_numpy() for name, column in records.items()})
            else:
                yield table

    @contextmanager
    def streams(self, group: Sequence["Recheck"], indices: np.ndarray) -> Iterator[list[Stream]]:
        evaluation, clock = self._evaluation, self._collector.clock
        samples, rows = np.unique(indices // self.per_sample, return_inverse=True)
        wanted = np.zeros((len(samples), self.per_sample), bool)
        wanted[rows, indices % self.per_sample] = True
        # These files have been read once, so one that fails now is an error whatever the options.
        loader = replace(
            evaluation.loader,
            reading=replace(evaluation.loader.reading, skip_unreadable=False, may_skip=False, skipped={}),
        )
        step = replace(evaluation.step(), loader=loader, batch_size=lambda: stream.batch_size, clock=clock)

        def recheck(batch: Batch) -> Iterator[Record]:
            evaluation.member.meet(batch)
            yield _decisions(step, wanted[np.searchsorted(samples, batch.indices)], batch)

        def sink(piece: Piece) -> None:
            (table,), own = piece, piece[0]["sample"].to_numpy().astype(np.int64)
            rows, conditions = np.nonzero(wanted[np.searchsorted(samples, own)])
            columns = {name: matrix(table, name)[rows, conditions] for name in table.column_names[1:]}
            self.store([pa.table({"sample": own[rows] * self.per_sample + conditions, **columns})])

        with loader.batches(samples) as batches:
            stream = Stream(batches=batches, step=recheck, records=1, sink=sink, batch_size=loader.batch_size)
            yield [stream]

    def add(self, piece: Piece) -> None:
        self._exact += piece

    def hand_over(self) -> list[Any]:
        tables, self._exact = self._exact, []
        return tables

    def merge(self, item: Any) -> None:
        self._exact.append(item)


def with_rechecks(collectors: Sequence[Collector]) -> list[Workload]:
    """A recheck costs nothing where nothing was screened, and an earlier start of the run may have screened."""
    return [*collectors, *map(Recheck, collectors)]
