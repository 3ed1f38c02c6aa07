"""One model on one data set, clean and under any further conditions: from the user's arguments to a saved Result."""

import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.attacks.arena import Effort
from assay.data.files import FileSource
from assay.data.memory import per_sample
from assay.data.opening import open_source
from assay.errors import InputError, listing
from assay.hashing import digest
from assay.jobs.inputs import Feed, as_data
from assay.jobs.pictures import Album
from assay.jobs.plan import Series, conditions
from assay.jobs.step import Step
from assay.metrics.measures import Measures
from assay.models.opening import open_model
from assay.models.options import Model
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
from assay.tasks.base import Task, TaskOptions
from assay.tasks.findings import Findings
from assay.tasks.registry import open_task

METHOD = 1
"""Goes up whenever the same inputs would give other records, so that old parts are never mixed with new."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. `scoring` holds the job's own options, which are part of the run's identity.

    Without `has_clean`, the data only stands in for clean images, and nothing is reported of it.
    """

    job: str
    model: Any
    data: Any
    plan: Sequence[Series] = ()
    options: TaskOptions
    effort: Effort = field(default_factory=Effort)
    attack_targets: Sequence[Any] | None = None
    has_clean: bool = True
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


def _unchanged(pixels: torch.Tensor) -> torch.Tensor:
    return pixels


class _Trial:
    def __init__(self, request: Request, settings: Settings) -> None:
        self._request, self._settings, self._started = request, settings, time.perf_counter()
        data = as_data(request.data)
        source = open_source(data)
        if request.attack_targets is not None:
            source.attack_targets = per_sample(request.attack_targets, len(source), "targets")
        model = request.model if isinstance(request.model, Model) else Model(request.model)
        from_files = isinstance(source, FileSource)
        self._network = open_model(
            model, settings.device, normalised=source.normalised, from_files=from_files, has_boxes=source.has_boxes
        )
        self._task = open_task(self._network, source, request.options)
        detector = self._network.detector
        self._prepare = detector.resize if detector and request.options.perturb_at == "model" else _unchanged
        model_size = detector.resized_size(480, 640) if detector and detector.size else None
        self._feed = Feed.of(source, data, self._network.preprocessing, settings, model_size)
        self._batch_size = self._feed.batch_size
        self._conditions = conditions(request.plan)
        self.identity = self._identity()

    def _identity(self) -> dict[str, Any]:
        request, network, feed = self._request, self._network, self._feed
        hashes = {"weights": network.content_digest(), "data": feed.digest()}
        versions = [series.scale.version for series in request.plan]
        anonymous = ANONYMOUS + uuid.uuid4().hex if None in [*hashes.values(), *versions] else None
        return {
            "job": request.job,
            "method": METHOD,
            **hashes,
            "run_id": request.run_id or anonymous,
            "task": network.task,
            "outputs": network.outputs,
            "classes": network.classes and digest(names[0] for names in network.classes),
            "preprocessing": network.describe(),
            "decoder": feed.source.decoder(feed.reading),
            "perturbations": [[series.name, list(series.strengths), series.scale.version] for series in request.plan],
            "attack_effort": asdict(request.effort),
            "attack_targets": feed.source.attack_targets and digest([repr(feed.source.attack_targets)]),
            "seed": self._settings.seed,
            "dtype": self._settings.dtype,
            "pictures": request.pictures,
            **asdict(request.options),
            **request.scoring,
        }

    def collect(self, parts: Path | None) -> list[pa.Table]:
        """Each condition's records, running the samples that `parts` does not hold yet."""
        request, settings, total = self._request, self._settings, len(self._feed.source)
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
                step = Step(
                    forward=forward,
                    prepare=self._prepare,
                    task=self._task,
                    feed=self._feed,
                    plan=request.plan,
                    seed=settings.seed,
                    effort=request.effort,
                )
                loop = Loop(step, len(self._conditions), self._batch_size, sink, advance)
                loop.run(batches)
        except InputError:
            # The input will change, and with it the run: a few seconds' records would only be in the way.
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
        findings = task.findings(records[1:]) if request.has_clean else Findings(tables={})
        shown = slice(0 if request.has_clean else 1, None)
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
        album = Album(self._feed, settings.seed, self._prepare)
        if request.pictures and request.has_clean:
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
            sample_store=RecordedSamples(pa.table(shared), names[shown], records[shown]),
            draw_pictures=album.draw,
        )

    def _described(self, samples: int, units: int, interval_method: str) -> dict[str, Any]:
        request, network, source, settings = self._request, self._network, self._feed.source, self._settings
        preprocessing = network.describe()
        strengths = {series.name: [round(strength, 6) for strength in series.strengths] for series in request.plan}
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
            **{f"attack_{name}": value for name, value in asdict(request.effort).items() if value},
            "perturbations": strengths or None,
            "preprocessing": preprocessing,
            "perturb_at": request.options.perturb_at if network.detector and request.plan else None,
            "loader": self.identity["decoder"],
            "seed": settings.seed,
            "dtype": settings.dtype,
            "device": str(settings.device),
            "batch_size": self._batch_size,
            "seconds": round(time.perf_counter() - self._started, 2),
        }
