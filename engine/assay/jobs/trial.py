"""One model on one data set, clean and under any further conditions: from the user's arguments to a saved Result."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.data.batch import Batch
from assay.data.files import FileSource
from assay.data.opening import open_source
from assay.errors import InputError, listing
from assay.hashing import digest
from assay.jobs.inputs import Feed, as_data
from assay.jobs.pictures import Album
from assay.metrics.measures import Measures
from assay.models.network import Forward
from assay.models.opening import open_model
from assay.models.options import Model
from assay.perturb.catalogue import Series
from assay.perturb.draws import Draws
from assay.results.claim import ANONYMOUS, PARTS, SUMMARY, check_usable, claim
from assay.results.environment import environment
from assay.results.folder import write_result
from assay.results.records import Records
from assay.results.result import Result, load
from assay.results.samples import RecordedSamples
from assay.runner.guest import as_guest
from assay.runner.loop import Loop
from assay.runner.progress import progress_bar
from assay.runner.settings import Settings
from assay.tasks.base import Findings, Record, Task, TaskOptions
from assay.tasks.registry import open_task

METHOD = 1
"""Goes up whenever the same inputs would give other records, so that old parts are never mixed with new."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. `scoring` holds the job's own options, which are part of the run's identity."""

    job: str
    model: Any
    data: Any
    plan: Sequence[Series] = ()
    options: TaskOptions
    scoring: dict[str, Any] = field(default_factory=dict)
    pictures: bool
    run_id: str | None
    out: str | Path | None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A finished trial, for a job to score. `conditions` names each of `records`, clean first."""

    task: Task
    conditions: pd.DataFrame
    records: Sequence[pa.Table]
    bounds: np.ndarray
    findings: Findings


@dataclass(frozen=True, kw_only=True)
class Scored:
    """A job's own part of the Result."""

    measures: Measures
    table: pd.DataFrame
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()


def run_trial(request: Request, settings: Settings, score: Callable[[Outcome], Scored]) -> Result:
    """Run `request`, or what is left of it in its folder, and have `score` turn the records into the job's numbers."""
    folder = None if request.out is None else Path(request.out).expanduser()
    if folder:
        check_usable(folder)
    with as_guest(settings.device, settings.seed):
        trial = _Trial(request, settings)
        with claim(folder, trial.identity) if folder else nullcontext():
            if folder and (folder / SUMMARY).exists():
                return load(folder)
            result = trial.result(trial.collect(folder / PARTS if folder else None), score)
            if folder:
                write_result(folder, result)
    return result


