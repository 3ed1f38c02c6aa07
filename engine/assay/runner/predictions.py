"""An evaluation's records, with their metrics, intervals and tables."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from assay.core.hashing import digest
from assay.data.loader import left_out
from assay.metrics.intervals import bounds, resample, widened
from assay.metrics.measures import Measures
from assay.perturb.ct import Acquisition
from assay.runner.evaluation import Evaluation
from assay.store.samples import RecordedSamples
from assay.tasks.analysis import Analysis
from assay.tasks.base import Task


class Predictions:
    """An evaluation's records, on the first rank. Making one has its `task` begin scoring.

    Attributes:
        by_sample: Each condition's records, clean first.
        records: The same, or their groups' where those are scored.
        units: What the bootstrap resamples each row of `records` with.
    """

    def __init__(self, evaluation: Evaluation, by_sample: Sequence[pa.Table], task: Task | None = None) -> None:
        self.evaluation, self.by_sample, self.task, source = (
            evaluation,
            by_sample,
            task or evaluation.task,
            evaluation.source,
        )
        self.samples = by_sample[0]["sample"].to_numpy()
        # Units are numbered by name or key, so that the order of the samples changes no interval.
        names = source.keys if source.groups is None else source.groups
        self.records, self.units = by_sample, np.unique(names[self.samples], return_inverse=True)[1]
        if task is None and evaluation.request.has_clean:
            self.task.check_readings(by_sample[0])
        if evaluation.request.options.per_group:
            self.records, self.units = self.task.per_group(by_sample, self.units), np.arange(self.units.max() + 1)
        self.task.begin_scoring(self.records[0])

    @cached_property
    def draws(self) -> np.ndarray:
        """(conditions, draws) values of the headline metric under resampling; NaN where there is to be none."""
        if self.task.no_intervals:
            return np.full((len(self.records), 1), np.nan)
        statistics = [self.task.statistic(self.task.metric, records, self.units) for records in self.records]
        return resample(statistics, self.units.max() + 1, self.evaluation.settings.seed)

    @cached_property
    def intervals(self) -> tuple[np.ndarray, str]:
        """(conditions, 2) bounds on the headline metric, and the method's name."""
        if exact := list(filter(None, map(self.task.exact_interval, self.records))):
            return np.array([interval for interval, _ in exact]), exact[0][1]
        method = f"bootstrap over {'samples' if self.evaluation.source.groups is None else 'groups'}"
        return np.array(
            [widened(bounds(draws), self.units.max() + 1) for draws in self.draws]
        ), self.task.no_intervals or method

    @cached_property
    def measures(self) -> list[Measures]:
        return [self.task.measure(records) for records in self.records]

    @cached_property
    def analysis(self) -> Analysis:
        return self.task.analysis(self.records[1:]) if self.evaluation.request.has_clean else Analysis(tables={})

    def metrics(self) -> pd.DataFrame:
        """A row per condition: the headline ``value`` with its ``low`` and ``high``, then every metric."""
        metrics, (low, high) = pd.DataFrame([measures.values for measures in self.measures]), self.intervals[0].T
        value = metrics.get(self.task.metric, np.nan)
        return pd.DataFrame({"value": value, "low": low, "high": high}).join(metrics)

    def _strata(self) -> pd.DataFrame:
        tables = []
        for column, values in self.evaluation.source.strata.items():
            for level in np.unique(own := values[self.samples]):
                part = Predictions(
                    self.evaluation, [each.filter(own == level) for each in self.by_sample], copy.copy(self.task)
                )
                names = {"column": column, "level": str(level), "samples": len(part.samples)}
                tables.append(
                    pd.DataFrame(names, self.evaluation.conditions.index).join(
                        [self.evaluation.conditions, part.metrics()]
                    )
                )
        return pd.concat(tables, ignore_index=True)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = dict(self.analysis.tables)
        if self.evaluation.source.strata:
            tables["strata"] = self._strata()
        if len(skipped := self.evaluation.loader.skipped()):
            tables["skipped"] = skipped
        return tables

    def data_notes(self) -> list[str]:
        """What holds for any model on this data."""
        evaluation, notes = (
            self.evaluation,
            left_out(self.evaluation.loader.skipped()["id"]) + sorted(self.evaluation.source.notes),
        )
        for distortion in (series.distortion for series in evaluation.request.plan):
            if isinstance(distortion, Acquisition) and distortion.caveat:
                first = evaluation.loader.again(self.samples[:1]).values()
                notes += filter(None, (distortion.caveat(batch.scans[0] if batch.scans else None) for batch in first))
        return notes

    def _data_checksum(self) -> str | None:
        """Of a Dataset's images as they were read, with their labels and groups."""
        clean, source = self.by_sample[0], self.evaluation.source
        if "_checksum" not in clean.column_names or (sums := clean["_checksum"].to_numpy()).min() < 0:
            return None
        return digest([sums, self.samples, source.listing_digest()])

    def describe(self) -> dict[str, Any]:
        groups = None if self.evaluation.source.groups is None else int(self.units.max() + 1)
        counts = {"samples": len(self.samples), "groups": groups, "intervals": self.intervals[1]}
        settings = self.evaluation.describe() | {"data_checksum": self._data_checksum()}
        return {name: settings[name] for name in ("title", "model", "data")} | counts | settings

    def sample_store(self, **names: Any) -> RecordedSamples:
        """`names` are further columns, with one value each."""
        evaluation, groups = self.evaluation, self.evaluation.source.shown_groups
        shared = {"id": evaluation.source.shown_ids[self.samples]} | (
            {} if groups is None else {"group": groups[self.samples]}
        )
        conditions = evaluation.conditions.to_dict("records") if evaluation.request.plan else [{}]
        shown = slice(0 if evaluation.request.has_clean else 1, None)
        return RecordedSamples(pa.table(shared), [names | each for each in conditions[shown]], self.by_sample[shown])