class _Trial:
    def __init__(self, request: Request, settings: Settings) -> None:
        self._request, self._settings, self._started = request, settings, time.perf_counter()
        data = as_data(request.data)
        source = open_source(data)
        model = request.model if isinstance(request.model, Model) else Model(request.model)
        from_files = isinstance(source, FileSource)
        self._network = open_model(model, settings.device, normalised=source.normalised, from_files=from_files)
        self._task = open_task(self._network, source, request.options)
        self._feed = Feed.of(source, data, self._network.preprocessing, settings)
        self._batch_size = self._feed.batch_size
        rows = [
            (series.name, severity, strength)
            for series in request.plan
            for severity, strength in zip(series.severities, series.strengths, strict=True)
        ]
        self._conditions = pd.DataFrame([("clean", 0, 0.0), *rows], columns=["perturbation", "severity", "strength"])
        self.identity = self._identity()

    def _identity(self) -> dict[str, Any]:
        request, network, feed = self._request, self._network, self._feed
        hashes = {"weights": network.content_digest(), "data": feed.digest()}
        anonymous = ANONYMOUS + uuid.uuid4().hex if None in hashes.values() else None
        return {
            "job": request.job,
            "method": METHOD,
            **hashes,
            "run_id": request.run_id or anonymous,
            "task": network.task,
            "outputs": network.outputs,
            "classes": network.classes and digest(names[0] for names in network.classes),
            "preprocessing": network.preprocessing.describe(),
            "decoder": feed.source.decoder(feed.reading),
            "perturbations": [[series.name, list(series.strengths)] for series in request.plan],
            "seed": self._settings.seed,
            "dtype": self._settings.dtype,
            "pictures": request.pictures,
            **asdict(request.options),
            **request.scoring,
        }

    def _step(self, forward: Forward, batch: Batch) -> Iterator[Record]:
        task, outputs = self._task, forward(batch.pixels)
        targets = task.targets(batch, outputs)
        yield task.record(outputs, targets, clean=True)
        keys = self._feed.keys(batch)
        for series in self._request.plan:
            draws = Draws.of(self._settings.seed, series.name, keys)
            for strength in series.strengths:
                yield task.record(forward(series.scale(batch.pixels, strength, draws)), targets, clean=False)

    def collect(self, parts: Path | None) -> list[pa.Table]:
        """Each condition's records, running the samples that `parts` does not hold yet."""
        settings, total = self._settings, len(self._feed.source)
        records = Records(len(self._conditions), parts)
        remaining = np.setdiff1d(np.arange(total), records.samples(), assume_unique=True)

        def sink(tables: Sequence[pa.Table]) -> None:
            self._task.check(tables[0])
            records.add(tables)

        try:
            with (
                self._network.running(settings.device, getattr(torch, settings.dtype)) as forward,
                self._feed.batches(remaining) as batches,
                progress_bar(self._request.job, total, total - len(remaining), settings.progress) as advance,
            ):
                loop = Loop(partial(self._step, forward), len(self._conditions), self._batch_size, sink, advance)
                loop.run(batches)
        except (
            InputError
        ):  # The input will change, and with it the run: a few seconds' records would only be in the way.
            raise
        except BaseException:
            records.commit()
            raise
        self._batch_size = loop.batch_size
        if not len(records.samples()):
            raise InputError(
                f"None of the files can be read: {listing(self._feed.skipped().agg(': '.join, axis=1), 3)}."
            )
        return records.finish()

    def result(self, records: Sequence[pa.Table], score: Callable[[Outcome], Scored]) -> Result:
        request, task, source, settings = self._request, self._task, self._feed.source, self._settings
        samples = records[0]["sample"].to_numpy()
        task.begin_scoring(records[0])
        # Units are numbered by name or key, so that the order of the samples changes no interval.
        _, units = np.unique((source.keys if source.groups is None else source.groups)[samples], return_inverse=True)
        bounds, method = task.intervals(records, units, settings.seed)
        findings = task.findings(records[1:])
        scored = score(
            Outcome(task=task, conditions=self._conditions, records=records, bounds=bounds, findings=findings)
        )

        tables = scored.tables | findings.tables
        notes = [*findings.notes, *scored.notes, *self._network.notes, *source.notes]
        if len(skipped := self._feed.skipped()):
            tables["skipped"] = skipped
            notes.insert(0, f"{len(skipped):,} unreadable file(s) were left out: {listing(skipped['id'])}.")
        shared = {"id": source.ids[samples]} | ({} if source.groups is None else {"group": source.groups[samples]})
        names = self._conditions.to_dict("records") if request.plan else [{}]
        album = Album(self._feed, settings.seed)
        if request.pictures:
            album.choose(task, request.plan, records, findings.showcases)
        on_gpu = settings.device.type == "cuda"
        return Result(
            job=request.job,
            metrics=scored.measures.public(),
            undefined=scored.measures.reasons,
            table=scored.table,
            tables=tables,
            notes=notes,
            settings=self._described(len(samples), units.max() + 1, method),
            identity=self.identity,
            environment=environment(torch.cuda.get_device_name(settings.device) if on_gpu else None),
            sample_store=RecordedSamples(pa.table(shared), names, records),
            draw_pictures=album.draw,
        )

    def _described(self, samples: int, units: int, interval_method: str) -> dict[str, Any]:
        request, network, source, settings = self._request, self._network, self._feed.source, self._settings
        preprocessing = network.preprocessing.describe()
        if network.preprocessing.size and not isinstance(source, FileSource):
            preprocessing["geometry"] += " (tensors of that size are left as they are)"
        return {
            "title": f"{network.name} on {source.name}",
            "model": network.name,
            "data": source.name,
            "samples": samples,
            "groups": None if source.groups is None else int(units),
            "task": network.task,
            **self._task.describe(),
            "intervals": interval_method,
            **request.scoring,
            "perturbations": {series.name: list(series.strengths) for series in request.plan} or None,
            "preprocessing": preprocessing,
            "loader": self.identity["decoder"],
            "seed": settings.seed,
            "dtype": settings.dtype,
            "device": str(settings.device),
            "batch_size": self._batch_size,
            "seconds": round(time.perf_counter() - self._started, 2),
        }
